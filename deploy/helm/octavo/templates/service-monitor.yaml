{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "octavo.name" . }}
  labels:
    {{- include "octavo.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name # the alerts and the dashboard expect job="octavo"
  selector:
    matchLabels:
      {{- include "octavo.selector" . | nindent 6 }}
      app.kubernetes.io/component: replicas
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if eq (include "octavo.httpScheme" .) "HTTPS" }}
      scheme: https
      tlsConfig: {{- toYaml .Values.serviceMonitor.tlsConfig | nindent 8 }}
      {{- end }}
{{- end }}

{{- if and (kindIs "string" .Values.config) (not .Values.config) }}
{{- fail "config is an empty text. To do without the file, set it to null." }}
{{- end }}
{{- if include "octavo.configMap" . }}
{{- include "octavo.checkConfig" . }}
{{- end }}
{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "octavo.configMap" . }}
  labels: {{- include "octavo.labels" . | nindent 4 }}
data: {{- dict "octavo.yml" (include "octavo.configText" .) | toYaml | nindent 2 }}
{{- end }}

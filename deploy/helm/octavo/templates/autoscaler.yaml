{{- if .Values.autoscaling.enabled }}
{{- $targets := dict
  "octavo_queue_used_requests" .Values.autoscaling.queuePerReplica
  "octavo_expected_wait_seconds" .Values.autoscaling.expectedWaitSeconds
  "octavo_refusals_per_second" .Values.autoscaling.refusalsPerSecond }}
{{- if not (compact (values $targets)) }}
{{- fail "autoscaling needs queuePerReplica, expectedWaitSeconds or refusalsPerSecond above 0" }}
{{- end }}
# Never on the CPU, since a server with any work at all keeps its CPUs busy.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "octavo.name" . }}
  labels: {{- include "octavo.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "octavo.name" . }}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    {{- range $metric, $target := $targets }}
    {{- if $target }}
    - type: Pods
      pods:
        metric: { name: {{ $metric }} }
        target:
          type: AverageValue
          averageValue: {{ quote $target }}
    {{- end }}
    {{- end }}
{{- end }}

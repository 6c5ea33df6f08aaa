{{- if .Values.autoscaling.enabled }}
# On the queue, since a server with any work at all keeps its CPUs busy.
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
    - type: Pods
      pods:
        metric: { name: octavo_queue_used_requests }
        target:
          type: AverageValue
          averageValue: {{ quote .Values.autoscaling.queuePerReplica }}
{{- end }}

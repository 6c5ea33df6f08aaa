# For proxies and meshes, which balance each call themselves.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "octavo.name" . }}
  labels: {{- include "octavo.labels" . | nindent 4 }}
  annotations:
    traefik.ingress.kubernetes.io/service.serversscheme: {{ .Values.secrets.tls | empty | ternary "h2c" "https" }}
spec:
  selector: {{- include "octavo.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      targetPort: grpc
      appProtocol: {{ .Values.secrets.tls | empty | ternary "kubernetes.io/h2c" "https" }}
{{- if include "octavo.httpApi" . }}
---
# For HTTP clients. It is a Service apart, since a proxy speaks one protocol to each.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "octavo.name" . }}-http
  labels: {{- include "octavo.labels" . | nindent 4 }}
spec:
  selector: {{- include "octavo.selector" . | nindent 4 }}
  ports:
    - { name: {{ include "octavo.httpScheme" . | lower }}, port: 8000, targetPort: http }
{{- end }}
---
# For gRPC clients. Its name resolves to every ready replica, and they take those in turn.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "octavo.name" . }}-headless
  labels:
    {{- include "octavo.labels" . | nindent 4 }}
    app.kubernetes.io/component: replicas
spec:
  clusterIP: None
  selector: {{- include "octavo.selector" . | nindent 4 }}
  ports:
    - { name: grpc, port: 50051, targetPort: grpc }
    - { name: http, port: 8000, targetPort: http }

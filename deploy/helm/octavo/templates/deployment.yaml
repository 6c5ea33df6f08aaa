{{- $secrets := .Values.secrets }}
{{- $mountsSecrets := or $secrets.apiKeys $secrets.tls }}
{{- $resources := deepCopy .Values.resources }}
{{- if .Values.gpu.enabled }}
{{- $resources = merge $resources (dict "limits" (dict .Values.gpu.resource 1)) }}
{{- end }}
{{- $configMap := include "octavo.configMap" . }}
{{- $annotations := .Values.podAnnotations }}
{{- if .Values.config }}
{{- $annotations = merge (dict "checksum/restart-settings" (include "octavo.restartChecksum" .)) ($annotations | default dict) }}
{{- end }}
{{- /* An upgrade with --reuse-values has no default for a value that is newer than its release. */}}
{{- $strategy := .Values.strategy | default (dict "rollingUpdate" (dict "maxUnavailable" 0 "maxSurge" 1)) }}
{{- if eq (get $strategy "type") "Recreate" }}
{{- $strategy = omit $strategy "rollingUpdate" }}
{{- end }}
{{- $readinessPath := .Values.readinessPath | default "/ready" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "octavo.name" . }}
  labels: {{- include "octavo.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy: {{- toYaml $strategy | nindent 4 }}
  selector:
    matchLabels: {{- include "octavo.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "octavo.labels" . | nindent 8 }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      # A Service called octavo would otherwise set OCTAVO_* variables of its own.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add .Values.preStopSeconds .Values.drainSeconds 5 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      {{- with .Values.gpu.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      containers:
        - name: octavo
          image: "{{ required "Set image.repository to where you pushed the image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- include "octavo.arguments" . | nindent 12 }}
          env:
            {{- with $secrets.huggingFace }}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: { name: {{ quote . }}, key: token }
            {{- end }}
            {{- if include "octavo.clearsModels" . }}
            # A baked image names its bundle here, which would clash with the file's models.
            - { name: OCTAVO_MODELS, value: "" }
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: grpc, containerPort: 50051 }
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /ready, port: http, scheme: {{ include "octavo.httpScheme" . }} }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div (add1 .Values.startupSeconds) 2 }}
          readinessProbe:
            httpGet: { path: {{ quote $readinessPath }}, port: http, scheme: {{ include "octavo.httpScheme" . }} }
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /health, port: http, scheme: {{ include "octavo.httpScheme" . }} }
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [sleep, {{ quote .Values.preStopSeconds }}]
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models }
            - { name: tmp, mountPath: /tmp }
            {{- /* Whole folders, since a file that is mounted by its subPath never changes. */}}
            {{- if $configMap }}
            - { name: config, mountPath: /config, readOnly: true }
            {{- end }}
            {{- if $mountsSecrets }}
            - { name: secrets, mountPath: /secrets, readOnly: true }
            {{- end }}
      volumes:
        - name: models
          {{- with .Values.modelsClaim }}
          persistentVolumeClaim: { claimName: {{ quote . }} }
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        {{- with $configMap }}
        - name: config
          configMap: { name: {{ quote . }} }
        {{- end }}
        {{- if $mountsSecrets }}
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              {{- range $field, $files := dict "apiKeys" (list "keys") "tls" (list "tls.crt" "tls.key") "clientCa" (list "ca.crt") }}
              {{- with get $secrets $field }}
              - secret:
                  name: {{ quote . }}
                  items:
                    {{- range $files }}
                    - { key: {{ . }}, path: {{ . }} }
                    {{- end }}
              {{- end }}
              {{- end }}
        {{- end }}

image:
  repository: "" # where you pushed the image; required
  tag: "" # the chart's appVersion unless set
  pullPolicy: IfNotPresent
  pullSecrets: []

# The file of `octavo serve --config`, as keys and values or as text: --set-file config=octavo.yml
# A change to its models restarts no pod. For example:
#   config:
#     models:
#       translate: { model: google-t5/t5-small, generation: { num_beams: 4 } }
config: {}
existingConfigMap: "" # or the name of one that you have made, with the file as "octavo.yml"

# Each is [NAME=]MODEL. With none here or in the file, the image's own: a baked bundle, or t5-small.
models: []
# Flags of `octavo serve`, without their dashes. One that is "" or null is left out. The values
# below give way to the file's.
settings:
  # Left empty, it fits the memory limit below, or takes most of a GPU's memory.
  kv-cache-size: ""
  http-api: false # true adds a Service, NAME-http
  log-format: json
  max-connection-age: 120 # then a client looks the replicas up again
env: [] # further variables, as in a container's spec

replicas: 2 # unless autoscaling is on
# As in a Deployment. This one starts a pod before it stops one, and so needs room for one more.
# With no GPU to spare, set maxSurge to 0 and maxUnavailable to 1, or type to Recreate.
strategy:
  rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
# The server starts a thread for each whole CPU in its limit.
resources:
  requests: { cpu: 2, memory: 3Gi }
  limits: { cpu: 2, memory: 3Gi }
gpu:
  enabled: false # needs the gpu image
  resource: nvidia.com/gpu
  runtimeClassName: ""

# The names of Secrets that you have made. Running pods take up a change to any but huggingFace.
secrets:
  apiKeys: "" # with the keys file as "keys"
  tls: "" # with tls.crt and tls.key
  clientCa: "" # with ca.crt, for mutual TLS
  huggingFace: "" # with "token"

# A claim that keeps downloads and exports, and that every replica can mount. Without one, each
# pod fetches and exports its own.
modelsClaim: ""

readinessPath: /ready # with /ready/NAME, a pod gets calls only while that model is ready
startupSeconds: 900
preStopSeconds: 10 # it serves on while DNS and proxies forget it
drainSeconds: 30

disruptionBudget:
  enabled: true
  maxUnavailable: 1

serviceMonitor:
  enabled: false # needs the Prometheus Operator
  interval: 15s
  # For http-api with TLS. Pods are scraped by address, which a certificate seldom names.
  tlsConfig: { insecureSkipVerify: true }
  labels: {}

autoscaling:
  enabled: false # needs its metrics in the custom metrics API: see docs/deployment.md
  minReplicas: 2
  maxReplicas: 10
  # Targets for the average replica. The one that asks for the most replicas wins, and 0 is off.
  queuePerReplica: 16 # requests waiting or running; keep it well under max-queue
  expectedWaitSeconds: 0 # before a new call starts; keep it well under the callers' deadlines
  refusalsPerSecond: 0 # of calls for which there was no room

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

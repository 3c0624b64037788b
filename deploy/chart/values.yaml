# The empty values under `image.repository`, `publicUrl`, `signing`, `kafka` and `mongo` have no safe default.

image:
  repository: ""
  tag: "" # The chart's appVersion if empty.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The URL of Callup for members and runtimes, such as https://callup.example.com.
publicUrl: ""
# The networks of the ingress's Pods. Without them, all clients share one sign-in rate limit.
trustedProxies: []

signing:
  # Keys of 32 characters or more, separated by commas. The first one signs.
  secret: ""
  key: keys

kafka:
  servers: []
  tls: true
  ca: {secret: "", key: ca.crt} # The system's certificates if `secret` is empty.
  mechanism: SCRAM-SHA-512
  username: "" # No SASL if empty.
  password: {secret: "", key: password}
  replicas: 3
  # Fixed at install. Router or scheduler replicas beyond this number are idle.
  partitions: 12

mongo:
  url: {secret: "", key: url}
  ca: {secret: "", key: ca.crt}

# The prefix of every topic, consumer group and database name.
prefix: callup
logLevel: info
# Days for which execution logs and inbox items are kept. Null keeps the stored value, which starts at 90.
logDays: null
# Replaces the services and the install job with one idle Pod. For a restore, and before a migration.
maintenance: false

install:
  workspace: Callup
  owner: Owner
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}

# Defaults for all services. `services` overrides them per service.
defaults:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 512Mi}
  maxUnavailable: 1
  autoscaling:
    # none, hpa (on CPU), or keda (on CPU and on the lag of the topic that the service consumes).
    mode: none
    minReplicas: 2
    maxReplicas: 6
    cpuPercent: 70
    lag: 500
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

services:
  comments: {}
  router: {}
  scheduler: {}
  runtime-gateway: {}

ingress:
  enabled: false
  className: ""
  tlsSecret: ""
  # For ingress-nginx: unbuffered event streams, long-lived sockets, and attachments of 50 MiB.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 51m

networkPolicy:
  enabled: true
  # NetworkPolicy peers. An empty list allows all sources.
  publicFrom: []
  metricsFrom: []
  # Rules for Kafka, MongoDB and the collector. An empty list allows all egress.
  egress: []

metrics:
  enabled: true
  # These two need the Prometheus Operator.
  podMonitor: false
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  labels: {}

traces:
  url: "" # Such as http://collector:4318/v1/traces.
  sample: 0.05

# With KEDA, the Prometheus Operator, Grafana and a trace collector.
image: {repository: registry.example.com/callup, pullSecrets: [registry]}
publicUrl: https://callup.example.com
signing: {secret: callup-signing}
kafka:
  servers: ["kafka.example.com:9093"]
  ca: {secret: kafka-ca}
  username: callup
  password: {secret: callup-kafka}
mongo:
  url: {secret: callup-mongo}
defaults:
  autoscaling: {mode: keda}
metrics: {podMonitor: true, rules: true, dashboard: true, labels: {release: prometheus}}
traces: {url: "http://collector.monitoring:4318/v1/traces"}

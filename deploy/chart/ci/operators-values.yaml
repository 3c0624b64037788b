# For the Kafka and MongoDB of ../../operators/, in the same namespace.
image: {repository: registry.example.com/callup}
publicUrl: https://callup.example.com
trustedProxies: [10.0.0.0/8]
signing: {secret: callup-signing}
kafka:
  servers: ["events-kafka-bootstrap:9093"]
  ca: {secret: events-cluster-ca-cert}
  username: callup
  password: {secret: callup}
mongo:
  url: {secret: callup-mongo, key: connectionString.standard}
  ca: {secret: store-tls}
defaults:
  autoscaling: {mode: hpa}
services:
  comments:
    autoscaling: {maxReplicas: 12}
  runtime-gateway:
    replicas: 3
    autoscaling: {mode: none}
ingress: {enabled: true, className: nginx, tlsSecret: callup-tls}
networkPolicy:
  publicFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress-nginx}}
  metricsFrom:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  egress:
    - to: [{podSelector: {matchLabels: {strimzi.io/cluster: events}}}]
      ports: [{port: 9093}]
    - to: [{podSelector: {matchLabels: {app: store-svc}}}]
      ports: [{port: 27017}]

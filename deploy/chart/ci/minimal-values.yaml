image: {repository: registry.example.com/callup}
publicUrl: https://callup.example.com
signing: {secret: callup-signing}
kafka:
  servers: ["kafka.example.com:9093"]
mongo:
  url: {secret: callup-mongo}

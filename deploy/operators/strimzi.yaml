# Three Kafka nodes with TLS, SCRAM and ACLs, Callup's account, and one for a team that reads its events.
# Strimzi makes the Secrets `events-cluster-ca-cert`, `callup` and `reports`.
apiVersion: kafka.strimzi.io/v1
kind: KafkaNodePool
metadata:
  name: nodes
  labels: {strimzi.io/cluster: events}
spec:
  replicas: 3
  roles: [controller, broker]
  storage: {type: persistent-claim, size: 50Gi}
---
apiVersion: kafka.strimzi.io/v1
kind: Kafka
metadata: {name: events}
spec:
  kafka:
    listeners:
      - name: tls
        port: 9093
        type: internal
        tls: true
        authentication: {type: scram-sha-512}
    authorization: {type: simple}
    config:
      auto.create.topics.enable: false
      default.replication.factor: 3
      offsets.topic.replication.factor: 3
      min.insync.replicas: 2
  entityOperator:
    userOperator: {}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: callup
  labels: {strimzi.io/cluster: events}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
      - resource: {type: topic, name: callup., patternType: prefix}
        operations: [Create, Read, Write, DescribeConfigs, AlterConfigs]
      - resource: {type: group, name: callup., patternType: prefix}
        operations: [Read]
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaUser
metadata:
  name: reports
  labels: {strimzi.io/cluster: events}
spec:
  authentication: {type: scram-sha-512}
  authorization:
    type: simple
    acls:
      - resource: {type: topic, name: callup.issues.v1, patternType: literal}
        operations: [Read]
      - resource: {type: topic, name: callup.runs.v1, patternType: literal}
        operations: [Read]
      - resource: {type: topic, name: callup.directory.v1, patternType: literal}
        operations: [Read]
      - resource: {type: group, name: reports., patternType: prefix}
        operations: [Read]

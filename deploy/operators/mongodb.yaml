# A replica set for MongoDB's own operator, which makes the Secret `callup-mongo`. First make two Secrets:
# `store-password` (password), and `store-tls` (ca.crt, tls.crt, tls.key) for *.store-svc.NAMESPACE.svc.cluster.local.
apiVersion: mongodbcommunity.mongodb.com/v1
kind: MongoDBCommunity
metadata: {name: store}
spec:
  type: ReplicaSet
  members: 3
  version: "8.0.23"
  security:
    authentication: {modes: [SCRAM]}
    tls:
      enabled: true
      certificateKeySecretRef: {name: store-tls}
      caCertificateSecretRef: {name: store-tls}
  users:
    - name: callup
      db: admin
      passwordSecretRef: {name: store-password}
      scramCredentialsSecretName: callup
      connectionStringSecretName: callup-mongo
      roles:
        - {name: readWrite, db: callup_comments}
        - {name: dbAdmin, db: callup_comments} # To change for how long logs are kept.
        - {name: readWrite, db: callup_router}
        - {name: readWrite, db: callup_scheduler}
        - {name: readWrite, db: callup_runtime-gateway}
        - {name: readWrite, db: callup_operator}

# Callup on one Docker host. docs/deploying.md has the commands, and the three secrets that it needs.
name: callup

x-settings: &settings
  CALLUP_SECRET_KEYS: ${CALLUP_SECRET_KEYS:?see docs/deploying.md}
  CALLUP_MONGO_URL: mongodb://callup:${MONGO_PASSWORD:?see docs/deploying.md}@mongo/?replicaSet=callup&authSource=admin
  CALLUP_KAFKA_SERVERS: kafka:9092
  CALLUP_KAFKA_MECHANISM: PLAIN
  CALLUP_KAFKA_USERNAME: callup
  CALLUP_KAFKA_PASSWORD: ${KAFKA_PASSWORD:?see docs/deploying.md}
  CALLUP_PARTITIONS: "4"
  CALLUP_PUBLIC_URL: ${CALLUP_PUBLIC_URL:-http://127.0.0.1:8000}
  CALLUP_GATEWAY_URL: ${CALLUP_GATEWAY_URL:-ws://127.0.0.1:8003}
  CALLUP_TRUSTED_PROXIES: ${CALLUP_TRUSTED_PROXIES:-}
  CALLUP_PREFIX: ${CALLUP_PREFIX:-}
  CALLUP_LOG_DAYS: ${CALLUP_LOG_DAYS:-}
  CALLUP_LOG_LEVEL: ${CALLUP_LOG_LEVEL:-}
  CALLUP_METRICS_PORT: ${CALLUP_METRICS_PORT:-}
  CALLUP_TRACES_URL: ${CALLUP_TRACES_URL:-}
  CALLUP_TRACES_SAMPLE: ${CALLUP_TRACES_SAMPLE:-}
  CALLUP_ROUTER_URL: http://router:8000
  CALLUP_SCHEDULER_URL: http://scheduler:8000

x-callup: &callup
  image: callup
  pull_policy: never
  environment: *settings
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *callup
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    install: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
    interval: 10s

services:
  install:
    <<: *callup
    pull_policy: build
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [ops, install]
    depends_on:
      kafka: {condition: service_healthy}
      mongo: {condition: service_healthy}
  comments:
    <<: *service
    command: [serve, comments]
    ports: ["127.0.0.1:8000:8000"]
  router:
    <<: *service
    command: [serve, router]
  scheduler:
    <<: *service
    command: [serve, scheduler]
  runtime-gateway:
    <<: *service
    command: [serve, runtime-gateway]
    ports: ["127.0.0.1:8003:8000"]

  kafka:
    image: apache/kafka:4.2.0
    restart: unless-stopped
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: CLIENTS://:9092,CONTROLLER://127.0.0.1:9093,LOCAL://127.0.0.1:9094
      KAFKA_ADVERTISED_LISTENERS: CLIENTS://kafka:9092,LOCAL://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CLIENTS:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT,LOCAL:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: LOCAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_LISTENER_NAME_CLIENTS_PLAIN_SASL_JAAS_CONFIG: >-
        org.apache.kafka.common.security.plain.PlainLoginModule required user_callup="${KAFKA_PASSWORD}";
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "127.0.0.1:9094", --list]
      interval: 20s
      start_period: 60s

  mongo:
    image: mongo:8.0
    hostname: mongo
    restart: unless-stopped
    volumes: ["mongo:/data/db"]
    environment:
      MONGO_INITDB_ROOT_USERNAME: callup
      MONGO_INITDB_ROOT_PASSWORD: ${MONGO_PASSWORD}
    # A replica set with authentication needs a key file. A single member can generate one at each start.
    entrypoint:
      - sh
      - -c
      - >-
        head -c 96 /dev/urandom | base64 | install -m 400 -o mongodb /dev/stdin /data/configdb/key
        && exec docker-entrypoint.sh mongod --replSet callup --keyFile /data/configdb/key
    healthcheck:
      test:
        - CMD
        - mongosh
        - --quiet
        - mongo/admin
        - --eval
        - >-
          db.auth("callup", process.env.MONGO_INITDB_ROOT_PASSWORD);
          if (!db.hello().setName) rs.initiate();
          quit(db.hello().isWritablePrimary ? 0 : 1)
      interval: 10s
      start_period: 60s

volumes:
  kafka:
  mongo:

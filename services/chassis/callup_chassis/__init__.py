"""Infrastructure that all services share: Kafka, MongoDB, the outbox, HTTP, authentication and telemetry."""

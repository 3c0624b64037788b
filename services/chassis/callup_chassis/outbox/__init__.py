"""The transactional outbox: state and its Kafka records commit in one MongoDB transaction."""

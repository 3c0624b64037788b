"""Kafka clients: ordered publishing, at-least-once consumption and topic administration."""

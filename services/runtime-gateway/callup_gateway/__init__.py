"""Terminates the WebSocket connections of runtimes, and relays between them and Kafka."""

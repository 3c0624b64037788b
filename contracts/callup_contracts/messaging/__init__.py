"""Records that the services exchange through Kafka and internal HTTP."""

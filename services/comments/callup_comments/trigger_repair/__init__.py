"""Detection and republishing of triggers that Kafka lost."""

"""The HTTP layer that all features share: routing, authentication dependencies, bodies and static files."""

"""The HTTP server: admission control, throttling and problem responses."""

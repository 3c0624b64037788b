"""The stream of server-sent events that tells clients what has changed."""

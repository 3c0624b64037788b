"""Starts and terminates tool processes, and builds their environment."""

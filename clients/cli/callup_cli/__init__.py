"""The `callup` command."""

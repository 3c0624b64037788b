"""The models that cross Callup's process boundaries: events, frames, API bodies and the directory."""

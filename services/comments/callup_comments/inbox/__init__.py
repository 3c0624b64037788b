"""Members' notifications."""

"""Comments: creating, editing and deleting them, with their triggers."""

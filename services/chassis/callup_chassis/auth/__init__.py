"""Token verification, and encryption of stored secrets."""

"""Issue statuses. A custom status belongs to a category, and behaves as that category does."""

"""Full-text search over issues."""

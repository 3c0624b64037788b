"""File attachments of comments."""

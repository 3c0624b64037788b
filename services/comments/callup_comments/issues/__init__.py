"""Issues: creating, listing, changing and deleting them."""

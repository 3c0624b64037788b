"""Chats. A chat is a hidden issue and its messages are comments, so it starts runs as they do."""

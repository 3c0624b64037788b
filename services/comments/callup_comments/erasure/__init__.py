"""Erasure of every stored copy of a deleted issue, chat or comment."""

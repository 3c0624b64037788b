"""Runs git, and manages the cache of each repository."""

"""Agents, with their permissions and secrets."""

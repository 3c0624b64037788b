"""Resolves the targets of each trigger, and checks Access."""

"""Collects the context of a run and renders its prompt."""

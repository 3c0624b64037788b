"""Operator tasks: install, migrate, back up and restore. The only package that imports several services."""

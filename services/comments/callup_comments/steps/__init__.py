"""Runs' execution logs."""

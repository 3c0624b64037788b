"""Logs, metrics, traces and detection of exhausted host resources."""

"""Schedules the runs of each runtime: coalescing, dispatch, steering and retries."""

"""Deliveries: previews, explanations, and retrying, resuming or dropping one."""

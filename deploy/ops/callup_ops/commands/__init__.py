"""`callup ops` and `callup events`.

These modules import the services lazily, so that their help works without the `server` extra.
"""

"""The scheduling logic. It performs no I/O: it yields read requests, and records changes on a `RunQueue`."""

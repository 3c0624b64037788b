"""Transactions, principals, pagination and durable jobs. Imports no feature package and no FastAPI."""

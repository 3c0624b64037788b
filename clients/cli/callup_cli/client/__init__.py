"""The HTTP client: the connection, the API's models, the saved login, and name resolution."""

"""Expected failures. Any other exception is treated as a bug."""


class TransientError(Exception):
    """A dependency (MongoDB, Kafka or another service) is unavailable.

    Retry the operation later. A consumer must not commit its offset.
    """


class WriteConflictError(TransientError):
    """A concurrent write committed first, and this one stored nothing. Reload the state and retry."""


class OverloadedError(TransientError):
    """A queue is full. The request was rejected before it had any effect."""


class ConfigurationError(Exception):
    """The process cannot run with its configuration. The message is one line and contains no secret."""

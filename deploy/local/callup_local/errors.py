"""The error that is printed to the user without a traceback."""


class StackError(Exception):
    """Its message is one line that names the cause and the remedy."""


def format_cause(cause: object) -> str:
    """Return `cause` as one line of at most 400 characters, with no final period."""
    return " ".join(str(cause).split())[:400].rstrip(".")

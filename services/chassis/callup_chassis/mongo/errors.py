"""Classifies the MongoDB driver's errors. An error is permanent unless it is listed here as transient."""

from typing import Any

from pymongo.errors import ClientBulkWriteException, ConnectionFailure, PyMongoError

from callup_chassis.errors import TransientError, WriteConflictError

AUTHENTICATION_FAILED = 18
_CONFLICT_CODES = {112: "WriteConflict", 251: "NoSuchTransaction", 11000: "DuplicateKey"}
_HISTORY_LOST_CODES = {
    260: "InvalidResumeToken",
    280: "ChangeStreamFatalError",
    286: "ChangeStreamHistoryLost",
}
_TRANSIENT_CODES = {
    6: "HostUnreachable",
    7: "HostNotFound",
    24: "LockTimeout",
    43: "CursorNotFound",
    46: "LockBusy",
    50: "MaxTimeMSExpired",
    63: "StaleShardVersion",
    64: "WriteConcernTimeout",
    89: "NetworkTimeout",
    91: "ShutdownInProgress",
    133: "FailedToSatisfyReadPreference",
    134: "ReadConcernMajorityNotAvailableYet",
    150: "StaleEpoch",
    175: "QueryPlanKilled",
    189: "PrimarySteppedDown",
    202: "NetworkInterfaceExceededTimeLimit",
    211: "KeyNotFound",
    234: "RetryChangeStream",
    237: "CursorKilled",
    246: "SnapshotUnavailable",
    262: "ExceededTimeLimit",
    290: "TransactionExceededLifetimeLimitSeconds",
    317: "ConnectionPoolExpired",
    365: "TemporarilyUnavailable",
    384: "ConnectionError",
    391: "ReauthenticationRequired",
    462: "IngressRequestRateLimitExceeded",
    9001: "SocketException",
    10107: "NotWritablePrimary",
    11600: "InterruptedAtShutdown",
    11601: "Interrupted",
    11602: "InterruptedDueToReplStateChange",
    13388: "StaleConfig",
    13435: "NotPrimaryNoSecondaryOk",
    13436: "NotPrimaryOrSecondary",
}
_TRANSIENT_LABELS = (
    "RetryableError",
    "RetryableWriteError",
    "ResumableChangeStreamError",
    "SystemOverloadedError",
    "UnknownTransactionCommitResult",
)
_OPERATOR_ACTIONS = {
    13: "the account in CALLUP_MONGO_URL lacks a privilege that Callup needs",
    AUTHENTICATION_FAILED: "the user name or password in CALLUP_MONGO_URL was rejected",
    264: "the server has reached its open-file limit",
    371: "the server is blocking writes",
    8000: "Atlas rejected the operation: check the cluster's storage quota and the account's privileges",
    14031: "the server's disk is full",
}
"""These fail every record alike until an operator acts, so parking individual keys would not help."""


class ChangeStreamHistoryLostError(Exception):
    """A change stream cannot resume from the given resume token."""


class PermanentDatabaseError(Exception):
    """MongoDB rejected the operation, and will reject it again. A consumer parks the record's key."""


def classify_error(error: PyMongoError) -> Exception:
    """Return the exception to raise for `error`. It omits the server's message, which can quote documents."""
    cause, code = _get_cause(error), get_error_code(error)
    details = cause if isinstance(cause, dict) else getattr(cause, "details", None)
    details = details if isinstance(details, dict) else {}
    labels = {
        label
        for label in (*_TRANSIENT_LABELS, "TransientTransactionError")
        for source in (error, cause)
        if isinstance(source, PyMongoError) and source.has_error_label(label)
    }
    message = f"MongoDB: {type(error).__name__}, code {code}"
    if code_name := details.get("codeName"):
        message += f" ({code_name})"
    if code in _HISTORY_LOST_CODES:
        return ChangeStreamHistoryLostError(message)
    if code in _OPERATOR_ACTIONS:
        return TransientError(f"MongoDB: {_OPERATOR_ACTIONS[code]}")
    if isinstance(cause, ConnectionFailure):
        return TransientError(message)
    # The label guarantees that the transaction was aborted, and that it can be retried as a whole.
    if code in _CONFLICT_CODES or "TransientTransactionError" in labels:
        return WriteConflictError(message)
    if code in _TRANSIENT_CODES or labels or error.timeout:
        return TransientError(message)
    return PermanentDatabaseError(message)


def get_error_code(error: PyMongoError) -> int | None:
    cause = _get_cause(error)
    return cause.get("code") if isinstance(cause, dict) else getattr(cause, "code", None)


def _get_cause(error: PyMongoError) -> Any:
    """A bulk write wraps its cause, which is an exception or an error document."""
    if not isinstance(error, ClientBulkWriteException):
        return error
    return (
        next(iter(error.write_errors or ()), None)
        or error.error
        or next(iter(error.write_concern_errors or ()), error)
    )

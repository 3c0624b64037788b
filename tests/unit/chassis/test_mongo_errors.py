"""Which MongoDB errors are retried, and which park a key."""

import pytest
from pymongo import errors

from callup_chassis.errors import TransientError, WriteConflictError
from callup_chassis.mongo.errors import ChangeStreamHistoryLostError, PermanentDatabaseError, classify_error

DOCUMENT_TEXT = "text of a private document"


def build_server_error(code, *labels):
    return errors.OperationFailure(DOCUMENT_TEXT, code, {"code": code, "errorLabels": list(labels)})


def build_bulk_error(**result):
    empty_result = {"error": None, "writeErrors": [], "writeConcernErrors": [], "anySuccessful": False}
    return errors.ClientBulkWriteException(empty_result | result, verbose=False)


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [
        (build_server_error(121), PermanentDatabaseError),
        (build_server_error(51091), PermanentDatabaseError),
        (build_server_error(388), PermanentDatabaseError),
        (errors.InvalidOperation(DOCUMENT_TEXT), PermanentDatabaseError),
        (build_bulk_error(writeErrors=[{"code": 121, "errmsg": DOCUMENT_TEXT}]), PermanentDatabaseError),
        (build_server_error(11000), WriteConflictError),
        (build_bulk_error(writeErrors=[{"code": 11000}]), WriteConflictError),
        (build_server_error(999_999, "TransientTransactionError"), WriteConflictError),
        (
            build_bulk_error(error=build_server_error(999_999, "TransientTransactionError")),
            WriteConflictError,
        ),
        (build_server_error(999_999, "UnknownTransactionCommitResult"), TransientError),
        (build_server_error(189), TransientError),
        (build_server_error(13), TransientError),
        (build_server_error(14031), TransientError),
        (errors.ServerSelectionTimeoutError("no primary"), TransientError),
        (build_bulk_error(error=errors.AutoReconnect("connection reset")), TransientError),
        (build_bulk_error(writeConcernErrors=[{"code": 91}]), TransientError),
        (build_server_error(286), ChangeStreamHistoryLostError),
    ],
)
def test_error_is_classified_without_quoting_documents(error, expected_type):
    classified = classify_error(error)

    assert type(classified) is expected_type
    assert DOCUMENT_TEXT not in str(classified)

"""Client errors, and the conversion of exceptions to RFC 9457 problem documents."""

from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from callup_chassis.errors import OverloadedError, TransientError
from callup_chassis.observability.host_resources import describe_error_text, describe_exhausted_resource
from callup_chassis.observability.logs import log
from callup_chassis.serialization import encode_json
from callup_contracts.api.common import Problem

_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


class ProblemError(Exception):
    """A rejected request. None of its writes is stored."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.problem = Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail)


def build_bad_token_error(detail: str = "The token is invalid, expired or revoked.") -> ProblemError:
    return ProblemError(401, "bad_token", detail)


def build_not_found_error(resource_type: str, identifier: str) -> ProblemError:
    return ProblemError(404, "not_found", f"There is no {resource_type} {identifier[:100]!r}.")


def build_not_allowed_error(detail: str) -> ProblemError:
    return ProblemError(403, "not_allowed", detail)


def build_invalid_error(detail: str) -> ProblemError:
    return ProblemError(422, "invalid", detail)


def build_too_large_error(detail: str) -> ProblemError:
    return ProblemError(413, "too_large", detail)


def build_problem(error: Exception) -> Problem:
    """An unexpected `error` is logged, and becomes a 500 that does not quote it."""
    match error:
        case ProblemError():
            return error.problem
        case HTTPException():
            code = HTTPStatus(error.status_code).name.lower()
            return ProblemError(error.status_code, code, error.detail).problem
        case OverloadedError():
            return ProblemError(503, "overloaded", f"{error} Try again shortly.").problem
        case TransientError():
            return _build_unavailable_problem(error)
        case OSError() if describe_error_text(str(error)):
            return _build_unavailable_problem(error)
    log.error("request handler failed", exc_info=error)
    return ProblemError(500, "bug", "Internal server error. The service's log has the details.").problem


async def build_problem_response(_request: Request | None, error: Exception) -> Response:
    """A Starlette exception handler. It is a coroutine so that Starlette does not run it in a thread."""
    problem = build_problem(error)
    headers = error.headers if isinstance(error, HTTPException) else _HEADERS_BY_STATUS.get(problem.status)
    return Response(encode_json(problem), problem.status, headers, "application/problem+json")


def _build_unavailable_problem(error: Exception) -> Problem:
    detail = "Callup is temporarily unavailable. Try again, with the same Idempotency-Key."
    if exhausted_resource := describe_exhausted_resource(error):
        detail += f" On the server: {exhausted_resource}"
    log.warning("request failed with a transient error", cause=f"{error} {exhausted_resource or ''}".strip())
    return ProblemError(503, "unavailable", detail).problem

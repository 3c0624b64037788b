"""The FastAPI application class: error responses, and the parts of the OpenAPI document that routes share."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from callup_chassis.errors import TransientError
from callup_chassis.http.problems import ProblemError, build_problem_response
from callup_comments.core.idempotency import MAX_KEY_LENGTH
from callup_comments.core.validation import build_validation_error

_IDEMPOTENCY_KEY_PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "For one day, a repeated request with the same key gets the original response.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}
_PROBLEM_CONTENT = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}


class Application(FastAPI):
    def __init__(self) -> None:
        super().__init__(
            title="Callup",
            version=version("callup"),
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            # The chassis creates each request's span.
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        for error_type in (ProblemError, TransientError, HTTPException, Exception):
            self.add_exception_handler(error_type, build_problem_response)
        self.add_exception_handler(RequestValidationError, _handle_validation_error)

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        for operations in document["paths"].values():
            if "post" in operations:
                operations["post"].setdefault("parameters", []).append(_IDEMPOTENCY_KEY_PARAMETER)
            for operation in operations.values():
                for status in operation["responses"].keys() & {"4XX", "5XX"}:
                    operation["responses"][status]["content"] = _PROBLEM_CONTENT
        return document


async def _handle_validation_error(request: Request, error: Exception) -> Response:
    errors = error.errors() if isinstance(error, RequestValidationError) else []
    # FastAPI starts each location with "body", "query" or "path".
    return await build_problem_response(request, build_validation_error(errors, location_offset=1))

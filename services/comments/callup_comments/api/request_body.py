"""Reads request bodies, with limits on their size, their transfer time and the CPU time to parse them."""

import asyncio
import codecs
import re
from collections.abc import AsyncIterator
from typing import Any

import orjson
from fastapi import Request
from pydantic import BaseModel

from callup_chassis.http.problems import ProblemError, build_too_large_error
from callup_chassis.http.throttling import cpu_throttle
from callup_comments.core.validation import validate_request
from callup_contracts import limits

_GRACE_SECONDS = 10
_MIN_BYTES_PER_SECOND = 8 * limits.KIB
_UNTHROTTLED_BYTES = 32 * limits.KIB
_UNTHROTTLED_VALUES = 200
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_JSON_TOO_LARGE_DETAIL = "The request is over the limit of 2 MiB. A comment or description may have 256 KiB."


class JsonRequest(Request):
    """A request whose body `read_json_request` has already read and parsed."""

    raw_body: bytes
    parsed_body: Any

    async def body(self) -> bytes:
        return self.raw_body

    async def json(self) -> Any:
        return self.parsed_body


async def stream_body(request: Request, max_bytes: int, too_large_detail: str) -> AsyncIterator[bytes]:
    """Yield the body's chunks. The deadline starts at a grace period, and each received byte extends it."""
    content_length = request.headers.get("content-length", "")
    if content_length.isdigit() and int(content_length) > max_bytes:
        raise build_too_large_error(too_large_detail)
    byte_count, started_at, has_more = 0, asyncio.get_running_loop().time(), True
    while has_more:
        try:
            async with asyncio.timeout_at(started_at + _GRACE_SECONDS + byte_count / _MIN_BYTES_PER_SECOND):
                message = await request.receive()
        except TimeoutError:
            raise _build_timeout_error() from None
        if message["type"] == "http.disconnect":
            raise _build_timeout_error()
        chunk, has_more = message.get("body", b""), message.get("more_body", False)
        byte_count += len(chunk)
        if byte_count > max_bytes:
            raise build_too_large_error(too_large_detail)
        yield chunk


async def read_json_request(request: Request, model: type[BaseModel]) -> JsonRequest:
    """Parse the body as JSON whatever its `Content-Type` is. An empty body is an empty object.

    A large body is parsed in a throttled time slice, and rejected there if it is not a valid `model`.
    """
    chunks = stream_body(request, limits.MAX_REQUEST_BYTES, _JSON_TOO_LARGE_DETAIL)
    body = b"".join([chunk async for chunk in chunks]) or b"{}"
    is_large = (
        len(body) > _UNTHROTTLED_BYTES or _count_values(body, _UNTHROTTLED_VALUES) > _UNTHROTTLED_VALUES
    )
    if is_large:
        await cpu_throttle.wait_for_slice(request.headers.get("authorization", ""))
        if _count_values(body, limits.MAX_REQUEST_VALUES) > limits.MAX_REQUEST_VALUES:
            raise build_too_large_error(
                f"The request is over the limit of {limits.MAX_REQUEST_VALUES:,} JSON values."
            )
    try:
        parsed_body = orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise ProblemError(400, "bad_json", f"The body is not valid JSON: {error}") from None
    if is_large:
        validate_request(model, parsed_body)
    # FastAPI calls `json()` only for this content type.
    headers = [(name, value) for name, value in request.scope["headers"] if name != b"content-type"]
    request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
    json_request = JsonRequest(request.scope, request.receive)
    json_request.raw_body, json_request.parsed_body = body, parsed_body
    return json_request


def _build_timeout_error() -> ProblemError:
    return ProblemError(408, "too_slow", "The request's body did not arrive in time.")


def _count_values(body: bytes, limit: int) -> int:
    """Return an upper bound on the values in `body`, without parsing it. It is loose only under `limit`."""
    if (count := _count_separators(body)) <= limit:
        return count
    # Each value has at most two strings, itself and its key, so any further string is over the limit.
    return _count_separators(_JSON_STRING.sub(b"", body, count=2 * limit + 2))


def _count_separators(body: bytes) -> int:
    return body.count(b",") + body.count(b"[") + body.count(b"{")

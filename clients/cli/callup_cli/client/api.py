"""JSON requests to the HTTP API, as the member who is signed in.

A `response_type` argument only gives the result its static type: responses are not validated.
"""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from typing import TypeForm, cast

import click

from callup_cli.client.login import load_current_login
from callup_cli.errors import CliError, InvalidInputError
lazy from callup_cli.client.connection import Connection
lazy from callup_cli.client.responses import LiveEvent, Me, Page

PAGE_SIZE = 500
DEFAULT_RETRY_TIMEOUT_SECONDS = 30
RECONNECT_DELAY_SECONDS = 0.5

type QueryValue = str | int | bool | None
"""A parameter whose value is `None` is omitted."""


def open_connection(url: str, token: str | None) -> Connection:
    """Use the server at `url` for the rest of the current command."""
    retry_timeout = os.environ.get("CALLUP_RETRY_SECONDS", "").strip() or str(DEFAULT_RETRY_TIMEOUT_SECONDS)
    if not retry_timeout.isdecimal():
        raise InvalidInputError(f"CALLUP_RETRY_SECONDS must be a whole number, not {retry_timeout!r}.")
    context = click.get_current_context().find_root()
    context.meta["connection"] = connection = Connection(url, token, int(retry_timeout))
    context.call_on_close(connection.close)
    return connection


def get_connection() -> Connection:
    """Return the current command's connection, which is opened with the current login on first use."""
    connection: Connection | None = click.get_current_context().meta.get("connection")
    if connection is None:
        login = load_current_login()
        return open_connection(login.url, login.token)
    return connection


def get[T](response_type: TypeForm[T], path: str, **query: QueryValue) -> T:
    return cast(T, _request_json("GET", path, None, query))


def post[T](
    response_type: TypeForm[T], path: str, body: Mapping[str, object] | None = None, **query: QueryValue
) -> T:
    return cast(T, _request_json("POST", path, body, query))


def patch[T](response_type: TypeForm[T], path: str, body: Mapping[str, object], **query: QueryValue) -> T:
    require_changes(body)
    return cast(T, _request_json("PATCH", path, body, query))


def delete(path: str, **query: QueryValue) -> None:
    get_connection().send_request("DELETE", path, _serialize_query(query))


def upload_file[T](
    response_type: TypeForm[T], path: str, content: bytes, content_type: str, **query: QueryValue
) -> T:
    response = get_connection().send_request("POST", path, _serialize_query(query), content, content_type)
    return cast(T, _parse_json(response.content))


def require_changes(body: Mapping[str, object]) -> None:
    if not body:
        raise click.UsageError("Specify at least one field to change.")


def get_current_member() -> Me:
    return get(Me, "/v1/me")


def get_page[T](item_type: TypeForm[T], path: str, **query: QueryValue) -> Page[T]:
    return cast(Page[T], _request_json("GET", path, None, query))


def iterate_items[T](
    item_type: TypeForm[T], path: str, page_size: int | None = None, /, **query: QueryValue
) -> Iterator[T]:
    """Yield every item of a list. Each page is fetched only when its first item is needed."""
    limit = PAGE_SIZE if page_size is None else min(page_size, PAGE_SIZE)
    cursor = None
    while True:
        page = get_page(item_type, path, **query, limit=limit, cursor=cursor)
        yield from page["items"]
        if not (cursor := page["next"]):
            return


def iterate_with_lookahead[T](
    item_type: TypeForm[T], path: str, display_limit: int | None, /, **query: QueryValue
) -> Iterator[T]:
    """As `iterate_items`, in pages of `display_limit` + 1: one request shows whether there are more."""
    return iterate_items(item_type, path, display_limit + 1 if display_limit else None, **query)


def stream_events(issue_id: str) -> Iterator[LiveEvent]:
    """Yield an issue's live events, and reconnect forever. Later requests also retry with no timeout."""
    connection = get_connection()
    connection.retry_timeout = math.inf
    last_event_id = None
    while True:
        query = _serialize_query({"issue_id": issue_id, "after": last_event_id})
        for event in connection.stream_events("/v1/stream", query):
            last_event_id = event.id or last_event_id
            yield cast(LiveEvent, _parse_json(event.data))
        time.sleep(RECONNECT_DELAY_SECONDS)


def _request_json(
    method: str, path: str, body: Mapping[str, object] | None, query: Mapping[str, QueryValue]
) -> object:
    content = None if body is None else _encode_utf8(json.dumps(body, ensure_ascii=False))
    response = get_connection().send_request(method, path, _serialize_query(query), content)
    return None if response.status_code == 204 else _parse_json(response.content)


def _serialize_query(query: Mapping[str, QueryValue]) -> dict[str, str]:
    parameters = {
        name: json.dumps(value) if isinstance(value, bool) else str(value)
        for name, value in query.items()
        if value is not None
    }
    _encode_utf8("".join(parameters.values()))
    return parameters


def _encode_utf8(text: str) -> bytes:
    """Raises `InvalidInputError` for a lone surrogate, which is how Python decodes an invalid argument."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise InvalidInputError("An argument is not valid text. Is your terminal set to UTF-8?") from None


def _parse_json(content: bytes | str) -> object:
    try:
        return json.loads(content)
    except ValueError:
        raise CliError(f"{get_connection().url} did not respond with JSON. Is it a Callup server?") from None

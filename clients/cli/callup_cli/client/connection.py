"""HTTP requests to a Callup server. Transient errors are retried; a problem document raises a `CliError`."""

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass
lazy import uuid

import httpx2
lazy import tenacity

from callup_cli.errors import (
    CliError,
    ConflictError,
    InvalidInputError,
    NotFoundError,
    PermissionDeniedError,
    UnavailableError,
)
from callup_cli.terminal import print_stderr

_CONNECT_TIMEOUT_SECONDS = 5
_READ_TIMEOUT_SECONDS = 60
"""Longer than the interval of the event stream's pings."""
_FIRST_CONNECTION_RETRY_SECONDS = 3
"""A server that has accepted no connection is more likely stopped than restarting."""
_RETRY_NOTICE_DELAY_SECONDS = 3
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_TRANSIENT_STATUSES = frozenset({429, 502, 503, 504})
_ERRORS_BY_STATUS: dict[int, type[CliError]] = {
    400: InvalidInputError,
    401: PermissionDeniedError,
    403: PermissionDeniedError,
    404: NotFoundError,
    409: ConflictError,
    410: NotFoundError,
    413: InvalidInputError,
    415: InvalidInputError,
    422: InvalidInputError,
}


class Connection:
    def __init__(self, url: str, token: str | None, retry_timeout: float) -> None:
        self.url = url
        self.retry_timeout = retry_timeout
        """The seconds for which one request is retried after its first transient error."""
        self.has_connected = False
        self._token = token
        self._client = _create_client(url)
        # As `auth`, the token takes precedence over credentials in the URL.
        self._client.auth = self._add_authorization
        self.set_timeouts(_CONNECT_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._client.close()

    def set_timeouts(self, connect_seconds: float, read_seconds: float) -> None:
        self._client.timeout = httpx2.Timeout(read_seconds, connect=connect_seconds)

    def send_request(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: bytes | None = None,
        content_type: str = "application/json",
        *,
        stream: bool = False,
    ) -> httpx2.Response:
        """Return a successful response. All attempts have one `Idempotency-Key`, so a write applies once."""
        headers = {} if method == "GET" else {"Idempotency-Key": str(uuid.uuid4())}
        if body is not None:
            headers["Content-Type"] = content_type
        request = self._client.build_request(
            method, self.url + path, params=query, headers=headers, content=body
        )
        return _RetryingRequest(self, self._client, request, stream).send()

    def stream_events(self, path: str, query: Mapping[str, str]) -> Iterator[httpx2.ServerSentEvent]:
        """Yield server-sent events until the response ends or the connection is lost."""
        with (
            closing(self.send_request("GET", path, query, stream=True)) as response,
            suppress(httpx2.RequestError),
        ):
            for event in httpx2.EventSource(response):
                if event.data:
                    yield event

    def _add_authorization(self, request: httpx2.Request) -> httpx2.Request:
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request


class _TransientError(Exception):
    def __init__(self, message: str, retry_after: int = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class _RetryingRequest:
    """The attempts at one request."""

    def __init__(
        self, connection: Connection, client: httpx2.Client, request: httpx2.Request, stream: bool
    ) -> None:
        self._connection = connection
        self._client = client
        self._request = request
        self._stream = stream
        self._may_have_applied = False
        self._has_printed_notice = False

    def send(self) -> httpx2.Response:
        # The first attempt runs without tenacity, so that a command that succeeds does not import it.
        try:
            return self._send_once()
        except _TransientError as error:
            first_error = error
        try:
            return self._retry_after_error(first_error)
        except _TransientError as error:
            message = str(error)
        if self._may_have_applied and self._request.method != "GET":
            message += " The change may have been applied: check before you repeat it."
        raise UnavailableError(message)

    def _retry_after_error(self, first_error: _TransientError) -> httpx2.Response:
        def send_attempt() -> httpx2.Response:
            if retrying.statistics["attempt_number"] == 1:
                raise first_error
            return self._send_once()

        # Exponential backoff from 0.1 s to 4 s, of which half is jitter, on top of `Retry-After`.
        backoff = tenacity.wait_exponential(0.05, max=2) + tenacity.wait_random_exponential(0.05, max=2)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            wait=lambda state: _get_last_error(state).retry_after + backoff(state),
            stop=lambda state: tenacity.stop_before_delay(self._get_retry_timeout())(state),
            before_sleep=self._print_retry_notice,
            reraise=True,
        )
        return retrying(send_attempt)

    def _get_retry_timeout(self) -> float:
        if self._connection.has_connected:
            return self._connection.retry_timeout
        return min(self._connection.retry_timeout, _FIRST_CONNECTION_RETRY_SECONDS)

    def _print_retry_notice(self, state: tenacity.RetryCallState) -> None:
        elapsed_seconds = (state.seconds_since_start or 0) + state.upcoming_sleep
        if elapsed_seconds > _RETRY_NOTICE_DELAY_SECONDS and not self._has_printed_notice:
            print_stderr(f"{_get_last_error(state)} Still trying.")
            self._has_printed_notice = True

    def _send_once(self) -> httpx2.Response:
        try:
            # Following a redirect would turn a POST into a GET, which then appears to succeed.
            response = self._client.send(self._request, stream=self._stream, follow_redirects=False)
            if not response.is_success:
                with closing(response):
                    response.read()
        except httpx2.TransportError as error:
            raise self._convert_transport_error(error) from None
        self._connection.has_connected = True
        if response.status_code in _TRANSIENT_STATUSES:
            # Only the operator ends this pause, so a retry would only delay the message.
            if _get_problem_field(response, "code") == "restore_paused":
                raise UnavailableError(_describe_response(response))
            self._may_have_applied |= response.status_code != 429
            retry_after = response.headers.get("Retry-After", "")
            raise _TransientError(
                _describe_response(response), int(retry_after) if retry_after.isdecimal() else 0
            )
        # If the response to an earlier DELETE was lost, 404 means that it succeeded.
        is_deleted = (
            self._request.method == "DELETE" and response.status_code == 404 and self._may_have_applied
        )
        if response.is_success or is_deleted:
            return response
        raise _build_response_error(response)

    def _convert_transport_error(self, error: httpx2.TransportError) -> Exception:
        cause = _find_root_cause(error)
        reason = getattr(cause, "strerror", None) or cause
        if isinstance(cause, ssl.SSLError):
            return UnavailableError(f"No secure connection to {self._connection.url}: {reason}")
        if not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            self._connection.has_connected = self._may_have_applied = True
        return _TransientError(f"Cannot reach {self._connection.url}: {str(reason).removesuffix('.')}.")


def _create_client(url: str) -> httpx2.Client:
    """A loopback server is reached without the environment's proxies."""
    parts = urlsplit(url)
    tls_context = _create_tls_context(parts.scheme)
    with suppress(ValueError, httpx2.InvalidURL):
        return httpx2.Client(verify=tls_context, trust_env=parts.hostname not in _LOOPBACK_HOSTS)
    # httpx2 also rejects a proxy that `url` does not use, such as GNOME's `ALL_PROXY=socks://...`.
    proxies = {} if proxy_bypass(parts.netloc) else getproxies()
    try:
        return httpx2.Client(
            verify=tls_context, proxy=proxies.get(parts.scheme) or proxies.get("all"), trust_env=False
        )
    except (ValueError, httpx2.InvalidURL) as error:
        raise InvalidInputError(f"HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is invalid: {error}") from None


def _create_tls_context(scheme: str) -> ssl.SSLContext:
    if scheme == "http":
        # Never used, so it loads no certificates, which would slow down every command.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE"):
        if Path(bundle).is_dir():
            return ssl.create_default_context(capath=bundle)
        return ssl.create_default_context(cafile=bundle)
    return httpx2.create_ssl_context()


def _get_last_error(state: tenacity.RetryCallState) -> _TransientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, _TransientError)
    return error


def _build_response_error(response: httpx2.Response) -> CliError:
    hint = " Sign in with `callup login`." if response.status_code == 401 else ""
    error = _ERRORS_BY_STATUS.get(response.status_code, CliError)(_describe_response(response) + hint)
    error.code = _get_problem_field(response, "code")
    return error


def _get_problem_field(response: httpx2.Response, name: str) -> str | None:
    """Return `None` if the body is not a problem document, as when a proxy responded."""
    try:
        problem = response.json()
    except ValueError:
        return None
    return str(problem[name]) if isinstance(problem, dict) and problem.get(name) else None


def _describe_response(response: httpx2.Response) -> str:
    if detail := _get_problem_field(response, "detail"):
        return detail.removesuffix(".") + "."
    if response.has_redirect_location:
        return f"The server has moved to {response.headers['Location']}. Sign in at its new address."
    return f"{response.url.netloc.decode()} responded with {response.status_code} {response.reason_phrase}."


def _find_root_cause(error: BaseException) -> BaseException:
    while (cause := error.__cause__ or error.__context__) is not None:
        error = cause
    return error

"""The daemon's exceptions, and the mapping of a tool's error text to a failure reason."""

import errno
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta


class DaemonError(Exception):
    """The daemon cannot start or continue. The message tells the owner how to fix the cause."""


class RunFailedError(Exception):
    """Fails one run. The scheduler decides by `reason` whether to retry, and members read `message`."""

    def __init__(self, reason: str, message: str, retry_at: datetime | None = None) -> None:
        super().__init__(message)
        self.reason, self.message, self.retry_at = reason, message, retry_at


@dataclass(frozen=True, kw_only=True)
class _ErrorClass:
    reason: str
    http_statuses: tuple[int, ...] = ()
    pattern: str
    """Matches the providers' error messages."""
    advice: str


_DISK_FULL = _ErrorClass(
    reason="disk_full",
    pattern=r"no space left on device|ENOSPC|disk quota exceeded",
    advice="The runtime's disk is full. Free some space, then retry the run.",
)
# The first match wins.
_ERROR_CLASSES = (
    _DISK_FULL,
    _ErrorClass(
        reason="no_credit",
        http_statuses=(402,),
        pattern=r"credit balance|billing_error|insufficient_quota|SpendLimitExceeded",
        advice="The account that {tool} uses has no credit. Add credit, then retry the run.",
    ),
    _ErrorClass(
        reason="not_logged_in",
        http_statuses=(401, 403),
        pattern=r"not logged in|/login|authenticat\w+[ _](failed|required|error)|unauthorized"
        r"|api.key is missing|invalid.{0,3}api.key|api.key not valid",
        advice="{tool} is not logged in. On the runtime's computer, {login_hint}, then retry the run.",
    ),
    _ErrorClass(
        reason="quota",
        http_statuses=(429,),
        pattern=r"rate.?limit|usage.?limit|hit your \w* ?limit|quota|too many requests",
        advice="{tool} has reached its provider's limit. Callup retries when the limit resets.",
    ),
    _ErrorClass(
        reason="overloaded",
        http_statuses=(500, 502, 503, 504, 529),
        pattern=r"overloaded|high demand|internal.?server.?error|service unavailable",
        advice="The provider of {tool} is overloaded. Callup retries the run.",
    ),
    _ErrorClass(
        reason="network",
        pattern=r"ECONN|ENOTFOUND|ETIMEDOUT|EAI_AGAIN|connection.?(error|refused|reset|failed)|fetch failed"
        r"|(unable to|cannot) connect|stream.?disconnected|request timed out",
        advice="{tool} could not reach its provider. Callup retries the run.",
    ),
)
_RETRY_DELAY = re.compile(
    r"(?:retry|try again|resets?) (?:in|after) ((?:[\d.]{1,12} ?[a-z]{1,7},? ?){1,4})", re.I
)
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def classify_tool_error(
    tool: str, login_hint: str, error_text: str, status: int | None = None, resets_at: float | None = None
) -> RunFailedError:
    """`status` is the provider's HTTP status, and `resets_at` the Unix time at which its limit resets."""
    for error_class in _ERROR_CLASSES:
        if status in error_class.http_statuses or re.search(error_class.pattern, error_text, re.I):
            advice = error_class.advice.format(tool=tool, login_hint=login_hint)
            retry_at = _parse_reset_time(error_text, resets_at) if error_class.reason == "quota" else None
            return RunFailedError(error_class.reason, f"{advice} Error: {error_text}", retry_at)
    return RunFailedError("tool_failed", f"{tool} failed: {error_text}")


def _parse_reset_time(error_text: str, resets_at: float | None) -> datetime | None:
    if resets_at:
        return datetime.fromtimestamp(resets_at, UTC)
    delay = _RETRY_DELAY.search(error_text)
    terms = re.findall(r"(\d{1,6}(?:\.\d+)?) ?(?!ms)([dhms])", delay[1].lower()) if delay else []
    seconds = sum(float(count) * _SECONDS_PER_UNIT[unit] for count, unit in terms)
    return datetime.now(UTC) + timedelta(seconds=seconds) if seconds else None


def convert_os_error(error: OSError) -> RunFailedError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return RunFailedError(_DISK_FULL.reason, _DISK_FULL.advice)
    return RunFailedError("runtime_error", f"The runtime could not prepare the run: {error}")

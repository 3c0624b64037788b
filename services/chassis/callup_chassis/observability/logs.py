"""JSON logs on standard output, one object per line, from Callup and from its libraries."""

import json
import logging
import sys
import threading
from contextlib import suppress
from typing import Any, BinaryIO, cast

import orjson
import structlog
from structlog.typing import EventDict, FilteringBoundLogger, Processor

from callup_chassis.observability.host_resources import describe_error_text

log: FilteringBoundLogger = structlog.get_logger()


class LogWriter:
    """Writes to standard output and never raises. It counts the lines that it drops, and reports them."""

    def __init__(self, service_name: str) -> None:
        self._service_name = service_name
        self._dropped_count = 0
        self._cause = ""
        self._lock = threading.RLock()

    def write(self, line: bytes | str) -> None:
        data = line.encode(errors="replace") if isinstance(line, str) else line
        with self._lock:
            try:
                if self._dropped_count:
                    # The newline ends a line that was written in part.
                    self._write_all(b"\n" + self._format_dropped_report())
                    self._dropped_count = 0
                self._write_all(data)
            except OSError as error:
                if not self._dropped_count:
                    self._cause = describe_error_text(str(error)) or str(error)
                    print_error(f"callup {self._service_name}: Cannot write the log. {self._cause}")
                self._dropped_count += 1

    def flush(self) -> None:
        """Nothing is buffered."""

    def _write_all(self, data: bytes) -> None:
        # Unbuffered, because a buffer would keep the failed bytes and raise again at exit.
        stream = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
        while data:
            written_count = stream.write(data)
            if written_count is None:
                raise BlockingIOError("Standard output is non-blocking and is not being read.")
            data = data[written_count:]

    def _format_dropped_report(self) -> bytes:
        report = {
            "event": "log lines dropped",
            "service": self._service_name,
            "level": "error",
            "count": self._dropped_count,
            "cause": self._cause,
        }
        return orjson.dumps(report, option=orjson.OPT_APPEND_NEWLINE)


def print_error(message: str) -> None:
    """Print to standard error, which may be on a full disk or a closed pipe."""
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def _serialize_event(event: EventDict, **options: Any) -> bytes:
    try:
        return orjson.dumps(event, **options)
    except TypeError:
        # orjson rejects lone surrogates and integers above 64 bits.
        return json.dumps(event, default=repr, skipkeys=True).encode()


def configure_logging(service_name: str, level: str) -> None:
    writer = LogWriter(service_name)

    def add_service_name(_logger: object, _method: str, event: EventDict) -> EventDict:
        event["service"] = service_name
        return event

    shared_processors: list[Processor] = [
        add_service_name,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[*shared_processors, structlog.processors.JSONRenderer(_serialize_event)],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.BytesLoggerFactory(cast(BinaryIO, writer)),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(writer)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(),
            foreign_pre_chain=[structlog.stdlib.add_logger_name, *shared_processors],
        )
    )
    # Below WARNING, libraries log the content of Kafka records and MongoDB commands.
    library_level = max(logging.WARNING, logging.getLevelNamesMapping()[level.upper()])
    logging.basicConfig(handlers=[handler], level=library_level, force=True)

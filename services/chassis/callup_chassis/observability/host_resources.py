"""Detects a full disk or an exhausted open-file limit, which clients report as connection errors."""

import errno
import os
import resource
import stat
from contextlib import suppress
from pathlib import Path

MIN_FREE_BYTES = 16 * 2**20
"""Below this, MongoDB cannot extend its journal and exits."""
DISK_FULL_MESSAGE = "The disk is full: free some space."
_PROBE_DESCRIPTOR_COUNT = 8
_STDOUT_DESCRIPTOR = 1


def raise_open_file_limit() -> None:
    """Raise the soft RLIMIT_NOFILE to the hard limit. Each socket uses one file descriptor."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    # macOS reports an unlimited hard limit, but rejects a soft limit above kern.maxfilesperproc.
    candidates = (65_536, 10_240) if hard_limit == resource.RLIM_INFINITY else (hard_limit,)
    for limit in candidates:
        if soft_limit == resource.RLIM_INFINITY or soft_limit >= limit:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard_limit))
            return


def is_disk_full(location: Path | int) -> bool:
    """Whether the file system of a path or file descriptor is out of blocks or inodes."""
    try:
        usage = os.statvfs(location)
    except OSError:
        return False
    free_bytes, total_bytes = usage.f_bavail * usage.f_frsize, usage.f_blocks * usage.f_frsize
    # File systems with no fixed size or inode table report a total of 0.
    return free_bytes < min(MIN_FREE_BYTES, total_bytes // 10) or usage.f_favail == 0 < usage.f_files


def describe_error_text(text: str) -> str | None:
    """Name the exhausted resource if `text`, an error message or a log, quotes its `strerror`."""
    if any(os.strerror(code) in text for code in (errno.ENOSPC, errno.EDQUOT)):
        return DISK_FULL_MESSAGE
    if os.strerror(errno.ENFILE) in text:
        return "The system's open-file limit is reached: raise `fs.file-max`."
    if os.strerror(errno.EMFILE) in text:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        return f"The open-file limit of {limit} is reached: raise it (`ulimit -n`, or `LimitNOFILE`)."
    return None


def describe_exhausted_resource(error: BaseException | None = None) -> str | None:
    """Name the host resource that is exhausted, according to `error` or to a probe of this process."""
    while error is not None:
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif isinstance(error, OSError) and (description := describe_error_text(str(error))):
            return description
        else:
            error = error.__cause__ or error.__context__
    return probe_open_file_limit() or _probe_log_disk()


def probe_open_file_limit(descriptor_count: int = _PROBE_DESCRIPTOR_COUNT) -> str | None:
    """Name the limit if this process cannot open `descriptor_count` more files."""
    descriptors = []
    try:
        for _ in range(descriptor_count):
            descriptors.append(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return describe_error_text(str(error))
    finally:
        for descriptor in descriptors:
            os.close(descriptor)
    return None


def _probe_log_disk() -> str | None:
    """Under `callup start`, standard output is a file on the disk that Kafka and MongoDB use."""
    with suppress(OSError):
        if stat.S_ISREG(os.fstat(_STDOUT_DESCRIPTOR).st_mode) and is_disk_full(_STDOUT_DESCRIPTOR):
            return DISK_FULL_MESSAGE
    return None

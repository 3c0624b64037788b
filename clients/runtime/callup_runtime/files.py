"""Atomic writes of files with mode 0600."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def open_atomic_writer(path: Path, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """Yield a temporary file that replaces `path` unless the block raises. `sync` calls fsync first."""
    descriptor, temporary_name = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            if sync:
                os.fsync(descriptor)
        Path(temporary_name).replace(path)
    finally:
        Path(temporary_name).unlink(missing_ok=True)


def write_private_file(path: Path, text: str, *, sync: bool = True) -> None:
    with open_atomic_writer(path, sync=sync) as file:
        file.write(text.encode())

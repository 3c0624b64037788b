"""The backup file: gzip around a sequence of BSON records.

The first record is a `BackupHeader`. Each later record is identified by its first key:

- `database` (with `collection` and `indexes`) selects the collection of the records that follow.
- `doc` inserts a document.
- `changed_id` (with `value`) replaces a document that changed during the backup, or deletes it if `value`
  is null. Since format 2.
- `end` is the last record, and holds the number of `doc` records.
"""

import gzip
import zlib
from collections.abc import Iterator
from typing import IO

import bson
from bson.raw_bson import RawBSONDocument
from pydantic import BaseModel, ValidationError

from callup_chassis.errors import ConfigurationError
from callup_chassis.mongo import data_format

RAW_DOCUMENTS: bson.CodecOptions[RawBSONDocument] = bson.CodecOptions(RawBSONDocument)


class BackupHeader(BaseModel):
    callup_backup: int
    """The format of the data."""
    completed_migrations: list[str] = []
    key_ids: list[str] = []
    """Any one of these keys decrypts the stored secrets. Empty if the backup needs no key."""


def read_backup(source: IO[bytes]) -> tuple[BackupHeader, Iterator[RawBSONDocument]]:
    """Returns the header, and the records after it."""
    records = _read_records(source)
    try:
        header = BackupHeader.model_validate(dict(next(records, {})))
    except ValidationError:
        raise ConfigurationError("That is not a Callup backup.") from None
    data_format.reject_newer_format("The backup", header.callup_backup)
    return header, records


def _read_records(source: IO[bytes]) -> Iterator[RawBSONDocument]:
    try:
        with gzip.GzipFile(fileobj=source, mode="rb") as stream:
            yield from bson.decode_file_iter(stream, RAW_DOCUMENTS)  # type: ignore[call-overload]
    except gzip.BadGzipFile, zlib.error, EOFError, bson.InvalidBSON:
        raise ConfigurationError("That is not a Callup backup, or it is damaged or cut short.") from None

"""The API's base models, pagination, problem documents and validated text types."""

import unicodedata
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints
from pydantic_core import PydanticCustomError

from callup_contracts import limits
from callup_contracts.directory import normalize_name


class RequestModel(BaseModel):
    """A request body. An unknown field is rejected, because a misspelt one would be silently ignored."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class ResponseModel(BaseModel):
    model_config = ConfigDict(
        use_attribute_docstrings=True, json_schema_serialization_defaults_required=True, from_attributes=True
    )


class Page[T](ResponseModel):
    items: list[T]
    next: str | None = None
    """Pass it as `cursor` for the following page."""


class Problem(ResponseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str
    """A machine-readable code, such as `not_found`, `not_allowed` or `too_large`."""


def normalize_text(text: str) -> str:
    """Remove a leading byte order mark, and convert line endings to LF."""
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _validate_text(text: str) -> str:
    text = normalize_text(text)
    if len(text.encode()) > limits.MAX_TEXT_BYTES:
        raise PydanticCustomError("too_large", "is over the limit of 256 KiB")
    return text


def _validate_not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text


def _validate_single_line(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text.lstrip("\ufeff")).split())
    if any(unicodedata.category(char) == "Cc" or char in "\u202d\u202e" for char in text):
        raise ValueError("must not contain control characters")
    _validate_not_blank(normalize_name(text))
    return text


Text = Annotated[str, StringConstraints(min_length=0), AfterValidator(_validate_text)]
ShortText = Annotated[Text, Field(max_length=16_000)]
Body = Annotated[Text, AfterValidator(_validate_not_blank)]
Name = Annotated[str, Field(max_length=64), AfterValidator(_validate_single_line)]
Title = Annotated[str, Field(max_length=500), AfterValidator(_validate_single_line)]
Id = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1, max_length=100)]

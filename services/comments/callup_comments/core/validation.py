"""Validation of request models, with errors in the form of problem documents."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from callup_chassis.http.problems import ProblemError, build_invalid_error, build_too_large_error

_MAX_REPORTED_ERRORS = 5


def validate_request[Model: BaseModel](model: type[Model], data: object) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        errors = error.errors(include_url=False, include_context=False, include_input=False)
        raise build_validation_error(errors) from None


def build_validation_error(errors: Sequence[Mapping[str, Any]], *, location_offset: int = 0) -> ProblemError:
    """Name each invalid field, but never its value, which may be a secret.

    `location_offset` is the number of leading parts to omit from each error's `loc`.
    """
    detail = "; ".join(
        f"{'.'.join(str(part)[:100] for part in error['loc'][location_offset:]) or 'body'}: "
        f"{error['msg'].removeprefix('Value error, ')}"
        for error in errors[:_MAX_REPORTED_ERRORS]
    )
    if any(error["type"] in ("too_large", "too_long") for error in errors):
        return build_too_large_error(f"{detail}.")
    return build_invalid_error(f"{detail}.")


def get_update_fields(update: BaseModel, *nullable_fields: str) -> dict[str, Any]:
    """Return the fields that a request sets. A null is ignored, except in one of `nullable_fields`."""
    fields = {name: getattr(update, name) for name in update.model_fields_set}
    return {name: value for name, value in fields.items() if value is not None or name in nullable_fields}

"""Stores pydantic models as private JSON files."""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from callup_runtime.errors import DaemonError
from callup_runtime.files import write_private_file


def load_model[Model: BaseModel](path: Path, model: type[Model]) -> Model | None:
    """Return None if `path` does not exist."""
    try:
        return model.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return None
    except UnicodeError:
        raise DaemonError(f"{path} is not UTF-8 text.") from None
    except ValidationError as error:
        raise DaemonError(f"{path} is not valid: {format_validation_error(error)}.") from None


def save_model(path: Path, value: BaseModel, *, sync: bool = True) -> None:
    write_private_file(path, value.model_dump_json(indent=2) + "\n", sync=sync)


def format_validation_error(error: ValidationError) -> str:
    """The location and message of the first error, without the input value, which may be a secret."""
    details = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, details["loc"])), details["msg"]]))

"""The server URL and token that a command uses: from the environment, or from the saved login."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import click
lazy from platformdirs import user_data_path

from callup_cli.errors import InvalidInputError, PermissionDeniedError
lazy from callup_runtime.files import write_private_file


@dataclass(frozen=True)
class Login:
    url: str
    """Has no trailing slash."""
    token: str = field(repr=False)


def get_home_directory() -> Path:
    """Return the directory of this user's settings. It may not exist yet."""
    return Path(os.environ.get("CALLUP_HOME") or click.get_app_dir("callup")).expanduser()


def get_default_stack_directory() -> Path:
    """The default of `callup start --dir`. In the working directory, its secrets could be committed."""
    return (get_home_directory() if os.environ.get("CALLUP_HOME") else user_data_path("callup")) / "stack"


def get_welcome_runtime_link() -> Path:
    """Return the symlink to the home of the runtime that `callup start --welcome` last connected."""
    return get_home_directory() / "welcomed-computer"


def load_current_login() -> Login:
    """Use `CALLUP_URL` and `CALLUP_TOKEN`, or else the saved login, or raise `PermissionDeniedError`."""
    url, token = (os.environ.get(name, "").strip() for name in ("CALLUP_URL", "CALLUP_TOKEN"))
    if url and token:
        return parse_login(url, token)
    saved_login = load_saved_login()
    if saved_login is None:
        hint = "Run `callup login URL`, or set CALLUP_URL and CALLUP_TOKEN."
        raise PermissionDeniedError(f"You are not signed in. {hint}")
    # The saved token is never sent to another server.
    if url and normalize_url(url) != saved_login.url:
        raise PermissionDeniedError(
            f"You are signed in to {saved_login.url}, not to {url}. Set CALLUP_TOKEN too."
        )
    return parse_login(saved_login.url, token or saved_login.token)


def parse_login(url: str, token: str) -> Login:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidInputError("Invalid token: it is empty, or has characters other than printable ASCII.")
    return Login(normalize_url(url), token)


def normalize_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"
    except ValueError:
        pass
    raise InvalidInputError(f"{url!r} is not a server URL, such as https://callup.example.com.")


def read_login_file(path: Path) -> Login:
    """Read a JSON file with `url` and `token`, such as a local stack's `credentials.json`."""
    try:
        fields = json.loads(path.read_bytes())
        return parse_login(fields["url"], fields["token"])
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError, LookupError, TypeError, AttributeError:
        raise InvalidInputError(f"{path} is not a JSON object with a `url` and a `token`.") from None


def load_saved_login() -> Login | None:
    path = _get_login_file()
    return read_login_file(path) if path.exists() else None


def save_login(login: Login) -> None:
    get_home_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private_file(_get_login_file(), json.dumps(asdict(login)))


def delete_saved_login() -> None:
    _get_login_file().unlink(missing_ok=True)


def _get_login_file() -> Path:
    return get_home_directory() / "login.json"

"""Compares repository addresses, which have many spellings, and passes their credentials to git."""

import os
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from callup_contracts.repository_credentials import parse_credentials, strip_credentials

_URL = re.compile(r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*)://(?P<authority>[^/]*)(?P<path>.*)", re.S)
_SCP = re.compile(r"(?P<authority>(?:[^/:@]*@)?(?:\[[^/\]]*\]|[^/:]+)):(?P<path>.*)", re.S)
_DEFAULT_PORTS = {"http": 80, "https": 443, "git": 9418, "ssh": 22, "git+ssh": 22, "ssh+git": 22}
_CREDENTIAL_HELPER = (
    '!f() { test "$1" != get || '
    'printf "username=%s\\npassword=%s\\n" "$REPOSITORY_USERNAME" "$REPOSITORY_PASSWORD"; }; f'
)


def resolve_local_path(address: str) -> str | None:
    """The directory that git would read for `address`, or None if `address` is remote."""
    url = _URL.fullmatch(address)
    if url and url["scheme"].lower() == "file":
        address = unquote(url["path"])
    elif url or _SCP.fullmatch(address) or not address.startswith(("/", "~")):
        return None
    path = os.path.expanduser(address.replace("\0", "")).rstrip("/")  # noqa: PTH111 (never raises)
    exists = os.path.exists
    if not (exists(f"{path}/.git") or exists(f"{path}/HEAD")) and exists(f"{path}.git"):
        path += ".git"
    return os.path.realpath(Path("/", path)).removesuffix("/.git")


def is_ambiguous(address: str) -> bool:
    """Whether git and the server could disagree with `normalize_address` on what `address` names."""
    if resolve_local_path(address) is not None:
        return False
    return bool(re.search(r"[?#\\]|[/:]\.\.(/|$)", unquote(strip_credentials(address))))


def normalize_address(address: str) -> str:
    """The same for every spelling of one repository: an absolute path, or `HOST/PATH`."""
    if (local_path := resolve_local_path(address)) is not None:
        return local_path
    address = strip_credentials(address)
    match = _URL.fullmatch(address) or _SCP.fullmatch(address)
    if is_ambiguous(address):
        return address
    if match is None:
        return address.rstrip("/").removesuffix(".git")
    is_url = match.re is _URL
    scheme = match["scheme"].lower() if is_url else "ssh"
    if scheme not in _DEFAULT_PORTS:
        return address
    username, _, host = match["authority"].rpartition("@")
    host = host.lower().removesuffix(f":{_DEFAULT_PORTS[scheme]}").removesuffix(".")
    path = unquote(match["path"]) if is_url else match["path"]
    # Forges serve the same paths over HTTP and to the SSH user `git`. Other SSH users have their own files.
    if "ssh" in scheme and username != "git":
        host = f"{username}@{host}"
        if not path.startswith(("/", "~")):
            path = f"~/{path}"
    path = posixpath.normpath(f"/{path.lstrip('/')}")
    return host + path.removesuffix(".git").rstrip("/")


def resolve_submodule_address(parent_address: str, url: str) -> str:
    """Resolve a `.gitmodules` URL that starts with `./` or `../` against the superproject's address."""
    if not url.startswith(("./", "../")):
        return url
    base, separator = strip_credentials(parent_address).rstrip("/"), "/"
    while url.startswith(("./", "../")):
        segment, _, url = url.partition("/")
        if segment == "..":
            separator = "/" if "/" in base else ":"
            base = base.rpartition(separator)[0]
    return f"{base}{separator}{url}"


def add_git_credentials(environment: Mapping[str, str], address: str | None) -> dict[str, str]:
    """Add a credential helper for the credentials in `address`, which keeps them out of git's output."""
    result = dict(environment)
    credentials = parse_credentials(address) if address else None
    if credentials and credentials.public_address.lower().startswith(("http://", "https://")):
        result |= {"REPOSITORY_USERNAME": credentials.username, "REPOSITORY_PASSWORD": credentials.password}
        # The empty value resets the list of helpers, so that the owner's helpers do not store the password.
        for helper in ("", _CREDENTIAL_HELPER):
            index = int(result.get("GIT_CONFIG_COUNT", "0"))
            result[f"GIT_CONFIG_KEY_{index}"] = f"credential.{credentials.public_address.rstrip('/')}.helper"
            result[f"GIT_CONFIG_VALUE_{index}"] = helper
            result["GIT_CONFIG_COUNT"] = str(index + 1)
    return result

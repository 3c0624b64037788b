"""Separates a repository address from the credentials that are embedded in it."""

from dataclasses import dataclass, field
from urllib.parse import unquote

from callup_contracts.url_credentials import PLACEHOLDER, find_url_credentials, hide_url_credentials


@dataclass(frozen=True, kw_only=True)
class EmbeddedCredentials:
    username: str = field(repr=False)
    password: str = field(repr=False)
    secrets: list[str] = field(repr=False)
    """The values to mask in logs."""
    public_address: str
    """The address without the credentials, which git can use."""
    redacted_address: str
    """The address with `PLACEHOLDER` in place of the credentials."""


def parse_credentials(address: str) -> EmbeddedCredentials | None:
    """None unless `address` has a password, or is an HTTP URL whose user name is a token."""
    url = address.replace(" ", "%20")
    if not (secrets := find_url_credentials(url)):
        return None
    redacted_address = hide_url_credentials(url)
    prefix, _, location = redacted_address.partition(f"{PLACEHOLDER}@")
    username, separator, password = url.removeprefix(prefix).removesuffix(f"@{location}").partition(":")
    is_http = prefix.lower().endswith(("http://", "https://"))
    # An SSH user name is no secret, even if it is a key id, as on AWS CodeCommit.
    if not (is_http or separator):
        return None
    return EmbeddedCredentials(
        username=unquote(username),
        password=unquote(password),
        secrets=secrets,
        public_address=f"{prefix}{location}" if is_http else f"{prefix}{username}@{location}",
        redacted_address=redacted_address,
    )


def strip_credentials(address: str) -> str:
    credentials = parse_credentials(address)
    return credentials.public_address if credentials else address


def redact_address(address: str) -> str:
    credentials = parse_credentials(address)
    return credentials.redacted_address if credentials else address

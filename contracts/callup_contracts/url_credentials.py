"""Finds and hides the credentials in a URL's userinfo. Accepts any text, including malformed URLs."""

import re
from urllib.parse import unquote

PLACEHOLDER = "(hidden)"
"""Replaces a secret value in API responses."""

_USERINFO = re.compile(
    # The second alternative matches a password with an unescaped `/`, `?` or `#`, but not `host:port/path`.
    r"(?<=://)([^/?#\s]*|[^/?#\s:\[]*:(?!\d*[/?#])\S{0,512})@"
)
_TOKEN_USERNAME = re.compile(r"(?=.*[0-9_])[A-Za-z0-9_.=-]{20,}")
"""Forges accept a token as the username, as in `https://TOKEN@host/shop.git`."""


def has_url_credentials(url: str) -> bool:
    """True if `url` has a password, or a token as its username. `ssh://git@host/shop.git` has neither."""
    return bool(find_url_credentials(url))


def hide_url_credentials(url: str) -> str:
    """Replace a userinfo that holds credentials with `PLACEHOLDER`: `https://(hidden)@host/shop.git`."""
    return _USERINFO.sub(lambda match: f"{PLACEHOLDER}@" if _parse_userinfo(match[1]) else match[0], url)


def find_url_credentials(url: str) -> list[str]:
    """Return each password and token in `url`, both as written and percent-decoded."""
    values = [value for userinfo in _USERINFO.findall(url) for value in _parse_userinfo(userinfo)]
    return list(dict.fromkeys([*values, *map(unquote, values)]))


def _parse_userinfo(userinfo: str) -> list[str]:
    username, separator, password = userinfo.partition(":")
    is_token = _TOKEN_USERNAME.fullmatch(username) or (separator and not password)
    return [value for value in (username if is_token else "", password) if value]

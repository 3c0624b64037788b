"""Credentials in URLs are found and hidden, and other URLs stay unchanged."""

import pytest

from callup_contracts.url_credentials import find_url_credentials, has_url_credentials, hide_url_credentials

TOKEN = "ghp_0123456789abcdefghij"


@pytest.mark.parametrize(
    ("url", "expected_url", "expected_credentials"),
    [
        ("https://bob:hunter2@host/a.git", "https://(hidden)@host/a.git", ["hunter2"]),
        ("https://:hunter2@host:8443/a@b", "https://(hidden)@host:8443/a@b", ["hunter2"]),
        ("ssh://bob:p@ss@host/a", "ssh://(hidden)@host/a", ["p@ss"]),
        ("https://bob:p/s#s@host/a", "https://(hidden)@host/a", ["p/s#s"]),
        ("https://bob:p%40ss@host", "https://(hidden)@host", ["p%40ss", "p@ss"]),
        (f"https://{TOKEN}@host/a.git", "https://(hidden)@host/a.git", [TOKEN]),
        ("https://short:@host/a.git", "https://(hidden)@host/a.git", ["short"]),
        ("--db=postgres://bob:hunter2@[::1]/a", "--db=postgres://(hidden)@[::1]/a", ["hunter2"]),
    ],
)
def test_credentials_are_hidden(url, expected_url, expected_credentials):
    assert hide_url_credentials(url) == expected_url
    assert find_url_credentials(url) == expected_credentials
    assert has_url_credentials(url)
    assert not has_url_credentials(expected_url)


@pytest.mark.parametrize(
    "url",
    [
        "git@host:shop.git",
        "ssh://git@host:22/shop.git",
        "https://bob@host/shop.git",
        "https://host:8443/@scope/a",
        "https://[::1]:8443/a@b",
        "https://host?email=a:b@c",
        "/srv/a:b@c",
        "https://[",
    ],
)
def test_url_without_credentials_is_unchanged(url):
    assert hide_url_credentials(url) == url
    assert not has_url_credentials(url)

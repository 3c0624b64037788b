"""Locates the credentials in an MCP server's settings, and builds its forms that hold none."""

import re
from collections.abc import Iterator, Sequence
from urllib.parse import unquote

from callup_contracts.directory import McpServer
from callup_contracts.url_credentials import PLACEHOLDER, find_url_credentials, hide_url_credentials

_NAME = r"(?:token|key|secret|password|passwd|pwd|auth|authorization|credentials?|signature|sig)"
_QUERY_VALUE = re.compile(rf"({_NAME}=)([^&#]+)", re.I)
_ARGUMENT_VALUE = re.compile(rf"""({_NAME}["']?(?:=|:(?!//)) *)(.+)""", re.I | re.S)
_CREDENTIAL_OPTION = re.compile(rf"-[\w-]{{0,64}}{_NAME}", re.I)
_URL_PARTS = re.compile(r"(https?://)(?:[^/?#]*@)?([^/?#]*)(.*)", re.S)
_CONVENTIONAL_PATH = re.compile(r"(?:/(?:mcp|sse|api|v\d{1,2}))*/?")


def hide_credentials(server: McpServer) -> McpServer:
    """Hide all values of `headers` and `env`, and the recognizable credentials in `url` and `args`."""
    url = server.url and _QUERY_VALUE.sub(rf"\1{PLACEHOLDER}", hide_url_credentials(server.url))
    args = [
        PLACEHOLDER if is_value else _ARGUMENT_VALUE.sub(rf"\1{PLACEHOLDER}", hide_url_credentials(argument))
        for argument, is_value in _classify_arguments(server.args)
    ]
    return _replace_values(server, url=url, args=args)


def hide_possible_credentials(server: McpServer) -> McpServer:
    """Also hide all of `args`, and a `url`'s path and query: some services put an unnamed token there."""
    url = server.url
    if url and (parts := _URL_PARTS.fullmatch(hide_url_credentials(url))):
        scheme, host, path = parts.groups()
        userinfo = f"{PLACEHOLDER}@" if parts.start(2) > parts.end(1) else ""
        url = scheme + userinfo + host + (path if _CONVENTIONAL_PATH.fullmatch(path) else f"/{PLACEHOLDER}")
    return _replace_values(server, url=url, args=[PLACEHOLDER] * len(server.args))


def find_inline_credentials(server: McpServer) -> Iterator[str]:
    """Yield the values that `hide_credentials` removes from `url` and `args`."""
    for text in (server.url or "", *server.args):
        yield from find_url_credentials(text)
        for _, value in _QUERY_VALUE.findall(text):
            yield from (value, unquote(value))
    for argument, is_value in _classify_arguments(server.args):
        if is_value:
            yield argument
        elif match := _ARGUMENT_VALUE.search(argument):
            yield match[2]


def _classify_arguments(args: Sequence[str]) -> Iterator[tuple[str, bool]]:
    """Yield each argument, and whether it is the value of an option such as `--token`."""
    for previous, argument in zip(["", *args], args, strict=False):
        yield argument, bool(_CREDENTIAL_OPTION.fullmatch(previous)) and not argument.startswith("--")


def _replace_values(server: McpServer, *, url: str | None, args: list[str]) -> McpServer:
    return McpServer(
        name=server.name,
        url=url,
        headers=dict.fromkeys(server.headers, PLACEHOLDER),
        command=server.command,
        args=args,
        env=dict.fromkeys(server.env, PLACEHOLDER),
    )

"""Serves the web page, which `clients/web/build.py` builds into this package."""

import secrets
from pathlib import Path

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_BUILD_DIRECTORY = Path(__file__).parents[1] / "built_page"
_PAGE_PATH_PREFIXES = ("issues", "board", "inbox", "runs", "chats", "settings", "join", "sign-in")
"""The first path segments of the page's client-side routes."""

# The nonce is for the style sheet that the editor adds. Scripts can come only from this server's files.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' blob:; style-src 'self' 'nonce-{nonce}'; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_SECURITY_HEADERS = {"X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}
_ASSET_CACHE_HEADERS = {"Cache-Control": "public, max-age=31536000, immutable", "Vary": "Accept-Encoding"}


class _ImmutableStaticFiles(StaticFiles):
    """For files whose names contain a hash of their content.

    The build stores a gzipped copy beside each, so that an anonymous request costs no compression.
    """

    async def get_response(self, path: str, scope: Scope) -> Response:
        accepts_gzip = "gzip" in Headers(scope=scope).get("accept-encoding", "")
        response = await super().get_response(f"{path}.gz" if accepts_gzip else path, scope)
        response.headers.update(_SECURITY_HEADERS | _ASSET_CACHE_HEADERS)
        if accepts_gzip:
            response.headers["Content-Encoding"] = "gzip"
        return response


def build_page_routes() -> list[BaseRoute]:
    # Without `check_dir`, the OpenAPI document can be generated before the page has been built.
    assets = _ImmutableStaticFiles(directory=_BUILD_DIRECTORY / "assets", check_dir=False)
    paths = [
        "/",
        *(f"/{prefix}{suffix}" for prefix in _PAGE_PATH_PREFIXES for suffix in ("", "/{rest:path}")),
    ]
    return [Mount("/assets", assets), *(Route(path, _render_index) for path in paths)]


def _render_index(_request: Request) -> Response:
    nonce = secrets.token_urlsafe(16)
    html = (_BUILD_DIRECTORY / "index.html").read_text(encoding="utf-8").replace("CSP_NONCE", nonce)
    policy = _CONTENT_SECURITY_POLICY.format(nonce=nonce)
    return HTMLResponse(
        html, headers=_SECURITY_HEADERS | {"Content-Security-Policy": policy, "Cache-Control": "no-cache"}
    )

"""The headers and the compression of the built web page."""

import gzip
import re

import httpx2
import pytest

from callup_comments.api import static_files
from callup_comments.api.application import Application

SCRIPT = "console.log('hello');\n" * 100


@pytest.fixture
async def client(tmp_path, monkeypatch):
    (tmp_path / "assets").mkdir()
    (tmp_path / "assets" / "index-abc.js").write_text(SCRIPT)
    (tmp_path / "assets" / "index-abc.js.gz").write_bytes(gzip.compress(SCRIPT.encode()))
    (tmp_path / "index.html").write_text('<meta nonce="CSP_NONCE">')
    monkeypatch.setattr(static_files, "_BUILD_DIRECTORY", tmp_path)
    app = Application()
    app.router.routes += static_files.build_page_routes()
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://test") as client:
        yield client


async def test_each_page_response_has_a_new_nonce_that_matches_its_policy(client):
    responses = [await client.get(path) for path in ("/", "/issues/CAL-1")]

    nonces = [re.search(r'nonce="(.+)"', response.text)[1] for response in responses]
    assert nonces[0] != nonces[1]
    for nonce, response in zip(nonces, responses, strict=True):
        assert f"'nonce-{nonce}'" in response.headers["content-security-policy"]
        assert response.headers["cache-control"] == "no-cache"


@pytest.mark.parametrize(("accept_encoding", "expected_encoding"), [("gzip", "gzip"), ("identity", None)])
async def test_asset_is_immutable_and_compressed_on_request(client, accept_encoding, expected_encoding):
    response = await client.get("/assets/index-abc.js", headers={"Accept-Encoding": accept_encoding})

    assert (response.text, response.headers.get("content-encoding")) == (SCRIPT, expected_encoding)
    assert response.headers["cache-control"] == "public, max-age=31536000, immutable"
    assert response.headers["content-type"].startswith("text/javascript")
    assert response.headers["vary"] == "Accept-Encoding"
    assert response.headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize("name", ["missing.js", "..%2Findex.html"])
async def test_name_that_is_not_an_asset_gives_a_not_found_problem(client, name):
    response = await client.get(f"/assets/{name}")

    assert (response.status_code, response.json()["code"]) == (404, "not_found")

"""The direct handler gives the same responses as FastAPI's, inside the same middleware and dependencies."""

from typing import Annotated

import httpx2
import pytest
from fastapi import Depends, Header, Request, Response
from starlette.middleware.cors import CORSMiddleware

from callup_chassis.http.problems import build_not_allowed_error
from callup_comments.api.application import Application
from callup_comments.api.fastapi_internals import build_direct_handler
from callup_comments.api.routing import create_router
from callup_comments.app import create_app
from callup_contracts.api.common import RequestModel, ResponseModel


class EchoRequest(RequestModel):
    text: str


class EchoResponse(ResponseModel):
    text: str


class EchoResponseWithSecret(EchoResponse):
    secret: str = "hunter2"


async def get_user(request: Request) -> str:
    return request.headers.get("x-user", "nobody")


async def reject_blocked_request(request: Request) -> None:
    if "x-blocked" in request.headers:
        raise build_not_allowed_error("Blocked.")


User = Annotated[str, Depends(get_user)]
router = create_router("test")


@router.post("/direct/{name}", status_code=201, dependencies=[Depends(reject_blocked_request)])
async def echo_directly(user: User, name: str, body: EchoRequest, upper: bool = False) -> EchoResponse:
    return EchoResponseWithSecret(text=f"{user} {name} {body.text.upper() if upper else body.text}")


@router.post("/general/{name}", status_code=201, dependencies=[Depends(reject_blocked_request)])
async def echo_with_response(
    user: User, name: str, body: EchoRequest, _response: Response, upper: bool = False
) -> EchoResponse:
    return await echo_directly(user, name, body, upper)


@router.post("/numbers/{number}")
async def echo_number(number: int, body: EchoRequest, count: int) -> EchoResponse:
    return EchoResponse(text=body.text * (number + count))


@router.post("/header")
async def echo_header(body: EchoRequest, x_user: Annotated[str, Header()]) -> EchoResponse:
    return EchoResponse(text=x_user + body.text)


@pytest.fixture(scope="module")
async def client():
    app = Application()
    app.router.routes += router.routes
    app.add_middleware(CORSMiddleware, allow_origins=["*"])
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://test") as client:
        yield client


def test_only_simple_signatures_get_the_direct_handler():
    assert [route.name for route in router.routes if build_direct_handler(route)] == [
        "echo_directly",
        "echo_number",
    ]


def test_comment_routes_get_the_direct_handler():
    paths = ("/v1/issues/{issue}/comments", "/v1/issues/{issue}/comments/preview")
    routes = [route for route in create_app().routes if route.path in paths and "POST" in route.methods]

    assert [build_direct_handler(route) is not None for route in routes] == [True, True]


async def test_direct_handler_validates_typed_and_required_parameters(client):
    valid = await client.post("/v1/numbers/1?count=2", json={"text": "a"})
    invalid = await client.post("/v1/numbers/one", json={"text": "a"})

    assert valid.json() == {"text": "aaa"}
    assert [error.partition(":")[0] for error in invalid.json()["detail"].split("; ")] == ["number", "count"]


@pytest.mark.parametrize(
    ("path", "content", "headers", "expected_status"),
    [
        ("1", b'{"text": "a"}', {"X-User": "ann"}, 201),
        ("1?upper=true", b'{"text": "a"}', {"Content-Type": "text/plain"}, 201),
        ("1", b'{"text": "a"}', {"X-Blocked": "1"}, 403),
        ("1", b"{}", {"X-Blocked": "1"}, 403),
        ("1?upper=maybe", b'{"unknown": 1}', {}, 422),
        ("1", b"", {}, 422),
        ("1", b"null", {}, 422),
        ("1", b"[]", {}, 422),
        ("1", b'{"text": ', {}, 400),
    ],
)
async def test_direct_handler_matches_the_general_handler(client, path, content, headers, expected_status):
    headers = headers | {"Origin": "http://other.test"}

    direct = await client.post(f"/v1/direct/{path}", content=content, headers=headers)
    general = await client.post(f"/v1/general/{path}", content=content, headers=headers)

    assert (direct.status_code, direct.headers["access-control-allow-origin"]) == (expected_status, "*")
    assert (direct.status_code, direct.headers, direct.text) == (
        general.status_code,
        general.headers,
        general.text,
    )
    assert "hunter2" not in direct.text

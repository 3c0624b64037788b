"""The router and the route class of every `/v1` endpoint."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from callup_comments.api.fastapi_internals import RouteHandler, build_direct_handler, get_body_model
from callup_comments.api.request_body import read_json_request
from callup_contracts.api.common import Problem

NO_BEARER_TOKEN: dict[str, Any] = {"security": []}
"""The `openapi_extra` of an endpoint that needs no token."""


class JsonRoute(APIRoute):
    """Reads a JSON body within the limits of `read_json_request`, before any dependency runs."""

    def get_route_handler(self) -> RouteHandler:
        body_model = get_body_model(self)
        if body_model is None:
            return super().get_route_handler()
        handler = build_direct_handler(self) or super().get_route_handler()

        async def handle_json_request(request: Request) -> Response:
            return await handler(await read_json_request(request, body_model))

        return handle_json_request


def create_router(tag: str) -> APIRouter:
    problem: dict[str, Any] = {"model": Problem, "description": "A problem document that names the cause."}
    return APIRouter(
        prefix="/v1", tags=[tag], route_class=JsonRoute, responses={"4XX": problem, "5XX": problem}
    )

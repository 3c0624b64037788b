"""FastAPI dependencies. An endpoint declares who may call it with the type of its `context` parameter."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Query, Request

from callup_chassis.auth.tokens import build_no_token_error
from callup_chassis.http.problems import build_not_allowed_error
from callup_chassis.http.throttling import CALLER_ID_KEY, get_caller_id
from callup_chassis.observability.trace_context import start_request_trace
from callup_comments.api.request_body import JsonRequest
from callup_comments.api.session_cookies import get_origin_key, read_session_secrets
from callup_comments.auth import authentication
from callup_comments.auth.authentication import Authentication
from callup_comments.auth.run_masking import mask_run_secrets
from callup_comments.auth.sessions import CSRF_HEADER
from callup_comments.core.context import (
    AnonymousContext,
    AppDependencies,
    IdempotencyHeader,
    RequestContext,
    RequestMetadata,
)
from callup_comments.core.pagination import DEFAULT_PAGE_SIZE, Paginator, open_paginator
from callup_comments.core.principals import AuthScope, RunPrincipal
from callup_contracts.ids import generate_trace_id


def get_app_dependencies(request: Request) -> AppDependencies:
    dependencies: AppDependencies = request.app.state.dependencies
    return dependencies


def _create_authenticator(scope: AuthScope) -> Callable[[Request], Awaitable[RequestContext]]:
    # A service token is valid only for GET, which excludes the HEAD that a GET route also serves.
    non_get_scope = scope & ~AuthScope.SERVICE

    async def authenticate_request(request: Request) -> RequestContext:
        dependencies = get_app_dependencies(request)
        if (authorization := request.headers.get("authorization")) is None:
            principal, directory = await _verify_session_cookie(dependencies, request)
        else:
            principal, directory = await authentication.verify_bearer_token(dependencies, authorization)
        if isinstance(principal, RunPrincipal):
            trace_id = principal.run.trace_id
        else:
            trace_id = start_request_trace(request.scope)
        context = RequestContext(
            dependencies=dependencies,
            principal=principal,
            metadata=_build_metadata(request, trace_id),
            directory=directory,
        )
        request.scope[CALLER_ID_KEY] = context.actor.author.id
        context.require_scope(scope if request.method == "GET" else non_get_scope)
        # Dependencies run before the body is validated, so the endpoint receives only masked text.
        if isinstance(request, JsonRequest) and isinstance(request.parsed_body, dict):
            mask_run_secrets(context, request.parsed_body)
        return context

    return authenticate_request


async def _authenticate_runtime(request: Request) -> RequestContext:
    dependencies = get_app_dependencies(request)
    authorization = request.headers.get("authorization", "")
    principal, directory = await authentication.verify_runtime_token(dependencies, authorization)
    metadata = _build_metadata(request, generate_trace_id())
    return RequestContext(
        dependencies=dependencies, principal=principal, metadata=metadata, directory=directory
    )


async def _build_anonymous_context(request: Request) -> AnonymousContext:
    return AnonymousContext(
        dependencies=get_app_dependencies(request),
        metadata=_build_metadata(request, start_request_trace(request.scope)),
        client_address=get_client_address(request),
        user_agent=request.headers.get("user-agent", ""),
        has_csrf_header=CSRF_HEADER in request.headers,
        origin_key=get_origin_key(request),
        session_secrets=read_session_secrets(request),
    )


def get_client_address(request: Request) -> str:
    return request.client.host if request.client else ""


async def _verify_session_cookie(dependencies: AppDependencies, request: Request) -> Authentication:
    secrets = read_session_secrets(request)
    if not secrets:
        raise build_no_token_error()
    if request.method not in ("GET", "HEAD") and CSRF_HEADER not in request.headers:
        raise build_not_allowed_error(f"A request with a session cookie needs the header {CSRF_HEADER}.")
    return await authentication.verify_session(dependencies, secrets, get_origin_key(request))


def _build_metadata(request: Request, trace_id: str) -> RequestMetadata:
    key = request.headers.get("idempotency-key")
    if key is None:
        return RequestMetadata(trace_id=trace_id)
    target = f"{request.method} {request.url.path}"
    header = IdempotencyHeader(value=key, target=target, read_body=request.body)
    return RequestMetadata(trace_id=trace_id, idempotency_header=header)


async def _open_request_paginator(
    request: Request,
    cursor: Annotated[str | None, Query(max_length=200)] = None,
    limit: Annotated[int, Query(ge=1, le=500)] = DEFAULT_PAGE_SIZE,
) -> AsyncIterator[Paginator]:
    async with open_paginator(get_caller_id(request.scope), cursor=cursor, limit=limit) as paginator:
        yield paginator


MemberContext = Annotated[RequestContext, Depends(_create_authenticator(AuthScope.MEMBER))]
MemberOrRunContext = Annotated[
    RequestContext, Depends(_create_authenticator(AuthScope.MEMBER | AuthScope.RUN))
]
MemberOrServiceContext = Annotated[
    RequestContext, Depends(_create_authenticator(AuthScope.MEMBER | AuthScope.SERVICE))
]
MemberRunOrServiceContext = Annotated[
    RequestContext, Depends(_create_authenticator(AuthScope.MEMBER | AuthScope.RUN | AuthScope.SERVICE))
]
RuntimeContext = Annotated[RequestContext, Depends(_authenticate_runtime)]
UnauthenticatedContext = Annotated[AnonymousContext, Depends(_build_anonymous_context)]
PaginatorDependency = Annotated[Paginator, Depends(_open_request_paginator)]
"""Declare it after the context, whose authentication sets the caller id that list requests are limited by."""

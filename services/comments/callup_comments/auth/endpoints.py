"""The endpoints of sessions, passwords and members' tokens."""

from fastapi import Request, Response

from callup_comments.api.dependencies import (
    MemberContext,
    PaginatorDependency,
    UnauthenticatedContext,
    get_app_dependencies,
    get_client_address,
)
from callup_comments.api.routing import NO_BEARER_TOKEN, create_router
from callup_comments.api.session_cookies import delete_session_cookie, set_session_cookie
from callup_comments.auth import service
from callup_comments.auth.sessions import SESSION_LIFETIME, OpenedSession
from callup_contracts.api.common import Page
from callup_contracts.api.sessions import (
    JoinAndSignIn,
    PasswordState,
    PasswordUpdate,
    Session,
    SignIn,
    SignInByLink,
    SignInLink,
)
from callup_contracts.api.tokens import NewToken, Token, TokenCreate

sessions_router = create_router("sessions")
tokens_router = create_router("tokens")


@sessions_router.post("/sessions", status_code=201, openapi_extra=NO_BEARER_TOKEN)
async def sign_in(
    context: UnauthenticatedContext, request: Request, response: Response, credentials: SignIn
) -> Session:
    """Sets the session cookie. Like the other ways to sign in, it needs the header `X-Callup-CSRF`."""
    return _move_secret_to_cookie(
        request, response, await service.sign_in_with_password(context, credentials)
    )


@sessions_router.post("/sessions/link", status_code=201, openapi_extra=NO_BEARER_TOKEN)
async def sign_in_by_link(
    context: UnauthenticatedContext, request: Request, response: Response, link: SignInByLink
) -> Session:
    return _move_secret_to_cookie(request, response, await service.sign_in_with_link(context, link))


@sessions_router.post("/sessions/bind", status_code=201, openapi_extra=NO_BEARER_TOKEN)
async def bind_session(context: UnauthenticatedContext, request: Request, response: Response) -> Session:
    """Replaces a session that has no origin key with one bound to the key in `X-Callup-CSRF`."""
    return _move_secret_to_cookie(request, response, await service.bind_session(context))


@sessions_router.post("/sessions/join", status_code=201, openapi_extra=NO_BEARER_TOKEN)
async def join_and_sign_in(
    context: UnauthenticatedContext, request: Request, response: Response, join: JoinAndSignIn
) -> Session:
    """Joins with a single-use invitation code, and sets a password."""
    return _move_secret_to_cookie(request, response, await service.join_and_sign_in(context, join))


@sessions_router.get("/sessions")
async def list_sessions(context: MemberContext, paginator: PaginatorDependency) -> Page[Session]:
    """Lists the caller's sessions."""
    return await service.list_sessions(context, paginator)


@sessions_router.delete("/sessions/{session_id}", status_code=204, response_class=Response)
async def end_session(context: MemberContext, session_id: str, request: Request, response: Response) -> None:
    await service.revoke_session(context, session_id)
    if context.token and context.token.id == session_id.lower():
        delete_session_cookie(request, response, context.dependencies.settings)


@sessions_router.post("/sign-in-links", status_code=201)
async def create_sign_in_link(context: MemberContext) -> SignInLink:
    """Creates a single-use link that signs the caller in on another device. It expires after 15 minutes."""
    return await service.create_sign_in_link(context)


@sessions_router.get("/me/password")
async def get_password_state(context: MemberContext) -> PasswordState:
    return await service.get_password_state(context)


@sessions_router.put("/me/password", status_code=204, response_class=Response)
async def set_password(context: MemberContext, request: Request, update: PasswordUpdate) -> None:
    """Also revokes the member's other sessions."""
    await service.set_password(context, update, get_client_address(request))


@tokens_router.get("/tokens")
async def list_tokens(context: MemberContext, paginator: PaginatorDependency) -> Page[Token]:
    """Lists the caller's tokens and sessions."""
    return await service.list_tokens(context, paginator)


@tokens_router.post("/tokens", status_code=201)
async def create_token(context: MemberContext, create: TokenCreate) -> NewToken:
    return await service.create_token(context, create)


@tokens_router.delete("/tokens/{token_id}", status_code=204, response_class=Response)
async def revoke_token(context: MemberContext, token_id: str, keep_runtimes: bool = False) -> None:
    """Also removes the runtimes that the token registered, unless `keep_runtimes` is true."""
    await service.revoke_token(context, token_id, keep_runtimes=keep_runtimes)


def _move_secret_to_cookie(request: Request, response: Response, session: OpenedSession) -> Session:
    settings = get_app_dependencies(request).settings
    set_session_cookie(request, response, settings, session.secret, int(SESSION_LIFETIME.total_seconds()))
    return Session(
        id=session.id,
        name=session.name,
        created_at=session.created_at,
        expires_at=session.expires_at,
        current=session.current,
    )

"""The use cases of signing in and out, passwords, and members' tokens."""

from collections import defaultdict
from collections.abc import Awaitable, Callable

from callup_chassis.auth.tokens import is_token_valid, parse_workspace_id, require_not_paused
from callup_chassis.http.problems import (
    ProblemError,
    build_bad_token_error,
    build_not_allowed_error,
    build_not_found_error,
)
from callup_comments.auth import passwords, repository, sessions
from callup_comments.auth.login_throttle import throttle_login_attempt
from callup_comments.auth.passwords import PasswordMatch
from callup_comments.auth.sessions import CSRF_HEADER, OpenedSession, SessionMatch
from callup_comments.core.context import AnonymousContext, RequestContext
from callup_comments.core.idempotency import IdempotencyKey
from callup_comments.core.pagination import Paginator
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.directory.editor import DirectoryEditor, edit_directory
from callup_comments.directory.lookup import get_record, get_unexpired_tokens
from callup_comments.directory.removals import revoke_member_token
from callup_comments.members.invitations import accept_invitation, resolve_invitation_workspace_id
from callup_contracts.api import tokens as token_schemas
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
from callup_contracts.directory import Member, Token, normalize_name


async def sign_in_with_password(context: AnonymousContext, credentials: SignIn) -> OpenedSession:
    _require_csrf_header(context)
    match = await _verify_credentials(context, credentials)

    async def authenticate_member(uow: UnitOfWork) -> Member:
        directory = await context.dependencies.directories.get_latest(match.workspace_id)
        is_hash_current = await repository.load_password_hash(uow.db, match.member_id) == match.password_hash
        if not is_hash_current or directory is None or match.member_id not in directory.members:
            raise _build_wrong_credentials_error()
        member = directory.members[match.member_id]
        require_not_paused(directory, member.created_at)
        return member

    # The stored fingerprint is a fast hash, so it must not be computed from the password.
    key = await context.metadata.build_idempotency_key(match.password_hash, match.member_id.encode())
    return await _open_session(context, match.workspace_id, authenticate_member, key)


async def sign_in_with_link(context: AnonymousContext, link: SignInByLink) -> OpenedSession:
    _require_csrf_header(context)
    code, directories = link.code.strip(), context.dependencies.directories
    workspace_id = parse_workspace_id(code)
    if workspace_id is None or await directories.get_latest(workspace_id) is None:
        raise _build_bad_link_error()

    async def authenticate_member(uow: UnitOfWork) -> Member:
        match = await sessions.find_session(uow.db, directories, [code], "sign_in")
        if match is None:
            raise _build_bad_link_error()
        sessions.consume_session(uow, match.token)
        return match.member

    key = await context.metadata.build_idempotency_key(code)
    return await _open_session(context, workspace_id, authenticate_member, key)


async def bind_session(context: AnonymousContext) -> OpenedSession:
    if context.origin_key is None:
        raise build_not_allowed_error(f"Binding a session needs an origin key in the header {CSRF_HEADER}.")

    async def authenticate_member(uow: UnitOfWork) -> Member:
        match = await _require_unbound_session(context)
        sessions.consume_session(uow, match.token)
        return match.member

    workspace_id = (await _require_unbound_session(context)).directory.id
    return await _open_session(context, workspace_id, authenticate_member, None)


async def join_and_sign_in(context: AnonymousContext, join: JoinAndSignIn) -> OpenedSession:
    _require_csrf_header(context)
    code, directories = join.code.strip(), context.dependencies.directories
    workspace_id = await resolve_invitation_workspace_id(directories, code)
    async with throttle_login_attempt(context.dependencies.db, code, context.client_address):
        password_hash = await passwords.hash_password(join.password)

        async def create_member(uow: UnitOfWork) -> Member:
            editor = await DirectoryEditor.open(uow, directories, workspace_id, context.metadata.trace_id)
            member = accept_invitation(editor, code, join.name)
            repository.store_password_hash(uow, member.id, password_hash)
            return member

        key = await context.metadata.build_idempotency_key(code)
        return await _open_session(context, workspace_id, create_member, key)


async def list_sessions(context: RequestContext, paginator: Paginator) -> Page[Session]:
    def serialize_session(token: Token) -> Session:
        return Session(
            id=token.id,
            name=token.name,
            created_at=token.created_at,
            expires_at=token.expires_at,
            current=token == context.token,
        )

    tokens = await sessions.load_session_page(context.db, context.member, paginator)
    return paginator.paginate_records(tokens, serialize_session)


async def revoke_session(context: RequestContext, session_id: str) -> None:
    async def stage_revocation(uow: UnitOfWork) -> None:
        if not await sessions.revoke_member_session(uow, context.member.id, session_id.lower()):
            raise build_not_found_error("session", session_id)

    await context.write(None, stage_revocation)


async def create_sign_in_link(context: RequestContext) -> SignInLink:
    # A retry refreshes `context.member`, whose generation could then be newer than the caller's credential.
    member = context.member

    async def stage_link(uow: UnitOfWork) -> SignInLink:
        return sessions.create_link(uow, member, context.dependencies.settings)

    return await context.write(SignInLink, stage_link)


async def get_password_state(context: RequestContext) -> PasswordState:
    return PasswordState(set=await repository.load_password_hash(context.db, context.member.id) is not None)


async def set_password(context: RequestContext, update: PasswordUpdate, client_address: str) -> None:
    """Revoke the member's other sessions. `client_address` is for the limit on wrong passwords."""
    previous_hash = await repository.load_password_hash(context.db, context.member.id)
    if previous_hash:
        async with throttle_login_attempt(context.db, context.member.name, client_address):
            if not await passwords.verify_password(previous_hash, update.current or ""):
                raise _build_wrong_current_password_error()
    password_hash = await passwords.hash_password(update.password)

    async def stage_password(editor: DirectoryEditor) -> None:
        if await repository.load_password_hash(context.db, context.member.id) != previous_hash:
            raise _build_wrong_current_password_error()
        token = await sessions.reload_token(context.db, context.token) if context.token else None
        if token is None or not is_token_valid(editor.directory, token):
            raise build_bad_token_error("The token was revoked while the request was in progress.")
        repository.store_password_hash(editor.uow, context.member.id, password_hash)
        kept_session_id = token.id if token.purpose == "session" else None
        editor.save(sessions.invalidate_sessions(context.member, kept_session_id))

    await edit_directory(context, None, stage_password)


async def list_tokens(context: RequestContext, paginator: Paginator) -> Page[token_schemas.Token]:
    runtime_ids_by_token_id: dict[str | None, list[str]] = defaultdict(list)
    for runtime in context.directory.runtimes.values():
        runtime_ids_by_token_id[runtime.registration_token_id].append(runtime.id)

    def serialize_token(token: Token) -> token_schemas.Token:
        return token_schemas.Token(
            id=token.id,
            name=token.name,
            purpose=token.purpose,
            created_at=token.created_at,
            expires_at=token.expires_at,
            runtime_ids=runtime_ids_by_token_id[token.id],
        )

    session_tokens = await sessions.load_session_page(context.db, context.member, paginator)
    return paginator.paginate_records(
        [*_get_member_tokens(context).values(), *session_tokens], serialize_token
    )


async def create_token(context: RequestContext, create: token_schemas.TokenCreate) -> token_schemas.NewToken:
    async def stage_token(editor: DirectoryEditor) -> token_schemas.NewToken:
        token, secret = editor.issue_token("member", context.member.id, name=create.name)
        return token_schemas.NewToken(
            id=token.id,
            name=token.name,
            purpose=token.purpose,
            created_at=token.created_at,
            expires_at=token.expires_at,
            token=secret,
        )

    return await edit_directory(context, token_schemas.NewToken, stage_token)


async def revoke_token(context: RequestContext, token_id: str, *, keep_runtimes: bool) -> None:
    """`token_id` can also identify a session, because `list_tokens` includes sessions."""

    async def stage_revocation(editor: DirectoryEditor) -> None:
        if not await sessions.revoke_member_session(editor.uow, context.member.id, token_id.lower()):
            token = get_record(_get_member_tokens(context), "token", token_id)
            await revoke_member_token(editor, token, keep_runtimes=keep_runtimes)

    await edit_directory(context, None, stage_revocation)


def _get_member_tokens(context: RequestContext) -> dict[str, Token]:
    tokens, member_id = get_unexpired_tokens(context.directory, "member"), context.member.id
    return {token_id: token for token_id, token in tokens.items() if token.holder_id == member_id}


def _require_csrf_header(context: AnonymousContext) -> None:
    """Prevents login CSRF, in which another site signs its visitors in as a member that it chooses."""
    if not context.has_csrf_header:
        raise build_not_allowed_error(f"Signing in needs the header {CSRF_HEADER}.")


async def _require_unbound_session(context: AnonymousContext) -> SessionMatch:
    dependencies = context.dependencies
    match = await sessions.find_session(dependencies.db, dependencies.directories, context.session_secrets)
    if match is None:
        raise build_bad_token_error("The request has no session cookie that is valid without an origin key.")
    return match


async def _verify_credentials(context: AnonymousContext, credentials: SignIn) -> PasswordMatch:
    db, directory_cache = context.dependencies.db, context.dependencies.directories
    async with throttle_login_attempt(db, credentials.name, context.client_address):
        matches = await passwords.find_password_matches(db, credentials.name, credentials.password)
        if not matches:
            raise _build_wrong_credentials_error()
        if len(matches) == 1 and not credentials.workspace:
            return matches[0]
        directories = await directory_cache.get_latest_many(match.workspace_id for match in matches)
        names = {workspace_id: directory.workspace.name for workspace_id, directory in directories.items()}
        requested_workspace = normalize_name(credentials.workspace or "")
        selected_matches = [
            match
            for match in matches
            if requested_workspace in (match.workspace_id, normalize_name(names[match.workspace_id]))
        ]
        if len(selected_matches) == 1:
            return selected_matches[0]
        choices = ", ".join(f"{name} ({workspace_id})" for workspace_id, name in names.items())
        raise ProblemError(
            409, "which_workspace", f"Give the name or id of one of your workspaces: {choices}."
        )


async def _open_session(
    context: AnonymousContext,
    workspace_id: str,
    authenticate_member: Callable[[UnitOfWork], Awaitable[Member]],
    key: IdempotencyKey | None,
) -> OpenedSession:
    dependencies, origin_key = context.dependencies, context.origin_key
    # The browser's previous session is deleted, because servers on other ports may have its cookie.
    secrets = context.session_secrets if origin_key else []
    credentials = [*secrets, *(sessions.build_credential(secret, origin_key) for secret in secrets)]
    previous = await sessions.find_session(
        dependencies.db, dependencies.directories, credentials, allow_paused=True
    )

    async def stage_session(uow: UnitOfWork) -> OpenedSession:
        member = await authenticate_member(uow)
        if previous:
            sessions.delete_session(uow, previous.token)
        return sessions.create_session(uow, member, context.user_agent, origin_key)

    return await dependencies.write_batcher.write(
        workspace_id, stage_session, key=key, response_type=OpenedSession
    )


def _build_wrong_credentials_error() -> ProblemError:
    return ProblemError(403, "wrong_password", "The name or the password is wrong.")


def _build_wrong_current_password_error() -> ProblemError:
    return ProblemError(403, "wrong_password", "The current password is wrong.")


def _build_bad_link_error() -> ProblemError:
    return ProblemError(403, "bad_link", "This sign-in link is wrong, has expired, or has been used.")

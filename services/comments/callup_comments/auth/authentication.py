"""Turns a credential into a principal, and counts the request against that credential's rate limit."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from callup_chassis.auth.signing import RUN_TOKEN_PREFIX
from callup_chassis.auth.tokens import authenticate_token, parse_bearer_token, require_not_paused
from callup_chassis.http.problems import build_bad_token_error, build_not_allowed_error
from callup_comments.auth.sessions import CSRF_HEADER, build_credential, find_session
from callup_comments.auth.token_retention import retain_token
from callup_comments.core.context import (
    RUNTIME_TOKEN_DENIED,
    RUNTIME_TOKEN_REQUIRED,
    AppDependencies,
    RequestContext,
    RequestMetadata,
)
from callup_comments.core.principals import (
    MemberPrincipal,
    Principal,
    RunPrincipal,
    RuntimePrincipal,
    ServicePrincipal,
    build_member_actor,
    build_run_actor,
    build_service_actor,
)
from callup_contracts import limits
from callup_contracts.directory import Directory
from callup_contracts.runs import RunPermissions
from callup_contracts.states import EXECUTING_STATES


class Authentication(NamedTuple):
    principal: Principal
    directory: Directory
    """Loaded after the request arrived, so it includes every acknowledged revocation."""


async def authenticate_bearer(
    dependencies: AppDependencies, authorization: str, metadata: RequestMetadata
) -> RequestContext:
    """Build a context without an HTTP request. The caller must then call `require_scope` on it."""
    principal, directory = await verify_bearer_token(dependencies, authorization)
    if isinstance(principal, RunPrincipal):
        metadata = replace(metadata, trace_id=principal.run.trace_id)
    return RequestContext(
        dependencies=dependencies, principal=principal, metadata=metadata, directory=directory
    )


async def verify_bearer_token(dependencies: AppDependencies, authorization: str) -> Authentication:
    """Accept a member's, a run's or a service token. `authorization` is the value of that header."""
    secret = parse_bearer_token(authorization)
    if secret.startswith(RUN_TOKEN_PREFIX):
        return await _verify_run_token(dependencies, secret)
    directory, token = await authenticate_token(dependencies.directories, secret)
    if token.purpose == "runtime":
        raise build_not_allowed_error(RUNTIME_TOKEN_DENIED)
    if token.purpose == "service":
        dependencies.rate_limiter.count_request(token.id, limits.REQUESTS_PER_SECOND)
        service = ServicePrincipal(credential=secret, token=token, actor=build_service_actor(token))
        return Authentication(service, directory)
    member = directory.members.get(token.holder_id)
    if member is None or token.purpose != "member":
        raise build_bad_token_error()
    dependencies.rate_limiter.count_request(token.id, limits.REQUESTS_PER_SECOND)
    if token.expires_if_unused:
        token = await retain_token(dependencies, token)
    principal = MemberPrincipal(credential=secret, token=token, actor=build_member_actor(member))
    return Authentication(principal, directory)


async def verify_runtime_token(dependencies: AppDependencies, authorization: str) -> Authentication:
    secret = parse_bearer_token(authorization)
    if not secret.startswith(RUN_TOKEN_PREFIX):
        directory, token = await authenticate_token(dependencies.directories, secret)
        dependencies.rate_limiter.count_request(token.id, limits.REQUESTS_PER_SECOND)
        if token.purpose == "runtime" and (runtime := directory.runtimes.get(token.holder_id)):
            return Authentication(RuntimePrincipal(credential=secret, runtime=runtime), directory)
    raise build_not_allowed_error(RUNTIME_TOKEN_REQUIRED)


async def verify_session(
    dependencies: AppDependencies, secrets: Iterable[str], origin_key: str | None
) -> Authentication:
    """Accept the newest valid session among the cookie values in `secrets`."""
    credentials = (build_credential(secret, origin_key) for secret in secrets)
    match = await find_session(dependencies.db, dependencies.directories, credentials)
    if match is None:
        raise build_bad_token_error(
            f"The session has expired or been revoked, or needs another {CSRF_HEADER} value."
        )
    dependencies.rate_limiter.count_request(match.token.id, limits.REQUESTS_PER_SECOND)
    actor = build_member_actor(match.member)
    principal = MemberPrincipal(credential=match.credential, token=match.token, actor=actor)
    return Authentication(principal, match.directory)


async def _verify_run_token(dependencies: AppDependencies, secret: str) -> Authentication:
    """The scheduler is asked for the run's state, because this service's projection of it can lag."""
    run = directory = None
    if run_id := dependencies.signer.verify_run_token(secret):
        dependencies.rate_limiter.count_request(run_id, limits.RUN_REQUESTS_PER_SECOND)
        run = await dependencies.scheduler.fetch_run_rights(run_id)
    if run and run.state in EXECUTING_STATES:
        directory = await dependencies.directories.get_latest(run.workspace_id)
    if run is None or directory is None or not _is_run_authorized(directory, run):
        raise build_bad_token_error("The token is wrong, or its run has ended.")
    if runtime := directory.runtimes.get(run.runtime_id):
        require_not_paused(directory, runtime.created_at)
    principal = RunPrincipal(credential=secret, run=run, actor=build_run_actor(directory, run))
    return Authentication(principal, directory)


def _is_run_authorized(directory: Directory, run: RunPermissions) -> bool:
    """The scheduler cancels a run for these changes only after the API has acknowledged them."""
    agent = directory.agents[run.agent_id]
    has_current_actor = any(actor_id in directory.members for actor_id in run.actor_ids)
    return has_current_actor and not agent.archived and agent.runtime_id == run.runtime_id

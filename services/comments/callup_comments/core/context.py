"""The first argument of a use case: the application's dependencies, a principal, and request metadata."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from pydantic import BaseModel

from callup_chassis.auth.keyring import Keyring
from callup_chassis.auth.signing import TokenSigner
from callup_chassis.directory_cache import DirectoryCache
from callup_chassis.http.problems import ProblemError, build_not_allowed_error
from callup_chassis.settings import Settings
from callup_comments.core.database import Database
from callup_comments.core.idempotency import IdempotencyKey, derive_idempotency_key, validate_header_value
from callup_comments.core.peers import RouterClient, SchedulerClient
from callup_comments.core.principals import (
    AuthScope,
    MemberPrincipal,
    Principal,
    RunPrincipal,
    RuntimePrincipal,
    ServicePrincipal,
)
from callup_comments.core.rate_limiter import RateLimiter
from callup_comments.core.write_batcher import GroupCommit, Work, WriteBatcher
from callup_contracts.directory import Agent, Directory, Member, Runtime, Token
from callup_contracts.messaging.triggers import ActorContext
from callup_contracts.policy import can_run_agent, can_see_agent, get_refusal_reason
from callup_contracts.runs import RunPermissions
from callup_contracts.states import REASON_DESCRIPTIONS

RUNTIME_TOKEN_DENIED = "A runtime's token only connects that runtime. Use a member's token."
RUNTIME_TOKEN_REQUIRED = "Only a runtime's token may call this."


@dataclass(frozen=True, kw_only=True)
class AppDependencies:
    """The objects that all requests, consumers and jobs of a replica share."""

    settings: Settings
    db: Database
    directories: DirectoryCache
    write_batcher: WriteBatcher
    router: RouterClient
    scheduler: SchedulerClient
    signer: TokenSigner
    keyring: Keyring
    rate_limiter: RateLimiter = field(default_factory=RateLimiter)


@dataclass(frozen=True, slots=True, kw_only=True)
class IdempotencyHeader:
    value: str
    target: str
    """The request's method and path."""
    read_body: Callable[[], Awaitable[bytes]]


@dataclass(frozen=True, slots=True, kw_only=True)
class RequestMetadata:
    trace_id: str
    idempotency_header: IdempotencyHeader | None = None

    async def build_idempotency_key(
        self, credential: str, body: bytes | None = None
    ) -> IdempotencyKey | None:
        """Return None if the request has no key. `body` replaces the request's body in the fingerprint."""
        header = self.idempotency_header
        if header is None:
            return None
        validate_header_value(header.value)
        return derive_idempotency_key(
            credential, header.value, header.target, body or await header.read_body()
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class AnonymousContext:
    """The context of a use case that has no principal yet: it checks a password or a one-time code."""

    dependencies: AppDependencies
    metadata: RequestMetadata
    client_address: str
    user_agent: str
    has_csrf_header: bool
    origin_key: str | None = field(repr=False)
    session_secrets: list[str] = field(repr=False)
    """The values of the request's session cookies."""


@dataclass(slots=True, kw_only=True)
class RequestContext:
    dependencies: AppDependencies
    principal: Principal
    metadata: RequestMetadata
    directory: Directory
    """Includes every change that was acknowledged before the request. A write conflict refreshes it."""

    @property
    def db(self) -> Database:
        return self.dependencies.db

    @property
    def trace_id(self) -> str:
        return self.metadata.trace_id

    @property
    def actor(self) -> ActorContext:
        """The author and the actor ids of what the principal does. Raises a 403 error for a runtime."""
        if isinstance(self.principal, RuntimePrincipal):
            raise build_not_allowed_error(RUNTIME_TOKEN_DENIED)
        return self.principal.actor

    @property
    def member(self) -> Member:
        """Raises a 403 error unless the principal is a current member."""
        member = self.directory.members.get(self.actor.author.id)
        if member is None:
            raise build_not_allowed_error("Only a member may do this.")
        return member

    @property
    def runtime(self) -> Runtime:
        """Raises a 403 error unless the principal is a runtime."""
        if not isinstance(self.principal, RuntimePrincipal):
            raise build_not_allowed_error(RUNTIME_TOKEN_REQUIRED)
        return self.principal.runtime

    @property
    def run(self) -> RunPermissions | None:
        return self.principal.run if isinstance(self.principal, RunPrincipal) else None

    @property
    def token(self) -> Token | None:
        """The token or session of a member, or a service token."""
        return (
            self.principal.token if isinstance(self.principal, MemberPrincipal | ServicePrincipal) else None
        )

    def require_scope(self, scope: AuthScope) -> None:
        match self.principal:
            case MemberPrincipal() if AuthScope.MEMBER not in scope:
                raise build_not_allowed_error("A member's token may not call this.")
            case RunPrincipal() if AuthScope.RUN not in scope:
                raise build_not_allowed_error(
                    "A run's token may read issues, comments and projects, comment, create and assign "
                    "issues, and set their status. It may do nothing else."
                )
            case ServicePrincipal() if AuthScope.SERVICE not in scope:
                raise build_not_allowed_error(
                    "A service token may read issues, comments, runs, members, projects and statuses. "
                    "It may do nothing else."
                )
            case RuntimePrincipal() if AuthScope.RUNTIME not in scope:
                raise build_not_allowed_error(RUNTIME_TOKEN_DENIED)

    def require_admin(self, action: str) -> None:
        """`action` completes the message "Only an admin may ..."."""
        if not self.member.is_admin:
            raise build_not_allowed_error(f"Only an admin may {action}.")

    def can_manage(self, owner_id: str) -> bool:
        return self.member.is_admin or self.member.id == owner_id

    def can_see_agent(self, agent: Agent) -> bool:
        return can_see_agent(self.directory, agent, self.actor.actor_ids)

    def can_run_agent(self, agent_id: str) -> bool:
        return can_run_agent(self.directory, self.directory.agents[agent_id], self.actor.actor_ids)

    def require_can_run_agent(self, agent_id: str, additional_actor_ids: Iterable[str] = ()) -> None:
        if reason := get_refusal_reason(
            self.directory, agent_id, {*self.actor.actor_ids, *additional_actor_ids}
        ):
            status = 403 if reason == "not_allowed" else 409
            raise ProblemError(status, reason, f"It cannot start: {REASON_DESCRIPTIONS[reason]}.")

    async def build_idempotency_key(self, body: bytes | None = None) -> IdempotencyKey | None:
        return await self.metadata.build_idempotency_key(self.principal.credential, body)

    async def write[Response: BaseModel | None](
        self,
        response_type: type[Response] | None,
        work: Work[Response],
        *,
        key: IdempotencyKey | None = None,
        group: GroupCommit | None = None,
    ) -> Response:
        """Commit `work`, or replay the stored response for `key`, which defaults to the request's key."""
        return await self.dependencies.write_batcher.write(
            self.directory.id,
            work,
            key=key or await self.build_idempotency_key(),
            response_type=response_type,
            group=group,
            before_retry=self.refresh_directory,
        )

    async def refresh_directory(self) -> None:
        self.directory = await self.dependencies.directories.get_latest(self.directory.id) or self.directory

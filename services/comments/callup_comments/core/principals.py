"""The kinds of authenticated caller, and the scopes that admit them."""

from dataclasses import dataclass, field
from enum import Flag, auto

from callup_contracts.directory import Author, Directory, Member, Runtime, Token
from callup_contracts.messaging.triggers import ActorContext
from callup_contracts.runs import RunPermissions


class AuthScope(Flag):
    """The kinds of principal that may call an endpoint or an MCP tool."""

    MEMBER = auto()
    RUN = auto()
    SERVICE = auto()
    RUNTIME = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class MemberPrincipal:
    """A member, authenticated by a token or a session."""

    credential: str = field(repr=False)
    token: Token
    actor: ActorContext


@dataclass(frozen=True, slots=True, kw_only=True)
class RunPrincipal:
    """An executing run. It acts as its agent, with the permissions of the run's actors."""

    credential: str = field(repr=False)
    run: RunPermissions
    actor: ActorContext


@dataclass(frozen=True, slots=True, kw_only=True)
class ServicePrincipal:
    """A read-only service token. It has no actor ids, so it sees no chat and passes no Access check."""

    credential: str = field(repr=False)
    token: Token
    actor: ActorContext


@dataclass(frozen=True, slots=True, kw_only=True)
class RuntimePrincipal:
    credential: str = field(repr=False)
    runtime: Runtime


type Principal = MemberPrincipal | RunPrincipal | ServicePrincipal | RuntimePrincipal


def build_member_actor(member: Member) -> ActorContext:
    return ActorContext(author=Author(type="member", id=member.id, name=member.name), actor_ids=[member.id])


def build_run_actor(directory: Directory, run: RunPermissions) -> ActorContext:
    return ActorContext(
        author=Author(type="agent", id=run.agent_id, name=directory.get_name(run.agent_id)),
        actor_ids=run.actor_ids,
        hop=run.hop + 1,
        run_id=run.id,
        run_issue_id=run.issue_id,
        squad_id=run.squad_id,
    )


def build_service_actor(token: Token) -> ActorContext:
    return ActorContext(author=Author(type="member", id=token.id, name=token.name), actor_ids=[])

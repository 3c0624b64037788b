"""The use cases of squads."""

from callup_chassis.http.problems import build_invalid_error, build_not_allowed_error
from callup_comments.core.context import RequestContext
from callup_comments.core.jobs import enqueue_job
from callup_comments.core.pagination import Paginator
from callup_comments.core.validation import get_update_fields
from callup_comments.directory.editor import DirectoryEditor, edit_directory
from callup_comments.directory.lookup import get_record
from callup_comments.squads.tasks import ReassignSquadIssues, reassign_squad_issues
from callup_contracts.api import squads as schemas
from callup_contracts.api.common import Page
from callup_contracts.api.refs import NamedRef
from callup_contracts.directory import Ref, Squad


def list_squads(context: RequestContext, paginator: Paginator, *, archived: bool) -> Page[schemas.Squad]:
    squads = (squad for squad in context.directory.squads.values() if squad.archived == archived)
    return paginator.paginate_records(squads, lambda squad: _serialize_squad(context, squad))


def get_squad(context: RequestContext, squad_id: str) -> schemas.Squad:
    return _serialize_squad(context, get_record(context.directory.squads, "squad", squad_id))


async def create_squad(context: RequestContext, create: schemas.SquadCreate) -> schemas.Squad:
    async def stage_squad(editor: DirectoryEditor) -> schemas.Squad:
        empty_squad = Squad(**editor.build_record_fields(), name="", leader_id="", owner_id=context.member.id)
        return _save_squad(context, editor, empty_squad, create)

    return await edit_directory(context, schemas.Squad, stage_squad)


async def update_squad(context: RequestContext, squad_id: str, update: schemas.SquadUpdate) -> schemas.Squad:
    """After an archiving, return only once the squad's issues have been reassigned."""
    job = ReassignSquadIssues(
        workspace_id=context.directory.id,
        squad_id=squad_id.lower(),
        writer=context.actor,
        trace_id=context.trace_id,
    )

    async def stage_update(editor: DirectoryEditor) -> schemas.Squad:
        squad = get_record(context.directory.squads, "squad", squad_id)
        if not context.can_manage(squad.owner_id):
            raise build_not_allowed_error("Only its creator or an admin may change a squad.")
        if update.archived:
            enqueue_job(editor.uow, job)
        return _save_squad(context, editor, squad, update)

    response = await edit_directory(context, schemas.Squad, stage_update)
    if update.archived:
        while await reassign_squad_issues(context.dependencies, job):
            pass
    return response


def _save_squad(
    context: RequestContext,
    editor: DirectoryEditor,
    squad: Squad,
    settings: schemas.SquadCreate | schemas.SquadUpdate,
) -> schemas.Squad:
    changes = get_update_fields(settings)
    if "members" in changes:
        changes["members"] = list(
            dict.fromkeys(Ref(type=ref.type, id=ref.id) for ref in settings.members or ())
        )
    updated = squad.model_copy(update=changes)
    if not updated.archived:
        editor.require_available_name(updated.name, squad.id)
    if updated.leader_id != squad.leader_id:
        _validate_squad_member(context, Ref(type="agent", id=updated.leader_id))
    for ref in set(updated.members).difference(squad.members):
        _validate_squad_member(context, ref)
    return _serialize_squad(context, editor.save(updated))


def _validate_squad_member(context: RequestContext, ref: Ref) -> None:
    if ref.type == "squad":
        raise build_invalid_error("A squad's members are agents and people, not squads.")
    agent = context.directory.agents.get(ref.id) if ref.type == "agent" else None
    is_member = ref.type == "member" and ref.id in context.directory.members
    if not (is_member or (agent and context.can_see_agent(agent))):
        raise build_invalid_error(f"There is no {ref.type} {ref.id!r}.")
    if agent and agent.archived:
        raise build_invalid_error(f"{agent.name} is archived.")


def _serialize_squad(context: RequestContext, squad: Squad) -> schemas.Squad:
    directory, members = context.directory, []
    for ref in squad.members:
        agent = directory.agents.get(ref.id)
        if agent or ref.id in directory.members:
            name = "" if agent and not context.can_see_agent(agent) else directory.get_name(ref.id)
            members.append(NamedRef(type=ref.type, id=ref.id, name=name))
    return schemas.Squad(
        id=squad.id,
        name=squad.name,
        owner_id=squad.owner_id,
        leader_id=squad.leader_id,
        members=members,
        instructions=squad.instructions,
        archived=squad.archived,
        can_run=context.can_run_agent(squad.leader_id),
        can_manage=context.can_manage(squad.owner_id),
        created_at=squad.created_at,
    )

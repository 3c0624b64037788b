"""The use cases of runtimes."""

from callup_chassis.auth.tokens import is_token_valid
from callup_chassis.http.problems import build_bad_token_error, build_not_allowed_error, build_not_found_error
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator
from callup_comments.core.validation import get_update_fields
from callup_comments.directory.editor import DirectoryEditor, edit_directory
from callup_comments.directory.removals import remove_runtime, unbind_other_members_agents
from callup_comments.runtimes import repository
from callup_comments.runtimes.models import StoredPresence
from callup_contracts.api import runtimes as schemas
from callup_contracts.api.common import Page
from callup_contracts.directory import Runtime
from callup_contracts.frames import CONNECT_PATH
from callup_contracts.policy import can_see_runtime


async def list_runtimes(context: RequestContext, paginator: Paginator) -> Page[schemas.Runtime]:
    runtimes = (
        runtime for runtime in context.directory.runtimes.values() if _is_runtime_visible(context, runtime)
    )
    page = paginator.paginate_records(runtimes, lambda runtime: runtime)
    return Page(items=await _serialize_runtimes(context, page.items), next=page.next)


async def get_runtime(context: RequestContext, runtime_id: str) -> schemas.Runtime:
    [response] = await _serialize_runtimes(context, [_get_visible_runtime(context, runtime_id)])
    return response


async def get_calling_runtime(context: RequestContext) -> schemas.Runtime:
    [response] = await _serialize_runtimes(context, [context.runtime])
    return response


async def create_runtime(context: RequestContext, create: schemas.RuntimeCreate) -> schemas.NewRuntime:
    async def stage_runtime(editor: DirectoryEditor) -> schemas.NewRuntime:
        runtime = editor.save(
            Runtime(
                **editor.build_record_fields(),
                name=create.name,
                shared=create.shared,
                registration_token_id=_get_registration_token_id(context),
                owner_id=context.member.id,
            )
        )
        return schemas.NewRuntime(
            id=runtime.id,
            name=runtime.name,
            owner_id=runtime.owner_id,
            shared=runtime.shared,
            online=False,
            capacity=None,
            tools=None,
            connect_url=_build_connect_url(context),
            created_at=runtime.created_at,
            token=editor.issue_token("runtime", runtime.id, owner_id=runtime.owner_id).secret,
        )

    return await edit_directory(context, schemas.NewRuntime, stage_runtime)


async def update_runtime(
    context: RequestContext, runtime_id: str, update: schemas.RuntimeUpdate
) -> schemas.Runtime:
    async def stage_update(editor: DirectoryEditor) -> schemas.Runtime:
        runtime = _get_visible_runtime(context, runtime_id)
        if runtime.owner_id != context.member.id:
            raise build_not_allowed_error("Only its owner may change or share a runtime.")
        if runtime.shared and update.shared is False:
            unbind_other_members_agents(editor, runtime)
        [response] = await _serialize_runtimes(context, [editor.save(runtime, **get_update_fields(update))])
        return response

    return await edit_directory(context, schemas.Runtime, stage_update)


async def renew_registration(context: RequestContext, runtime_id: str) -> None:
    async def stage_registration(editor: DirectoryEditor) -> None:
        runtime, token_id = _get_visible_runtime(context, runtime_id), _get_registration_token_id(context)
        if runtime.owner_id != context.member.id:
            raise build_not_allowed_error("Only its owner may register a runtime.")
        if token_id and token_id != runtime.registration_token_id:
            editor.save(runtime, registration_token_id=token_id)

    await edit_directory(context, None, stage_registration)


async def delete_runtime(context: RequestContext, runtime_id: str) -> None:
    async def stage_removal(editor: DirectoryEditor) -> None:
        runtime = _get_visible_runtime(context, runtime_id)
        if not context.can_manage(runtime.owner_id):
            raise build_not_allowed_error("Only its owner or an admin may remove a runtime.")
        await remove_runtime(editor, runtime)

    await edit_directory(context, None, stage_removal)


def _get_registration_token_id(context: RequestContext) -> str | None:
    """Return None for a session. Call it in an edit, so that no runtime outlives a concurrent revocation."""
    token = context.token
    if token is None or token.purpose != "member":
        return None
    if not is_token_valid(context.directory, token):
        raise build_bad_token_error()
    return token.id


def _is_runtime_visible(context: RequestContext, runtime: Runtime) -> bool:
    return can_see_runtime(context.directory, runtime, context.member.id)


def _get_visible_runtime(context: RequestContext, runtime_id: str) -> Runtime:
    runtime = context.directory.runtimes.get(runtime_id.lower())
    if runtime is None or not _is_runtime_visible(context, runtime):
        raise build_not_found_error("runtime", runtime_id)
    return runtime


async def _serialize_runtimes(context: RequestContext, runtimes: list[Runtime]) -> list[schemas.Runtime]:
    presence_by_id = await repository.load_presence(context.db, (runtime.id for runtime in runtimes))
    return [_serialize_runtime(context, runtime, presence_by_id.get(runtime.id)) for runtime in runtimes]


def _serialize_runtime(
    context: RequestContext, runtime: Runtime, presence: StoredPresence | None
) -> schemas.Runtime:
    return schemas.Runtime(
        id=runtime.id,
        name=runtime.name,
        owner_id=runtime.owner_id,
        shared=runtime.shared,
        online=presence.online if presence else False,
        capacity=presence.capacity if presence else None,
        tools=runtime.tools,
        connect_url=_build_connect_url(context),
        created_at=runtime.created_at,
    )


def _build_connect_url(context: RequestContext) -> str:
    return context.dependencies.settings.gateway_url.rstrip("/") + CONNECT_PATH

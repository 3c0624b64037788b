"""The use cases of statuses."""

from callup_chassis.http.problems import ProblemError
from callup_comments.core.context import RequestContext
from callup_comments.directory.editor import DirectoryEditor, edit_directory
from callup_comments.directory.lookup import get_record
from callup_comments.issues.repository import is_status_in_use
from callup_comments.statuses.resolution import CATEGORIES, normalize_status_name
from callup_contracts.api import statuses as schemas
from callup_contracts.api.common import Page
from callup_contracts.directory import Status


def list_statuses(context: RequestContext) -> Page[schemas.Status]:
    statuses = [schemas.Status(id=category, name=category, category=category) for category in CATEGORIES]
    custom_statuses = sorted(context.directory.statuses.values(), key=lambda status: status.created_at)
    statuses += [schemas.Status.model_validate(status) for status in custom_statuses]
    return Page(items=sorted(statuses, key=lambda status: CATEGORIES.index(status.category)))


async def create_status(context: RequestContext, create: schemas.StatusCreate) -> schemas.Status:
    async def stage_status(editor: DirectoryEditor) -> schemas.Status:
        status = Status(**editor.build_record_fields(), name=create.name, category=create.category)
        return _save_status(context, editor, status)

    return await edit_directory(context, schemas.Status, stage_status)


async def rename_status(
    context: RequestContext, status_id: str, update: schemas.StatusUpdate
) -> schemas.Status:
    async def stage_update(editor: DirectoryEditor) -> schemas.Status:
        status = get_record(context.directory.statuses, "custom status", status_id)
        return _save_status(context, editor, status.model_copy(update={"name": update.name}))

    return await edit_directory(context, schemas.Status, stage_update)


async def delete_status(context: RequestContext, status_id: str) -> None:
    async def stage_removal(editor: DirectoryEditor) -> None:
        status = get_record(context.directory.statuses, "custom status", status_id)
        context.require_admin("change the statuses")
        await editor.uow.forbid_new_references(status)
        if await is_status_in_use(context.db, context.directory.id, status.id):
            raise ProblemError(
                409, "in_use", f"Some issues have the status {status.name!r}. Move them first."
            )
        editor.remove(status)

    await edit_directory(context, None, stage_removal)


def _save_status(context: RequestContext, editor: DirectoryEditor, status: Status) -> schemas.Status:
    context.require_admin("change the statuses")
    other_names = [other.name for other in editor.directory.statuses.values() if other.id != status.id]
    if normalize_status_name(status.name) in map(normalize_status_name, [*CATEGORIES, *other_names]):
        raise ProblemError(409, "name_taken", f"There is already a status {status.name!r}.")
    return schemas.Status.model_validate(editor.save(status))

"""The use cases of a workspace's settings."""

from callup_comments.core.context import RequestContext
from callup_comments.core.validation import get_update_fields
from callup_comments.directory.editor import DirectoryEditor, edit_directory
from callup_contracts.api.workspaces import Workspace, WorkspaceUpdate


def get_workspace(context: RequestContext) -> Workspace:
    return Workspace.model_validate(context.directory.workspace)


async def update_workspace(context: RequestContext, update: WorkspaceUpdate) -> Workspace:
    async def stage_update(editor: DirectoryEditor) -> Workspace:
        context.require_admin("change the workspace")
        changes = get_update_fields(update, "max_hops")
        return Workspace.model_validate(editor.save(editor.directory.workspace, **changes))

    return await edit_directory(context, Workspace, stage_update)

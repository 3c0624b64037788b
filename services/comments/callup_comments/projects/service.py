"""The use cases of projects."""

from callup_chassis.http.problems import ProblemError, build_invalid_error
from callup_comments.core.context import RequestContext
from callup_comments.core.pagination import Paginator
from callup_comments.core.validation import get_update_fields
from callup_comments.directory.editor import DirectoryEditor, edit_directory
from callup_comments.directory.lookup import get_record
from callup_contracts.api import projects as schemas
from callup_contracts.api.common import Page
from callup_contracts.directory import Project, normalize_name
from callup_contracts.repository_credentials import parse_credentials, redact_address
from callup_contracts.url_credentials import PLACEHOLDER


def list_projects(context: RequestContext, paginator: Paginator) -> Page[schemas.Project]:
    return paginator.paginate_records(context.directory.projects.values(), _serialize_project)


def get_project(context: RequestContext, project_id: str) -> schemas.Project:
    return _serialize_project(get_record(context.directory.projects, "project", project_id))


async def create_project(context: RequestContext, create: schemas.ProjectCreate) -> schemas.Project:
    async def stage_project(editor: DirectoryEditor) -> schemas.Project:
        project = Project(**editor.build_record_fields(), name=create.name, description=create.description)
        return _save_project(editor, _set_repository(project, create.repository, context.member.id))

    return await edit_directory(context, schemas.Project, stage_project)


async def update_project(
    context: RequestContext, project_id: str, update: schemas.ProjectUpdate
) -> schemas.Project:
    async def stage_update(editor: DirectoryEditor) -> schemas.Project:
        project = get_record(context.directory.projects, "project", project_id)
        changes = get_update_fields(update, "repository")
        if "repository" in changes:
            project = _set_repository(project, changes.pop("repository"), context.member.id)
        return _save_project(editor, project.model_copy(update=changes))

    return await edit_directory(context, schemas.Project, stage_update)


async def delete_project(context: RequestContext, project_id: str) -> None:
    async def stage_removal(editor: DirectoryEditor) -> None:
        project = get_record(context.directory.projects, "project", project_id)
        context.require_admin("delete a project")
        editor.remove(project)

    await edit_directory(context, None, stage_removal)


def _save_project(editor: DirectoryEditor, project: Project) -> schemas.Project:
    other_projects = (other for other in editor.directory.projects.values() if other.id != project.id)
    if any(normalize_name(other.name) == normalize_name(project.name) for other in other_projects):
        raise ProblemError(409, "name_taken", f"There is already a project {project.name!r}.")
    return _serialize_project(editor.save(project))


def _set_repository(project: Project, address: str | None, member_id: str) -> Project:
    """A form resubmits the redacted address. That changes nothing, and is not the member's consent to it."""
    if address == (project.repository and redact_address(project.repository)):
        return project
    if address and (parse_credentials(address) or f"{PLACEHOLDER}@" in address):
        raise build_invalid_error(
            "repository: must not contain a password or token, because every member's runtime receives it. "
            "Remove the part before `@`, and give git the credentials on each runtime's computer, "
            "with a credential helper or an SSH key."
        )
    return project.model_copy(update={"repository": address, "repository_set_by": member_id})


def _serialize_project(project: Project) -> schemas.Project:
    return schemas.Project(
        id=project.id,
        name=project.name,
        description=project.description,
        repository=project.repository and redact_address(project.repository),
        created_at=project.created_at,
    )

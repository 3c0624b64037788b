"""The endpoints of projects."""

from fastapi import Response

from callup_comments.api.dependencies import MemberContext, MemberRunOrServiceContext, PaginatorDependency
from callup_comments.api.routing import create_router
from callup_comments.projects import service
from callup_contracts.api.common import Page
from callup_contracts.api.projects import Project, ProjectCreate, ProjectUpdate

router = create_router("projects")


@router.get("/projects")
async def list_projects(context: MemberRunOrServiceContext, paginator: PaginatorDependency) -> Page[Project]:
    return service.list_projects(context, paginator)


@router.post("/projects", status_code=201)
async def create_project(context: MemberContext, create: ProjectCreate) -> Project:
    return await service.create_project(context, create)


@router.get("/projects/{project_id}")
async def get_project(context: MemberRunOrServiceContext, project_id: str) -> Project:
    return service.get_project(context, project_id)


@router.patch("/projects/{project_id}")
async def update_project(context: MemberContext, project_id: str, update: ProjectUpdate) -> Project:
    return await service.update_project(context, project_id, update)


@router.delete("/projects/{project_id}", status_code=204, response_class=Response)
async def delete_project(context: MemberContext, project_id: str) -> None:
    """The project's issues remain, without a project."""
    await service.delete_project(context, project_id)

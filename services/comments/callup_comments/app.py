"""Assembles the HTTP application from the features' endpoints."""

from fastapi import FastAPI
from starlette.routing import Route

from callup_comments.agents import endpoints as agents
from callup_comments.api.application import Application
from callup_comments.api.static_files import build_page_routes
from callup_comments.attachments import endpoints as attachments
from callup_comments.auth import endpoints as auth
from callup_comments.chats import endpoints as chats
from callup_comments.comments import endpoints as comments
from callup_comments.deliveries import endpoints as deliveries
from callup_comments.erasure import endpoints as erasure
from callup_comments.event_stream import endpoints as event_stream
from callup_comments.inbox import endpoints as inbox
from callup_comments.issues import endpoints as issues
from callup_comments.mcp.endpoints import McpEndpoint
from callup_comments.members import endpoints as members
from callup_comments.names import endpoints as names
from callup_comments.projects import endpoints as projects
from callup_comments.quick_actions import endpoints as quick_actions
from callup_comments.runs import endpoints as runs
from callup_comments.runtimes import endpoints as runtimes
from callup_comments.squads import endpoints as squads
from callup_comments.statuses import endpoints as statuses
from callup_comments.steps import endpoints as steps
from callup_comments.timeline import endpoints as timeline
from callup_comments.workspaces import endpoints as workspaces

# Routes are matched in order, so the most frequently requested come first.
_ROUTERS = (
    comments.router,
    timeline.router,
    issues.router,
    runs.router,
    steps.router,
    deliveries.router,
    event_stream.router,
    inbox.router,
    attachments.router,
    names.router,
    agents.router,
    runtimes.router,
    erasure.router,
    workspaces.router,
    members.router,
    members.invitations_router,
    auth.tokens_router,
    auth.sessions_router,
    squads.router,
    projects.router,
    statuses.router,
    chats.router,
    quick_actions.router,
)


def create_app() -> FastAPI:
    """Needs no server. To serve requests, the app needs `state.dependencies` and `state.broadcaster`."""
    app = Application()
    # `include_router` would add a level of matching to each request.
    for router in _ROUTERS:
        app.router.routes += router.routes
    app.router.routes.append(Route("/mcp", McpEndpoint(), methods=["POST"]))
    app.router.routes += build_page_routes()
    return app

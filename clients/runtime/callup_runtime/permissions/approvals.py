"""Authorizes a run's permission requests by rules and grants, or else by asking the runtime's owner."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from callup_contracts.frames import Task
from callup_contracts.ids import generate_id
from callup_contracts.runs import Decision
from callup_runtime.errors import RunFailedError
from callup_runtime.git.addresses import normalize_address
from callup_runtime.model_files import load_model, save_model
from callup_runtime.paths import RuntimePaths
from callup_runtime.permissions.deny_rules import match_deny_rules
from callup_runtime.permissions.grants import Grant, GrantList
from callup_runtime.permissions.requests import REPOSITORY_TOOL, PermissionRequest, build_repository_request
from callup_runtime.permissions.rules import is_permitted, is_working_directory_access

_MAX_OPEN_APPROVALS = 10
"""Below the server's limit of 20 for one run."""
_LAUNCH_TOOLS = ("Env", "Mcp", "Settings", REPOSITORY_TOOL)
"""The agent's configuration implies these requests, so `allowed_tools` need not list them."""


@dataclass(frozen=True, kw_only=True)
class OpenApproval:
    request: PermissionRequest
    decision: asyncio.Future[Decision]


def build_denied_error(request: PermissionRequest) -> RunFailedError:
    return RunFailedError(
        "denied", f"The runtime's owner did not allow this. {request.tool}: {request.detail}"
    )


class ApprovalManager:
    """Belongs to one run. Settings and grants are read for each request, so a change applies immediately."""

    def __init__(
        self, paths: RuntimePaths, task: Task, send_request: Callable[[str, PermissionRequest], None]
    ) -> None:
        self._paths, self._task, self._send_request = paths, task, send_request
        self.open_approvals: dict[str, OpenApproval] = {}
        self._open_approval_limit = asyncio.Semaphore(_MAX_OPEN_APPROVALS)

    def is_preapproved(self, request: PermissionRequest, directory: Path) -> bool:
        """Whether a rule or a grant permits `request`, so that the owner need not be asked."""
        settings = self._paths.load_settings()
        deny_match = match_deny_rules(settings.deny, request, directory)
        if deny_match == "certain":
            return False
        if deny_match == "none" and self._is_allowed_by_rules(request, directory, settings.allow):
            return True
        repository = self._get_grant_repository(request)
        grants = (grant for grant in self._load_grants() if grant.repository == repository)
        if request.tool == REPOSITORY_TOOL:
            return any(grant.tool == REPOSITORY_TOOL for grant in grants)
        expected = (self._task.agent_id, request.digest)
        return any((grant.agent_id, grant.digest) == expected for grant in grants)

    def is_denied(self, request: PermissionRequest, directory: Path) -> bool:
        """Whether a `deny` rule refuses `request`, so that the owner is not asked."""
        return match_deny_rules(self._paths.load_settings().deny, request, directory) == "certain"

    async def authorize_request(self, request: PermissionRequest, directory: Path) -> bool:
        """May wait for the owner's decision without a timeout."""
        if self.is_preapproved(request, directory):
            return True
        if self.is_denied(request, directory):
            return False
        async with self._open_approval_limit:
            is_allowed = self.is_preapproved(request, directory) or await self._ask_owner(request)
        # The owner may have added a deny rule while the request was waiting.
        return is_allowed and not self.is_denied(request, directory)

    def resolve_approval(self, approval_id: str, decision: Decision) -> None:
        approval = self.open_approvals.get(approval_id)
        if approval and not approval.decision.done():
            approval.decision.set_result(decision)

    def _is_allowed_by_rules(
        self, request: PermissionRequest, directory: Path, owner_rules: list[str]
    ) -> bool:
        if is_working_directory_access(request, directory):
            return True
        project = self._task.project
        owner_address = project.repository if project and project.repository_set_by_runtime_owner else None
        if owner_address and request == build_repository_request(owner_address):
            return True
        is_allowed_for_agent = request.tool in _LAUNCH_TOOLS or is_permitted(
            self._task.agent.allowed_tools, request
        )
        return is_allowed_for_agent and is_permitted(owner_rules, request)

    def _get_grant_repository(self, request: PermissionRequest) -> str | None:
        """The normalized address to which a grant for `request` is limited."""
        project = self._task.project
        address = request.detail if request.tool == REPOSITORY_TOOL else project and project.repository
        return normalize_address(address) if address else None

    async def _ask_owner(self, request: PermissionRequest) -> bool:
        approval_id = generate_id()
        approval = OpenApproval(request=request, decision=asyncio.get_running_loop().create_future())
        self.open_approvals[approval_id] = approval
        try:
            self._send_request(approval_id, request)
            decision = await approval.decision
        finally:
            del self.open_approvals[approval_id]
        if decision == "always":
            self._save_grant(request)
        return decision != "deny"

    def _load_grants(self) -> list[Grant]:
        return (load_model(self._paths.grants_file, GrantList) or GrantList()).items

    def _save_grant(self, request: PermissionRequest) -> None:
        grant = Grant(
            agent_id=self._task.agent_id,
            agent_name=self._task.agent.name,
            tool=request.tool,
            detail=request.detail[:200].encode(errors="replace").decode(),
            digest=request.digest,
            repository=self._get_grant_repository(request),
        )
        save_model(self._paths.grants_file, GrantList(items=[*self._load_grants(), grant]))

"""The stored projection of a run."""

from pydantic import BaseModel

from callup_contracts.runs import RunDetail, RunPermissions
from callup_contracts.states import RunState


class StoredRun(RunDetail):
    workspace_id: str
    issue_key: str
    place: str
    """The sort key, by creation time."""
    listed_in: str
    """Its issue's `list_id`: the workspace's id, or for a chat the member's."""

    def is_visible_to(self, member_id: str) -> bool:
        return self.listed_in in (self.workspace_id, member_id)

    def to_permissions(self) -> RunPermissions:
        return RunPermissions(
            id=self.id,
            workspace_id=self.workspace_id,
            issue_id=self.issue_id,
            agent_id=self.agent_id,
            runtime_id=self.runtime_id,
            state=self.state,
            actor_ids=self.actor_ids,
            hop=self.hop,
            squad_id=self.squad_id,
            trace_id=self.trace_id,
        )


class RunVersion(BaseModel):
    """The fields of a stored run that decide whether a result is newer, and whether it ends the run."""

    id: str
    version: int
    state: RunState


class RunLocation(BaseModel):
    """The fields of a stored run that never change."""

    id: str
    workspace_id: str
    issue_id: str
    agent_id: str
    runtime_id: str
    listed_in: str

    @property
    def audience(self) -> list[str] | None:
        """The ids of the members who may see the run. None means all."""
        return None if self.listed_in == self.workspace_id else [self.listed_in]

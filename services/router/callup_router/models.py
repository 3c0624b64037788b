"""The router's stored documents: routing decisions, each issue's cursor, and buffered triggers."""

from pydantic import BaseModel, ConfigDict, computed_field

from callup_chassis.outbox.transaction import VersionedDocument
from callup_contracts.base import FrozenModel
from callup_contracts.directory import Author
from callup_contracts.messaging.triggers import Destination, RoutingResult
from callup_contracts.states import RoutingRule


class Participant(FrozenModel):
    """An agent in a thread, and the squad that it leads there."""

    agent_id: str
    squad_id: str | None = None


class RoutedTarget(Destination):
    mentioned: bool
    runtime_id: str | None = None
    """The queue that has the delivery. Edits and deletions go there, even after the agent is rebound."""
    withdrawn: bool = False


class RoutingDecision(BaseModel):
    """The stored routing of one comment or change."""

    model_config = ConfigDict(serialize_by_alias=True)

    id: str
    order: int
    rule: RoutingRule
    author: Author
    author_squad_id: str | None = None
    thread_id: str | None = None
    report: bool = False
    """The comment is a failure report."""
    sent: list[RoutedTarget] = []
    """Every target, including the skipped, refused and withdrawn ones."""

    @property
    def active_targets(self) -> list[RoutedTarget]:
        return [target for target in self.sent if target.outcome == "wanted" and not target.withdrawn]

    @property
    def participant(self) -> Participant | None:
        """The first agent that this comment adds to its thread."""
        if self.author.type == "agent":
            return Participant(agent_id=self.author.id, squad_id=self.author_squad_id)
        target = next((target for target in self.active_targets if target.mentioned), None)
        return Participant(agent_id=target.agent_id, squad_id=target.squad_id) if target else None

    @computed_field(alias="brings_to")  # type: ignore[prop-decorator]
    @property
    def participant_thread_id(self) -> str | None:
        """Indexed, to find the first reply that adds an agent to a thread."""
        return self.thread_id if self.thread_id and self.participant else None

    @property
    def routing(self) -> RoutingResult:
        return RoutingResult(
            rule=self.rule, destinations=[target for target in self.sent if not target.withdrawn]
        )


class IssueCursor(VersionedDocument):
    """The router's position in one issue's triggers."""

    id: str
    number: int = 0
    """The number of the last processed trigger."""
    runtime_ids: list[str] = []
    """Every runtime whose queue may have a run of the issue."""
    has_early: bool = False
    """The issue may have a `BufferedTrigger`."""


class BufferedTrigger(FrozenModel):
    """A trigger that arrived before one with a lower number."""

    id: str
    trigger: bytes
    """As JSON."""


def build_decision_id(issue_id: str, trigger_id: str) -> str:
    return f"{issue_id}:{trigger_id}"


def build_buffered_trigger_id(issue_id: str, trigger_number: int) -> str:
    return f"{issue_id}:{trigger_number:012d}"

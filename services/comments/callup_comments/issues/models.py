"""The stored issue. A chat is stored as one too."""

from callup_chassis.outbox.transaction import VersionedDocument
from callup_contracts.issues import IssueRecord


class StoredIssue(IssueRecord, VersionedDocument):
    """Its `version` also covers its timeline entries and triggers: writing one increments a count here."""

    entries: int = 0
    triggers: int = 0
    events: int = 0

    @property
    def audience(self) -> list[str] | None:
        """The ids of the members who may see it. None means all."""
        return [self.chat.member_id] if self.chat else None

    @property
    def list_id(self) -> str:
        """The `listed_in` value of it and its runs: the id of a chat's member, or else the workspace's."""
        return self.chat.member_id if self.chat else self.workspace_id

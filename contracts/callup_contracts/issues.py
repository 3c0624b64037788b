"""The stored form of an issue. The comments service writes it, and the gateway reads it for each task."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from callup_contracts.base import FrozenModel
from callup_contracts.directory import Author, Directory, Ref
from callup_contracts.states import Priority, StatusCategory


class ChatParticipants(FrozenModel):
    member_id: str
    agent_id: str


class IssueRecord(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    id: str
    workspace_id: str
    number: int
    """The number in its key, or for a chat its sequence number among its member's chats."""
    title: str
    description: str = ""
    status_id: str = "todo"
    category: StatusCategory = "todo"
    priority: Priority = "none"
    assignee: Ref | None = None
    project_id: str | None = None
    creator: Author
    created_at: datetime
    updated_at: datetime
    deleted: bool = False
    chat: ChatParticipants | None = None
    """A chat is an issue that only its member can see."""

    def format_key(self, directory: Directory) -> str:
        return "chat" if self.chat else f"{directory.workspace.issue_prefix}-{self.number}"

    def get_status_name(self, directory: Directory) -> str:
        return directory.get_name(self.status_id) or self.status_id

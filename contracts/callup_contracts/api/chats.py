"""Chats: conversations between one member and one agent, which nobody else can see."""

from datetime import datetime

from pydantic import Field

from callup_contracts.api.common import Body, Id, RequestModel, ResponseModel, Title
from callup_contracts.api.runs import Run


class ChatCreate(RequestModel):
    agent_id: Id
    title: Title | None = None


class Chat(ResponseModel):
    id: str
    """Also valid as an issue id, for the stream, attachments, runs and usage."""
    agent_id: str
    agent_name: str
    title: str
    opening: str = ""
    """The beginning of its first message."""
    created_at: datetime
    active_runs: list[Run] = []
    """The executing run, whose `message` steps are the partial reply, and the queued run."""


class MessageCreate(RequestModel):
    body: Body
    attachment_ids: list[Id] = Field([], max_length=20)

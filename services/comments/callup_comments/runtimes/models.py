"""The stored projection of a runtime's connection state."""

from pydantic import BaseModel

from callup_contracts.runs import DailyTokenUsage


class StoredPresence(BaseModel):
    id: str
    """The runtime's id."""
    workspace_id: str
    version: int
    online: bool
    capacity: int
    steering: bool
    spent: dict[str, DailyTokenUsage] = {}
    """By agent id."""

"""The stored documents, and parts of documents, that trigger repair uses."""

from datetime import datetime

from pydantic import BaseModel


class TriggerGap(BaseModel):
    """An issue with a lost trigger. It is stored until the router has processed that trigger."""

    id: str
    """The issue's id."""
    missing_number: int
    detected_at: datetime


class IssueTriggerCount(BaseModel):
    """The fields of a stored issue that say how many triggers it has, and which commit wrote the last."""

    id: str
    outbox_id: str
    triggers: int = 0

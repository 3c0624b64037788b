"""The stored quick action."""

from datetime import datetime

from callup_chassis.outbox.transaction import VersionedDocument
from callup_contracts.api.quick_actions import Recipient


class StoredQuickAction(VersionedDocument):
    id: str
    owner_id: str
    created_at: datetime
    name: str
    body: str
    target: Recipient
    shared: bool

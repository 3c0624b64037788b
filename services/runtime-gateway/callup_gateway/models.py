"""The gateway's stored documents. MongoDB computes `until` and `epoch` from its own clock."""

from datetime import datetime

from callup_contracts.base import FrozenModel


class GatewayLease(FrozenModel):
    """A document of the `gateways` collection."""

    id: str
    until: datetime
    """The expiry time."""
    dead: bool
    """The lease is revoked, and is never renewed."""
    seat: int
    """A slot index, unique among live leases. Modulo the partition count, it is the `tasks` partition."""
    instance_id: str | None = None


class LatestConnection(FrozenModel):
    """A document of the `connections` collection: the newest connection of the runtime with this `id`."""

    id: str
    workspace_id: str
    gateway_id: str
    """The id of a `GatewayLease`."""
    epoch: int

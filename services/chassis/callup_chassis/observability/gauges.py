"""Gauge values that a service reads from its database. This module does not import the Prometheus client."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class GaugeSample:
    name: str
    description: str
    value: float
    labels: Mapping[str, str] = field(default_factory=dict)


type GaugeReader = Callable[[], Awaitable[list[GaugeSample]]]

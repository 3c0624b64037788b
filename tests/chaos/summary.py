"""Summarizes a history: how long each kind of fault delayed dispatch."""

import statistics
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.chaos.checker import group_by


@dataclass
class _FaultImpact:
    max_delays: list[float] = field(default_factory=list)
    """For each fault, the longest that a comment waited for a run between the injection and the recovery."""
    retry_count: int = 0


def format_summary(entries):
    history = group_by(entries, "type")
    lines = [
        f"{len(history['fault'])} faults, {len(history['posted'])} comments, {len(history['started'])} runs, "
        f"{len(history['steered'])} steers, {len(history['edited'])} edits, "
        f"{len(history['revoked'])} revocations",
        f"Runs ended as {dict(Counter(run['reason'] or run['state'] for run in history['run']))}",
        f"{'fault':18}{'count':>6}{'median wait':>13}{'longest wait':>14}{'requests resent':>17}",
    ]
    for kind, impact in sorted(_measure_impacts(history).items()):
        delays = impact.max_delays
        lines.append(
            f"{kind:18}{len(delays):6}{statistics.median_high(delays):11.1f} s{max(delays):12.1f} s"
            f"{impact.retry_count:17}"
        )
    lines += [f"Unexpected exit: {crash['error']}" for crash in history["crashed"]]
    return "\n".join(lines)


def _measure_impacts(history):
    received_at = {}
    for entry in sorted(history["started"] + history["steered"], key=lambda entry: entry["at"], reverse=True):
        received_at |= dict.fromkeys(entry["comment_ids"], entry["at"])
    sent_at = {posted["id"]: posted["sent_at"] for posted in history["posted"]}
    arrivals = sorted(
        (received, sent_at[comment_id])
        for comment_id, received in received_at.items()
        if comment_id in sent_at
    )
    arrival_times = [received for received, _ in arrivals]
    retry_times = [retry["at"] for retry in history["retried"]]
    impacts = defaultdict(_FaultImpact)
    for fault in history["fault"]:
        start, end = fault["at"], fault.get("recovered_at", float("inf"))
        window = arrivals[bisect_left(arrival_times, start) : bisect_left(arrival_times, end)]
        impact = impacts[fault["kind"]]
        impact.max_delays.append(max((received - max(sent, start) for received, sent in window), default=0))
        impact.retry_count += bisect_left(retry_times, end) - bisect_left(retry_times, start)
    return impacts

"""Limits on the size of a workspace's directory, which every service holds in memory."""

from callup_chassis.http.problems import ProblemError
from callup_contracts import limits
from callup_contracts.directory import Directory, DirectoryRecord
from callup_contracts.record_size import estimate_bytes


class QuotaExceededError(ProblemError):
    def __init__(self, subject: str, limit_bytes: int) -> None:
        super().__init__(
            409,
            "quota_exceeded",
            f"{subject} would exceed the limit of {limit_bytes // limits.MIB} MiB. "
            "Revoke unused tokens, or shorten the settings of unused agents, squads or projects.",
        )


def check_quotas(directory: Directory, record: DirectoryRecord) -> None:
    """Raise QuotaExceededError if saving `record` grows the directory past a limit."""
    if record.removed:
        return
    previous = directory.records.get(record.id)
    added_bytes = estimate_bytes(record) - (estimate_bytes(previous) if previous else 0)
    if added_bytes <= 0:
        return
    quota_key = directory.get_quota_key(record)
    if directory.quota_usage[quota_key] + added_bytes > limits.DIRECTORY_QUOTA_BYTES:
        subject = (
            f"The workspace's {record.kind} records"
            if quota_key == record.kind
            else f"The tokens, runtimes, agents and squads of {directory.get_name(quota_key)}"
        )
        raise QuotaExceededError(subject, limits.DIRECTORY_QUOTA_BYTES)
    if directory.quota_usage.total() + added_bytes > limits.MAX_DIRECTORY_BYTES:
        raise QuotaExceededError("The workspace's directory", limits.MAX_DIRECTORY_BYTES)

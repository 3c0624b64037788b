"""Creates the indexes of all features."""

from callup_comments.attachments import repository as attachments
from callup_comments.auth import repository as auth
from callup_comments.core import idempotency, jobs
from callup_comments.core.database import Database
from callup_comments.directory import repository as directory
from callup_comments.inbox import repository as inbox
from callup_comments.issues import repository as issues
from callup_comments.quick_actions import repository as quick_actions
from callup_comments.runs import repository as runs
from callup_comments.steps import repository as steps
from callup_comments.timeline import repository as timeline


async def create_indexes(db: Database) -> None:
    for module in (
        directory,
        auth,
        issues,
        timeline,
        runs,
        inbox,
        attachments,
        quick_actions,
        jobs,
        idempotency,
    ):
        await module.create_indexes(db)


async def set_log_retention(db: Database, days: int) -> None:
    """Set the TTL of runs' steps and of inbox items."""
    await steps.set_retention(db, days)
    await inbox.set_retention(db, days)

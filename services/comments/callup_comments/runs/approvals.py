"""Handles the approval requests of an executing run."""

from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.inbox.notifications import add_inbox_item
from callup_comments.issues.models import StoredIssue
from callup_comments.runs.models import StoredRun
from callup_contracts.directory import Author, Directory
from callup_contracts.messaging.commands import DecideApproval
from callup_contracts.runs import Decision
from callup_contracts.states import EXECUTING_STATES


def request_pending_approvals(
    uow: UnitOfWork, directory: Directory, issue: StoredIssue, run: StoredRun
) -> None:
    """Notify the runtime's owner of each undecided request. Repeating the call adds no second inbox item."""
    runtime = directory.runtimes.get(run.runtime_id)
    if runtime is None or run.state not in EXECUTING_STATES:
        return
    for approval in run.approvals:
        if approval.decision is not None:
            continue
        if run.is_visible_to(runtime.owner_id):
            agent = Author(type="agent", id=run.agent_id, name=directory.get_name(run.agent_id))
            add_inbox_item(
                uow, issue, "approval", [runtime.owner_id], agent, cause=(run.id, approval.id), run_id=run.id
            )
        else:
            # The only member who may decide cannot see the chat, so the request would never be decided.
            publish_approval_decision(uow, run, approval.id, "deny")


def publish_approval_decision(uow: UnitOfWork, run: StoredRun, approval_id: str, decision: Decision) -> None:
    command = DecideApproval(
        workspace_id=run.workspace_id,
        runtime_id=run.runtime_id,
        run_id=run.id,
        approval_id=approval_id,
        decision=decision,
    )
    uow.transaction.publish("commands", run.runtime_id, command)

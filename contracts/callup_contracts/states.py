"""The states of runs and deliveries, their transitions, and the descriptions of rules and reasons."""

from typing import Literal

RunState = Literal["queued", "dispatched", "running", "completed", "failed", "cancelled"]
DeliveryState = Literal["waiting", "delivered", "read", "held", "failed", "withdrawn", "skipped", "refused"]

RUN_TRANSITIONS: dict[RunState, tuple[RunState, ...]] = {
    "queued": ("dispatched", "cancelled"),
    "dispatched": ("running", "failed", "cancelled"),
    "running": ("completed", "failed", "cancelled"),
    "completed": (),
    "failed": (),
    "cancelled": (),
}
DELIVERY_TRANSITIONS: dict[DeliveryState, tuple[DeliveryState, ...]] = {
    "waiting": ("delivered", "read", "held", "failed", "withdrawn", "refused"),
    "held": ("waiting", "withdrawn"),
    "failed": ("waiting",),
    "withdrawn": ("waiting",),
    "delivered": (),
    "read": (),
    "skipped": (),
    "refused": (),
}
EXECUTING_STATES: tuple[RunState, ...] = ("dispatched", "running")
FINISHED_STATES: tuple[RunState, ...] = tuple(
    state for state, targets in RUN_TRANSITIONS.items() if not targets
)

DeliveryMode = Literal["steer", "after", "restart", "skip"]
"""How a comment reaches an agent that is running."""
DeliveryAction = Literal["retry", "resume", "drop"]
DeliverySource = Literal["mention", "squad_leader", "reply", "thread", "assignee", "chat", "retry"]
RoutingRule = Literal[
    "note",
    "mention",
    "people",
    "agent_comment",
    "reply",
    "thread",
    "own_comment",
    "top_level",
    "member_reply",
    "chat",
    "assignment",
    "left_backlog",
    "start_now",
    "retry",
    "no_start",
]
TriggerKind = Literal["comment", "report", "assignment", "retry"]
"""A `report` is the comment that notifies an agent that a run that it requested has failed."""
RefusalReason = Literal["not_allowed", "archived", "no_runtime"]
WaitReason = Literal["runtime_offline", "runtime_full", "agent_busy", "behind_run", "retry_at", "held"]
DeliveryReason = (
    RefusalReason
    | WaitReason
    | Literal[
        "unticked",
        "not_started",
        "edited_out",
        "deleted",
        "reassigned",
        "closed",
        "stopped",
        "dropped",
        "rebound",
        "run_failed",
        "steer_rejected",
        "long_chain",
        "budget",
    ]
)

TRANSIENT_FAILURE_REASONS = frozenset({"runtime_restarted", "stalled", "network", "overloaded", "quota"})
"""A run that fails for one of these reasons is retried automatically."""

StatusCategory = Literal["backlog", "todo", "in_progress", "in_review", "blocked", "done", "cancelled"]
CLOSED_CATEGORIES: tuple[StatusCategory, ...] = ("done", "cancelled")
Priority = Literal["none", "low", "medium", "high", "urgent"]

RULE_DESCRIPTIONS: dict[RoutingRule, str] = {
    "note": "It is a note, so it goes to nobody.",
    "mention": "It mentions agents or squads, so it goes to exactly those.",
    "people": "It mentions a member or @all and no agent, so it goes to nobody.",
    "agent_comment": "An agent wrote it, so it goes back to the agent that asked, or to the squad's leader.",
    "reply": "It replies to an agent's comment, so it goes to that agent.",
    "thread": "Its thread has an agent, so it goes to that agent.",
    "own_comment": "It adds to its author's own comment, so it goes where that one went.",
    "top_level": "It starts a thread, so it goes to the assigned agent or squad, if there is one.",
    "member_reply": "It replies to a member in a thread with no agent, so it goes to nobody.",
    "chat": "It is in a chat, where what the member writes goes to the chat's agent.",
    "assignment": "It assigns the issue to an agent or a squad.",
    "left_backlog": "It moves an assigned issue out of the backlog.",
    "start_now": "It starts the assignee.",
    "retry": "It retries a run.",
    "no_start": "This change starts no run.",
}
REASON_DESCRIPTIONS: dict[DeliveryReason, str] = {
    "not_allowed": "the agent's Access does not allow it",
    "archived": "the agent is archived",
    "no_runtime": "the agent has no runtime with its tool",
    "runtime_offline": "its runtime is offline",
    "runtime_full": "its runtime is running all that it can",
    "agent_busy": "the agent is running all that it may",
    "behind_run": "the agent is still working on this issue",
    "retry_at": "it waits to try again",
    "held": "it is held",
    "unticked": "it was unticked",
    "not_started": "the change was made without starting",
    "edited_out": "it was edited out",
    "deleted": "it was deleted",
    "reassigned": "the issue was reassigned",
    "closed": "the issue was closed",
    "stopped": "its run was stopped",
    "dropped": "it was dropped",
    "rebound": "the agent moved to another runtime",
    "run_failed": "its run failed before it started",
    "steer_rejected": "the tool did not take the message",
    "long_chain": "agents have kept each other going for a long time",
    "budget": "the agent has used up today's token budget",
}

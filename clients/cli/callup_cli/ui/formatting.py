"""Formats issues, timeline entries, deliveries, previews and runs as text."""

import re
from collections.abc import Sequence

from callup_cli.client.responses import (
    Change,
    Comment,
    Delivery,
    Entry,
    IssueSummary,
    Preview,
    Run,
    Step,
    Target,
    Usage,
)
from callup_cli.ui.output import format_cell, format_count, format_time, quote_text, truncate_text
from callup_contracts.states import (
    REASON_DESCRIPTIONS,
    RULE_DESCRIPTIONS,
    DeliveryMode,
    DeliveryReason,
    DeliverySource,
)

_MENTION_LINK = r"\[((?:\\.|[^\[\]\\\n]){1,200})\]\(mention://\w{1,10}/[\w-]{1,100}\)"
_CHOICE_LABELS: dict[DeliveryMode, str] = {
    "steer": "add to current run",
    "after": "start after this run",
    "restart": "stop and start over",
    "skip": "won't start this time",
}
_SOURCE_LABELS: dict[DeliverySource, str] = {
    "mention": "mentioned",
    "squad_leader": "squad leader",
    "reply": "replied to",
    "thread": "the thread's agent",
    "assignee": "assignee",
    "chat": "in the chat",
    "retry": "retried",
}
_CHANGE_LABELS = {
    "created": "created the issue",
    "updated": "changed the issue",
    "started": "started the assignee",
    "retried": "retried a run",
}
_STEP_LABELS = {"message": "says", "thinking": "thinks", "tool_call": "calls", "tool_result": "result"}


def strip_mention_links(body: str) -> str:
    """Replace each mention link in `body` with its unescaped label."""
    return re.sub(_MENTION_LINK, lambda link: re.sub(r"\\(\W)", r"\1", link[1]), body)


def format_issue_headline(issue: IssueSummary) -> str:
    assignee = f"assigned to {issue['assignee']['name']}" if issue["assignee"] else "unassigned"
    return f"{issue['key']}: {issue['title']}  ({issue['status']}, {assignee})"


def format_entries(entries: Sequence[Entry]) -> list[str]:
    return [line for entry in entries for line in ("", *format_entry(entry))][1:]


def format_entry(entry: Entry) -> list[str]:
    return [*format_entry_content(entry), *map(format_delivery, entry["deliveries"])]


def format_entry_content(entry: Entry) -> list[str]:
    return _format_comment(entry) if entry["type"] == "comment" else _format_change(entry)


def summarize_entry(entry: Entry) -> str:
    if entry["type"] == "comment":
        return truncate_text(format_cell(strip_mention_links(entry["body"])))
    return _CHANGE_LABELS[entry["kind"]]


def _format_comment(comment: Comment) -> list[str]:
    created_at = format_time(comment["created_at"])
    if comment["deleted"]:
        return [f"{created_at}  This comment was deleted  ({comment['id']})"]
    verb = "left a note" if comment["note"] else "replied" if comment["parent_id"] else "commented"
    details = [comment["id"]]
    if comment["parent_id"]:
        details.append(f"to {comment['parent_id']}")
    if comment["edited_at"]:
        details.append("edited")
    return [
        f"{created_at}  {comment['author']['name']} {verb}  ({', '.join(details)})",
        *quote_text(strip_mention_links(comment["body"])),
        *(
            f"  Attached: {format_cell(file['name'])}, {format_count(file['size'], 'byte')}  ({file['id']})"
            for file in comment["attachments"]
        ),
    ]


def _format_change(change: Change) -> list[str]:
    action = f"{change['author']['name']} {_CHANGE_LABELS[change['kind']]}"
    lines = [f"{format_time(change['created_at'])}  {action}  ({change['id']})"]
    is_creation = change["kind"] == "created"
    for field in change["fields"]:
        before, after = (
            truncate_text(format_cell(value or "none")) for value in (field["before"], field["after"])
        )
        if field["field"] != "description":
            lines.append(f"  {field['field']}: {after if is_creation else f'{before} -> {after}'}")
        elif not is_creation:
            lines.append("  description: edited")
    return lines


def format_unrouted_notice(entry_id: str) -> str:
    return f"  -> It is saved, and not routed yet. `callup explain {entry_id}` will show its deliveries."


def format_agent_name(recipient: Delivery | Target) -> str:
    """The API omits the name of an agent that the caller may not see."""
    return recipient["agent_name"] or "An agent"


def get_current_run_id(delivery: Delivery) -> str | None:
    """Return the id of the run that took `delivery`, or of that run's latest retry."""
    return delivery["retry_run_id"] or delivery["run_id"]


def format_delivery(delivery: Delivery) -> str:
    """Format the receipt, followed by the failure of its run if there is one."""
    receipt = format_receipt(delivery)
    if not delivery["run_failure"]:
        return receipt
    cause = format_cell(delivery["run_failure"]).replace("_", " ")
    return (
        f"{receipt}\n     Its run failed ({cause}). See: callup run show|retry {get_current_run_id(delivery)}"
    )


def format_receipt(delivery: Delivery) -> str:
    agent_name, run_id, state = format_agent_name(delivery), get_current_run_id(delivery), delivery["state"]
    if state == "waiting" and delivery["steer"]:
        status = f"Waiting for {agent_name} to read it"
    elif state == "read":
        status = f"Read by {agent_name}" + (f" after step {delivery['step']}" if delivery["step"] else "")
    else:
        status = f"{agent_name}: {state}{_format_reason(delivery['reason'])}"
    line = f"  -> {status}" + (f"  (run {run_id})" if run_id else "")
    if state == "failed":
        return f"{line}\n     To send it again: callup comment retry {delivery['trigger_id']} [--new-run]"
    if state == "held" and delivery["reason"] == "budget":
        return f"{line}\n     It resumes at midnight UTC, or after: callup agent update NAME --budget TOKENS"
    if state == "held":
        return f"{line}\n     To resume it: callup held resume {delivery['trigger_id']}"
    return line


def _format_reason(reason: DeliveryReason | None) -> str:
    return f", because {REASON_DESCRIPTIONS.get(reason, reason)}" if reason else ""


def format_preview(preview: Preview) -> list[str]:
    lines = [RULE_DESCRIPTIONS.get(preview["rule"], preview["rule"])]
    for target in preview["targets"]:
        lines += _format_target(target)
    if not preview["targets"]:
        lines.append("  -> No agent would start.")
    return [*lines, *(f"  Warning: {warning}" for warning in preview["warnings"])]


def _format_target(target: Target) -> list[str]:
    if not target["will_start"]:
        outcome = f"would not start{_format_reason(target['reason'])}"
    elif target["running_run_id"]:
        outcome = f"is working on this issue  (run {target['running_run_id']})"
    elif target["waiting_run_id"]:
        outcome = f"would get it in the run that is waiting  (run {target['waiting_run_id']})"
    else:
        outcome = "would start"
    source = _SOURCE_LABELS.get(target["source"], target["source"])
    lines = [f"  -> {format_agent_name(target)} ({source}) {outcome}"]
    if target["will_start"] and target["runtime_offline"]:
        lines.append("     Its runtime is offline, so this would wait for it.")
    if target["running_run_id"]:
        for choice in target["options"]:
            suffix = " (the default)" if choice == target["default"] else ""
            lines.append(f"     --deliver {choice:8}{_CHOICE_LABELS[choice]}{suffix}")
    return [*lines, *(f"     Warning: {warning}" for warning in target["warnings"])]


def format_run(run: Run) -> list[str]:
    return [f"{run['agent_name']}: {format_run_state(run)}  (run {run['id']})", *format_run_details(run)]


def format_run_state(run: Run) -> str:
    state, wait_reason = run["state"], run["wait_reason"]
    if run["needs_approval"]:
        return "needs approval"
    if wait_reason == "retry_at" and run["retry_at"]:
        return f"{state}, to try again at {format_time(run['retry_at'])}"
    if wait_reason:
        return f"{state} ({REASON_DESCRIPTIONS.get(wait_reason, wait_reason)})"
    return f"{state} ({format_cell(run['reason']).replace('_', ' ')})" if run["reason"] else state


def format_run_details(run: Run) -> list[str]:
    """Format the run's error message and its pending approvals."""
    lines = quote_text(run["message"] or "")
    if not run["needs_approval"]:
        return lines
    approver_name = run["approver"]["name"] if run["approver"] else "The runtime's owner"
    for approval in run["approvals"]:
        if approval["decision"] is None:
            lines += [
                f"  It asks to use {format_cell(approval['tool'])}:",
                *quote_text(approval["detail"]),
                f"  {approver_name} answers: callup run approve|deny {run['id']} {approval['id']}",
            ]
    return lines


def format_step(step: Step) -> list[str]:
    if step["kind"] == "steer_read":
        return [f"Read the comment {format_cell(step['comment_id'])}"]
    if step["continues"]:
        return quote_text(step["text"])
    heading = f"Step {step['index']}, {_STEP_LABELS.get(step['kind'], step['kind'])}"
    if step["tool"]:
        heading += f" {format_cell(step['tool'])}"
    return [heading, *quote_text(step["text"])]


def format_usage(usage: Usage | None) -> str:
    if usage is None:
        return "unknown"
    tokens = (
        f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out, "
        f"{usage['cached_tokens']:,} cached"
    )
    return tokens if usage["cost_usd"] is None else f"{tokens}, ${usage['cost_usd']:,.4f}"

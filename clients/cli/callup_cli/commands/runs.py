"""`callup run` and `callup usage`."""

import re

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import ApprovalDecision
from callup_cli.client.responses import Approval, Issue, IssueUsage, Run, Step
from callup_cli.errors import ConflictError, InvalidInputError, NotFoundError, PermissionDeniedError
from callup_cli.terminal import print_stderr
from callup_cli.ui import completion, formatting, inputs, options
from callup_cli.ui.labels import create_name_lookup
from callup_cli.ui.output import (
    Columns,
    Command,
    Group,
    format_cell,
    format_count,
    format_fields,
    format_table,
    format_time,
    is_json_output,
    print_list,
    print_result,
    quote_text,
)
from callup_contracts.states import EXECUTING_STATES, FINISHED_STATES, RunState
lazy from callup_cli.ui.following import follow_run

_COLUMNS: Columns[Run] = {
    "RUN": lambda run: run["id"],
    "ISSUE": lambda run: run["issue_key"],
    "AGENT": lambda run: run["agent_name"],
    "CREATED": lambda run: format_time(run["created_at"]),
    "STATE": formatting.format_run_state,
}
_DECISION_LABELS = {"once": "Allowed once", "always": "Allowed always", "deny": "Denied"}

_run_selector = options.combine_decorators(
    click.argument(
        "reference",
        metavar="RUN",
        type=options.parse_key,
        shell_complete=completion.create_completer("issue"),
    ),
    completion.add_name_option("--agent", kind="agent", help="If RUN is an issue, select this agent's run."),
)
_approval_selector = options.combine_decorators(
    _run_selector, click.argument("approval_id", metavar="[APPROVAL]", type=options.parse_key, required=False)
)


run_group = Group(
    "run",
    help="""Inspect, stop and retry runs, and answer approvals.

    RUN is a run's id, or an issue's key, which selects that issue's current run, or else its latest.
    """,
)


@run_group.command("list")
@click.argument(
    "key",
    metavar="[ISSUE]",
    type=options.parse_key,
    required=False,
    shell_complete=completion.create_completer("issue"),
)
@click.option("--state", type=options.LiteralChoice(RunState), help="Filter by state.")
@click.option("--active", is_flag=True, help="Only runs that are waiting or executing.")
@completion.add_name_option("--agent", kind="agent", help="Filter by agent.")
@options.add_limit_options()
def list_runs(key: str | None, state: str | None, active: bool, agent: str | None, limit: int | None) -> None:
    """List the runs of the workspace or of one issue, newest first."""
    agent_id = _resolve_agent_id(agent)
    if key is None:
        runs = api.iterate_with_lookahead(
            Run, "/v1/runs", limit, state=state, agent_id=agent_id, active=active or None
        )
    else:
        runs = (
            run
            for run in api.iterate_with_lookahead(Run, f"/v1/issues/{key}/runs", limit, order="newest")
            if state in (None, run["state"]) and agent_id in (None, run["agent_id"])
            if not (active and run["state"] in FINISHED_STATES)
        )
    print_list(runs, _COLUMNS, "There are no such runs.", limit)


@run_group.command("show")
@_run_selector
def show_run(reference: str, agent: str | None) -> None:
    """Show a run: its state, why it waits or failed, and its usage."""
    run = _find_run(reference, agent)
    get_member_name = create_name_lookup("member")
    fields = {
        "Run": run["id"],
        "Issue": run["issue_key"],
        "Agent": run["agent_name"],
        "Runtime": create_name_lookup("runtime")(run["runtime_id"]),
        "Acts for": [get_member_name(member_id) or "" for member_id in run["actor_ids"]],
        "Attempt": run["attempt"],
        "Created": format_time(run["created_at"]),
        "Started": format_time(run["started_at"]),
        "Finished": format_time(run["finished_at"]),
        "Usage": formatting.format_usage(run["usage"]) if run["started_at"] else None,
        "Retried as": run["retried_as"],
        "State": formatting.format_run_state(run),
    }
    print_result(run, *format_fields(fields), *formatting.format_run_details(run))


@run_group.command("logs")
@_run_selector
@click.option(
    "-f", "--follow", is_flag=True, help="Continue until the run ends. As JSON, each step is one line."
)
def show_logs(reference: str, agent: str | None, follow: bool) -> None:
    """Print a run's execution log: its messages, its tool calls, and where it read each steer."""
    run = _find_run(reference, agent)
    if follow:
        follow_run(run)
    else:
        steps = list(api.iterate_items(Step, f"/v1/runs/{run['id']}/steps"))
        print_result(
            steps,
            *(line for step in steps for line in formatting.format_step(step)),
            *formatting.format_run(run),
        )


@run_group.command("stop")
@_run_selector
def stop_run(reference: str, agent: str | None) -> None:
    """Stop a run, whether it is waiting or executing."""
    run = api.post(Run, f"/v1/runs/{_find_run(reference, agent)['id']}/stop")
    print_result(run, *formatting.format_run(run))
    if run["state"] not in FINISHED_STATES:
        print_stderr(f"The stop was accepted, and is not visible yet. See: callup run show {run['id']}")


@run_group.command("retry")
@_run_selector
@click.option("-f", "--follow", is_flag=True, help="Then print the new run's log until it ends.")
def retry_run(reference: str, agent: str | None, follow: bool) -> None:
    """Retry a failed or stopped run, as a new run."""
    original = _find_run(reference, agent, latest=True)
    retry = api.post(Run, f"/v1/runs/{original['id']}/retry")
    if retry["id"] == original["id"]:
        print_result(retry, streaming=follow)
        print_stderr(
            f"The retry was accepted, and is not visible yet. See: callup run list {original['issue_key']}"
        )
    elif follow:
        follow_run(retry)
    else:
        print_result(retry, *formatting.format_run(retry))


@run_group.command("approve")
@_approval_selector
@click.option("--always", is_flag=True, help="Also allow it in future, not only once.")
@options.yes_flag
def approve_request(
    reference: str, agent: str | None, approval_id: str | None, always: bool, yes: bool
) -> None:
    """Allow a run's permission request (the runtime's owner).

    Without APPROVAL, the pending request is displayed first.
    """
    run = _find_run(reference, agent)
    approval = _get_pending_approval(run, approval_id)
    if approval_id is None:
        heading = f"{run['agent_name']} asks to use {format_cell(approval['tool'])}:"
        print_stderr("\n".join([heading, *quote_text(approval["detail"])]))
        inputs.require_confirmation(
            "Allow it always?" if always else "Allow it?", yes, f"its id, {approval['id']}"
        )
    _submit_decision(run, approval, "always" if always else "once")


@run_group.command("deny")
@_approval_selector
def deny_request(reference: str, agent: str | None, approval_id: str | None) -> None:
    """Deny a run's permission request (the runtime's owner). The run continues."""
    run = _find_run(reference, agent)
    _submit_decision(run, _get_pending_approval(run, approval_id), "deny")


@click.command("usage", cls=Command)
@completion.issue_argument
def show_usage(key: str) -> None:
    """Show the token usage of an issue's runs. Usage that a tool did not report is unknown, not zero."""
    total = api.get(IssueUsage, f"/v1/issues/{key}/usage")
    runs = [] if is_json_output() else list(api.iterate_items(Run, f"/v1/issues/{key}/runs"))
    columns: Columns[Run] = {
        **{header: _COLUMNS[header] for header in ("RUN", "AGENT", "CREATED")},
        "USAGE": lambda run: (
            formatting.format_usage(run["usage"]) if run["started_at"] or run["usage"] else "not started"
        ),
    }
    print_result(total, *format_table(runs, columns), _summarize_usage(total))


def _summarize_usage(total: IssueUsage) -> str:
    if not total["runs"]:
        return "No runs yet."
    usage = total["usage"]
    summary = f"Total of {format_count(total['runs'], 'run')}: {formatting.format_usage(usage)}"
    if usage and total["runs_without_usage"]:
        summary += f", and {format_count(total['runs_without_usage'], 'run')} unknown"
    if usage and usage["cost_usd"] is not None and total["runs_without_cost"]:
        summary += (
            f". The cost leaves out {format_count(total['runs_without_cost'], 'run')} that reported none."
        )
    return summary


def _resolve_agent_id(agent: str | None) -> str | None:
    return None if agent is None else lookup.resolve_id("agent", agent)


def _find_run(reference: str, agent: str | None, latest: bool = False) -> Run:
    """For an issue key, prefer the executing run, then the waiting one, unless `latest` is set."""
    if lookup.parse_id(reference):
        return api.get(Run, f"/v1/runs/{reference}")
    if not re.fullmatch(r"[a-z][a-z0-9]*-[0-9]+", reference.lower()):
        raise NotFoundError(
            f"{reference!r} is neither a run's whole id nor an issue's key. See `callup run list`."
        )
    agent_id = _resolve_agent_id(agent)
    active_runs = [] if latest else api.get(Issue, f"/v1/issues/{reference}")["active_runs"]
    active_runs = [run for run in active_runs if agent_id in (None, run["agent_id"])]
    if len({run["agent_id"] for run in active_runs}) > 1:
        choices = "".join(f"\n  {formatting.format_run(run)[0]}" for run in active_runs)
        raise InvalidInputError(
            f"Several agents have a run on {reference}. Give a run's id, or --agent:{choices}"
        )
    if active_runs:
        return max(active_runs, key=lambda run: run["state"] in EXECUTING_STATES)
    for run in api.iterate_items(Run, f"/v1/issues/{reference}/runs", order="newest"):
        if agent_id in (None, run["agent_id"]):
            return run
    raise NotFoundError(f"{reference} has no run{f' of {agent}' if agent else ''}.")


def _get_pending_approval(run: Run, approval_id: str | None) -> Approval:
    pending = [
        approval
        for approval in run["approvals"]
        if approval["decision"] is None and approval_id in (None, approval["id"])
    ]
    if not pending or not run["needs_approval"]:
        raise ConflictError("\n".join(["No such request is pending.", *formatting.format_run(run)]))
    if len(pending) > 1:
        raise InvalidInputError(
            "\n".join(["Select a request by its id.", *formatting.format_run_details(run)])
        )
    if run["approver"] and run["approver"]["id"] != api.get_current_member()["id"]:
        raise PermissionDeniedError(
            f"Only {run['approver']['name']} may answer, as the owner of the computer."
        )
    return pending[0]


def _submit_decision(run: Run, approval: Approval, decision: str) -> None:
    path = f"/v1/runs/{run['id']}/approvals/{approval['id']}"
    updated_run = api.post(Run, path, ApprovalDecision(decision=decision))
    heading = f"{_DECISION_LABELS[decision]}: {format_cell(approval['tool'])}"
    print_result(updated_run, heading, *quote_text(approval["detail"]))

"""`callup explain`, `callup comment retry` and `callup held`: the deliveries of a comment or a change."""

from collections.abc import Collection

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import DeliveryRetry
from callup_cli.client.responses import Delivery, Entry, Explanation, Resource
from callup_cli.errors import ConflictError
from callup_cli.terminal import print_stderr
from callup_cli.ui import completion, formatting, options
from callup_cli.ui.labels import create_issue_key_lookup
from callup_cli.ui.output import (
    Columns,
    Command,
    Group,
    format_section,
    format_time,
    print_list,
    print_result,
)
from callup_contracts.states import REASON_DESCRIPTIONS, DeliveryAction, DeliveryState

_trigger_argument = click.argument("trigger_id", metavar="COMMENT", type=options.parse_key)
_agent_option = completion.add_name_option("--agent", kind="agent", help="Only for this agent.")


@click.command("explain", cls=Command)
@_trigger_argument
def explain_trigger(trigger_id: str) -> None:
    """Show the rule that routed a comment, and its deliveries.

    COMMENT is the id of a comment, or of a change in an issue's timeline.
    """
    explanation = api.get(Explanation, f"/v1/triggers/{trigger_id}/explanation")
    print_result(
        explanation,
        *formatting.format_entry_content(explanation["entry"]),
        "",
        explanation["explanation"],
        *map(formatting.format_delivery, explanation["entry"]["deliveries"]),
        *format_section("Runs", [line for run in explanation["runs"] for line in formatting.format_run(run)]),
    )


@click.command("retry", cls=Command)
@_trigger_argument
@_agent_option
@click.option("--new-run", is_flag=True, help="Send it as a new run, not into the current one.")
@click.option(
    "--restart", is_flag=True, help="Stop the current run and start over. Also for a waiting delivery."
)
def retry_deliveries(trigger_id: str, agent: str | None, new_run: bool, restart: bool) -> None:
    """Retry a comment's failed or withdrawn deliveries, without posting another comment."""
    if new_run and restart:
        raise click.UsageError("Give --new-run or --restart, not both.")
    states: list[DeliveryState] = ["failed", "withdrawn"]
    choice = "after" if new_run else "steer"
    if restart:
        states.append("waiting")
        choice = "restart"
    _apply_action(trigger_id, agent, states, "retry", DeliveryRetry(choice=choice))


held_group = Group("held", help="Resume or drop deliveries that a hop limit or a token budget holds.")


@held_group.command("list")
def list_held() -> None:
    """List the comments and changes that are held."""
    get_issue_key = create_issue_key_lookup()
    columns: Columns[Entry] = {
        "COMMENT": lambda entry: entry["id"],
        "ISSUE": lambda entry: get_issue_key(entry["issue_id"]),
        "SINCE": lambda entry: format_time(entry["created_at"]),
        "FROM": lambda entry: entry["author"]["name"],
        "FOR": lambda entry: [formatting.format_agent_name(delivery) for delivery in _filter_held(entry)],
        "BECAUSE": lambda entry: sorted(
            {
                REASON_DESCRIPTIONS[delivery["reason"]]
                for delivery in _filter_held(entry)
                if delivery["reason"]
            }
        ),
        "TEXT": formatting.summarize_entry,
    }
    print_list(api.iterate_items(Entry, "/v1/held"), columns, "Nothing is held.")


@held_group.command("resume")
@_trigger_argument
@_agent_option
def resume_held(trigger_id: str, agent: str | None) -> None:
    """Deliver a held comment or change to its agent."""
    _apply_action(trigger_id, agent, ["held"], "resume")


@held_group.command("drop")
@_trigger_argument
@_agent_option
def drop_held(trigger_id: str, agent: str | None) -> None:
    """Withdraw a held comment or change. A comment stays on its issue."""
    _apply_action(trigger_id, agent, ["held"], "drop")


def _filter_held(entry: Entry) -> list[Delivery]:
    return [delivery for delivery in entry["deliveries"] if delivery["state"] == "held"]


def _apply_action(
    trigger_id: str,
    agent: str | None,
    states: Collection[DeliveryState],
    action: DeliveryAction,
    body: DeliveryRetry | None = None,
) -> None:
    """Apply `action` to the trigger's deliveries that are in one of `states`, optionally for one `agent`."""
    entry = api.get(Entry, f"/v1/triggers/{trigger_id}")
    deliveries = entry["deliveries"]
    if agent is not None:
        agents = [
            Resource(id=delivery["agent_id"], name=delivery["agent_name"] or "") for delivery in deliveries
        ]
        agent_id = agent and lookup.select_one("agent of this comment", agent, agents)["id"]
        deliveries = [delivery for delivery in deliveries if delivery["agent_id"] == agent_id]
    eligible = [delivery for delivery in deliveries if delivery["state"] in states]
    if not eligible:
        raise ConflictError(
            "\n".join([f"There is nothing to {action}.", *map(formatting.format_delivery, deliveries)])
        )
    path = f"/v1/triggers/{entry['id']}/deliveries"
    updated = [api.post(Delivery, f"{path}/{delivery['agent_id']}/{action}", body) for delivery in eligible]
    print_result(updated, *map(formatting.format_delivery, updated))
    if any(before["version"] == after["version"] for before, after in zip(eligible, updated, strict=True)):
        print_stderr(f"It was accepted, and is not visible yet. See: callup explain {entry['id']}")

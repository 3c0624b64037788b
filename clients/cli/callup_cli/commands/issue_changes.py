"""Applies or previews a change to one or more issues, and prints its deliveries."""

from collections.abc import Sequence
from typing import TypedDict

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import BatchUpdate, IssueFields
from callup_cli.client.responses import BatchResult, ChangedIssue, Explanation, IssueSummary, Page, Preview
from callup_cli.errors import CliError, InvalidInputError, PartialBatchError
from callup_cli.terminal import print_warnings
from callup_cli.ui import formatting, inputs, options
from callup_cli.ui.output import format_count, print_result
from callup_contracts import limits
lazy from callup_cli.ui.following import follow_entry

start_options = options.combine_decorators(
    click.option("--no-start", is_flag=True, help="Apply this one change without starting a run."),
    options.preview_flag,
    options.follow_flag,
)


class StartOptions(TypedDict):
    no_start: bool
    preview: bool
    follow: bool


def apply_change(arguments: Sequence[str], change: IssueFields, start: StartOptions) -> None:
    """`arguments` are issue keys or ids. `-` stands for those on standard input."""
    api.require_changes(change)
    keys = _parse_issue_keys(arguments)
    change = change | IssueFields(start=not start["no_start"])
    # Whether the result is a list must not depend on the number of keys in a script's input.
    if len(arguments) > 1 or len(keys) > 1 or inputs.STDIN_PATH in arguments:
        if start["follow"]:
            raise click.UsageError("--follow takes one issue.")
        _apply_batch(keys, change, start["preview"])
    elif start["preview"]:
        print_preview(api.post(Preview, f"/v1/issues/{keys[0]}/preview", change))
    else:
        issue = api.patch(ChangedIssue, f"/v1/issues/{keys[0]}", change)
        print_change(issue, issue["change_id"], _format_outcome(issue, issue["change_id"]), start["follow"])


def print_preview(preview: Preview) -> None:
    print_result(preview, *formatting.format_preview(preview))


def print_change(issue: IssueSummary, change_id: str | None, headline: str, follow: bool) -> None:
    """Print a committed change with its deliveries. With `follow`, then follow the issue."""
    explanation = _fetch_explanation(issue, change_id)
    deliveries = explanation["entry"]["deliveries"] if explanation else []
    lines = [headline, *(_format_deliveries(explanation) if explanation else [])]
    print_result({**issue, "change_id": change_id, "deliveries": deliveries}, *lines, streaming=follow)
    if follow and explanation:
        follow_entry(explanation["entry"])


def _parse_issue_keys(arguments: Sequence[str]) -> list[str]:
    """Return the distinct keys in uppercase, and ids in lowercase."""
    texts = (
        inputs.read_text(argument) if argument == inputs.STDIN_PATH else argument for argument in arguments
    )
    keys = dict.fromkeys(
        options.parse_key(key).upper() for text in texts for key in text.replace(",", " ").split()
    )
    if not keys:
        raise InvalidInputError("No issue was named.")
    if len(keys) > limits.MAX_BATCH_ISSUES:
        raise InvalidInputError(
            f"That is {len(keys):,} issues, and a batch is limited to {limits.MAX_BATCH_ISSUES}."
        )
    return [lookup.parse_id(key) or key for key in keys]


def _apply_batch(keys: list[str], change: IssueFields, preview: bool) -> None:
    path = "/v1/issues/batch/preview" if preview else "/v1/issues/batch"
    results = api.post(Page[BatchResult], path, BatchUpdate(issue_ids=keys, change=change))["items"]
    json_results, lines = [], []
    is_router_current = True
    for key, result in zip(keys, results, strict=True):
        explanation = None
        if result["problem"]:
            lines.append(f"{key} cannot be changed: {result['problem']['detail']}")
        elif result["preview"]:
            lines.append(f"{key}: " + "\n".join(formatting.format_preview(result["preview"])))
        elif result["issue"]:
            lines.append(_format_outcome(result["issue"], result["change_id"]))
            # While the router lags, each of up to 500 requests would wait for it in turn.
            if is_router_current and (
                explanation := _fetch_explanation(result["issue"], result["change_id"])
            ):
                is_router_current = explanation["rule"] is not None
                lines += _format_deliveries(explanation)
        json_results.append(
            {**result, "deliveries": explanation["entry"]["deliveries"] if explanation else []}
        )
    print_result(json_results, *lines)
    if failure_count := sum(result["problem"] is not None for result in results):
        error_type = PartialBatchError if failure_count < len(results) and not preview else CliError
        raise error_type(f"{failure_count} of {format_count(len(results), 'issue')} cannot be changed.")


def _format_outcome(issue: IssueSummary, change_id: str | None) -> str:
    return f"{'Changed' if change_id else 'Nothing to change in'} {formatting.format_issue_headline(issue)}"


def _fetch_explanation(issue: IssueSummary, change_id: str | None) -> Explanation | None:
    if change_id is None or issue["assignee"] is None or issue["assignee"]["type"] == "member":
        return None
    try:
        return api.get(Explanation, f"/v1/triggers/{change_id}/explanation")
    except CliError as error:
        # The change is committed, so the command must not fail.
        print_warnings(f"The change is applied, but its deliveries could not be fetched: {error.message}")
        return None


def _format_deliveries(explanation: Explanation) -> list[str]:
    entry = explanation["entry"]
    if explanation["rule"] is None:
        return [formatting.format_unrouted_notice(entry["id"])]
    return [*map(formatting.format_delivery, entry["deliveries"])] or ["  -> This starts no run."]

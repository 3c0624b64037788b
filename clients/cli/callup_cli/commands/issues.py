"""`callup issue`."""

from itertools import islice
from typing import TypedDict, Unpack

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import IssueFields, omit_none
from callup_cli.client.responses import Change, ChangedIssue, Entry, Issue, IssueSummary, Preview
from callup_cli.commands.issue_changes import (
    StartOptions,
    apply_change,
    print_change,
    print_preview,
    start_options,
)
from callup_cli.terminal import print_stderr
from callup_cli.ui import completion, formatting, inputs, options
from callup_cli.ui.output import (
    Columns,
    Group,
    format_fields,
    format_section,
    format_time,
    print_list,
    print_result,
    quote_text,
    truncate_text,
)
from callup_contracts.states import Priority, StatusCategory
lazy from callup_cli.ui import following
lazy from callup_cli.ui.labels import create_name_lookup

_RECENT_ENTRY_COUNT = 10
_COLUMNS: Columns[IssueSummary] = {
    "KEY": lambda issue: issue["key"],
    "STATUS": lambda issue: issue["status"],
    "PRIORITY": lambda issue: None if issue["priority"] == "none" else issue["priority"],
    "ASSIGNEE": lambda issue: issue["assignee"]["name"] if issue["assignee"] else None,
    "RUNS": lambda issue: [
        f"{run['agent_name']} {'needs approval' if run['needs_approval'] else run['state']}"
        for run in issue["active_runs"]
    ],
    "TITLE": lambda issue: truncate_text(issue["title"], 80),
}

_issues_argument = click.argument(
    "keys", metavar="ISSUE...", nargs=-1, required=True, shell_complete=completion.create_completer("issue")
)
_field_options = options.combine_decorators(
    options.add_text_options("description", "The description, in Markdown."),
    completion.add_name_option("--status", kind="status", help="A status, built in or custom."),
    click.option("--priority", type=options.LiteralChoice(Priority), help="A higher priority runs first."),
    completion.add_name_option(
        "--assignee", kind="mentionable", help="A member, agent or squad, by name or id, or `me`."
    ),
    completion.add_name_option("--project", kind="project", help="Its project. Empty for none."),
)
_filter_options = options.combine_decorators(
    completion.add_name_option("--status", kind="status", help="Filter by status."),
    click.option(
        "--category", type=options.LiteralChoice(StatusCategory), help="Filter by the status's category."
    ),
    click.option("--priority", type=options.LiteralChoice(Priority), help="Filter by priority."),
    completion.add_name_option(
        "--assignee", kind="mentionable", help="Filter by assignee: a member, agent or squad, or `me`."
    ),
    click.option("--unassigned", is_flag=True, help="Only issues with no assignee."),
    completion.add_name_option("--project", kind="project", help="Filter by project."),
    options.add_limit_options(),
)


class _ChangeOptions(StartOptions):
    """`_field_options` and `start_options`."""

    description: str | None
    description_file: str | None
    status: str | None
    priority: str | None
    assignee: str | None
    project: str | None


class _FilterOptions(TypedDict):
    status: str | None
    category: str | None
    priority: str | None
    assignee: str | None
    unassigned: bool
    project: str | None
    limit: int | None


issue_group = Group(
    "issue",
    help="""Create, find, assign and follow issues.

    ISSUE is a case-insensitive key such as CAL-42, or an id. Several issues change as a batch, with a result
    for each, and `-` reads them from standard input.
    """,
)


@issue_group.command("list")
@_filter_options
def list_issues(**filters: Unpack[_FilterOptions]) -> None:
    """List issues, newest first."""
    _print_issues(None, filters)


@issue_group.command("search")
@click.argument("terms", metavar="WORDS...", nargs=-1, required=True)
@_filter_options
def search_issues(terms: tuple[str, ...], **filters: Unpack[_FilterOptions]) -> None:
    """List the issues that match the search terms."""
    _print_issues(" ".join(terms), filters)


@issue_group.command("show")
@completion.issue_argument
@click.option(
    "--all", "show_all", is_flag=True, help=f"Its whole timeline, not the last {_RECENT_ENTRY_COUNT} entries."
)
def show_issue(key: str, show_all: bool) -> None:
    """Show an issue, its unfinished runs and its timeline."""
    issue = api.get(Issue, f"/v1/issues/{key}")
    limit = None if show_all else _RECENT_ENTRY_COUNT
    newest_first = api.iterate_with_lookahead(Entry, f"/v1/issues/{key}/timeline", limit, order="newest")
    entries = list(islice(newest_first, limit))[::-1]
    status, category, assignee = issue["status"], issue["category"], issue["assignee"]
    fields = {
        "Status": status if status == category else f"{status} ({category})",
        "Priority": issue["priority"],
        "Assignee": f"{assignee['name']} ({assignee['type']})" if assignee else "nobody",
        "Project": create_name_lookup("project")(issue["project_id"]),
        "Created": f"{format_time(issue['created_at'])} by {issue['creator']['name']}",
    }
    print_result(
        {**issue, "timeline": entries},
        f"{issue['key']}: {issue['title']}",
        *format_fields(fields),
        *format_section("Description", quote_text(formatting.strip_mention_links(issue["description"]))),
        *format_section(
            "Unfinished runs", [line for run in issue["active_runs"] for line in formatting.format_run(run)]
        ),
        *format_section("Timeline", formatting.format_entries(entries)),
    )
    if next(newest_first, None):
        print_stderr(f"These are the last {_RECENT_ENTRY_COUNT} entries. For the earlier ones, give --all.")


@issue_group.command("create")
@click.argument("title_argument", metavar="[TITLE]", required=False)
@click.option("--title", help="The title, as an option.")
@_field_options
@start_options
def create_issue(title_argument: str | None, title: str | None, **change: Unpack[_ChangeOptions]) -> None:
    """Create an issue. Assigning it to an agent or a squad starts a run."""
    if (title_argument is None) == (title is None):
        raise click.UsageError("Give the issue one title.")
    fields = _build_fields(change) | IssueFields(
        title=title_argument or title or "", start=not change["no_start"]
    )
    if change["preview"]:
        print_preview(api.post(Preview, "/v1/issues/preview", fields))
    else:
        issue = api.post(ChangedIssue, "/v1/issues", fields)
        print_change(
            issue, issue["change_id"], f"Created {formatting.format_issue_headline(issue)}", change["follow"]
        )


@issue_group.command("update")
@_issues_argument
@click.option("--title", help="A new title.")
@_field_options
@click.option("--unassign", is_flag=True, help="Remove the assignee.")
@start_options
def update_issues(
    keys: tuple[str, ...], title: str | None, unassign: bool, **change: Unpack[_ChangeOptions]
) -> None:
    """Change any fields of issues."""
    if unassign and change["assignee"] is not None:
        raise click.UsageError("Give --assignee or --unassign, not both.")
    fields = omit_none(IssueFields(title=title)) | _build_fields(change)
    if unassign:
        fields["assignee"] = None
    apply_change(keys, fields, change)


@issue_group.command("assign")
@_issues_argument
@completion.add_name_option("--to", kind="mentionable", help="A member, agent or squad, or `me`.")
@click.option("--to-id", metavar="ID", help="The assignee's id, for scripts.")
@click.option("--unassign", is_flag=True, help="Remove the assignee.")
@start_options
def assign_issues(
    keys: tuple[str, ...], to: str | None, to_id: str | None, unassign: bool, **start: Unpack[StartOptions]
) -> None:
    """Assign issues. An agent or a squad starts, unless the issue is in the backlog.

    Changing the assignee does not stop a run that has started: `callup run stop` does.
    """
    if [to is not None, to_id is not None, unassign].count(True) != 1:
        raise click.UsageError("Give one of --to, --to-id and --unassign.")
    assignee = None
    if to is not None:
        assignee = lookup.resolve_mentionable(to)
    elif to_id is not None:
        assignee = lookup.resolve_mentionable_id(to_id)
    apply_change(keys, IssueFields(assignee=assignee), start)


@issue_group.command("status")
@_issues_argument
@completion.add_name_argument("status")
@start_options
def set_status(keys: tuple[str, ...], name: str, **start: Unpack[StartOptions]) -> None:
    """Set the status of issues. Leaving the backlog starts an assigned agent or squad."""
    apply_change(keys, IssueFields(status=lookup.resolve_id("status", name)), start)


@issue_group.command("start")
@completion.issue_argument
@options.preview_flag
@options.follow_flag
def start_issue(key: str, preview: bool, follow: bool) -> None:
    """Start the assigned agent or squad now, in any status."""
    if preview:
        print_preview(api.post(Preview, f"/v1/issues/{key}/start/preview"))
    else:
        issue = api.get(Issue, f"/v1/issues/{key}")
        change = api.post(Change, f"/v1/issues/{key}/start")
        print_change(issue, change["id"], f"Asked to start {formatting.format_issue_headline(issue)}", follow)


@issue_group.command("follow")
@completion.issue_argument
@click.option("--steps", is_flag=True, help="Also print each step of its runs.")
@click.option("--until-idle", is_flag=True, help="Exit once no run is waiting or executing.")
def follow_issue(key: str, steps: bool, until_idle: bool) -> None:
    """Print an issue's comments, receipts and runs as they happen, until Ctrl-C.

    It reconnects after a lost connection, with no gaps or duplicates. As JSON, each item is one line.
    """
    issue = api.get(Issue, f"/v1/issues/{key}")
    print_stderr(f"Following {formatting.format_issue_headline(issue)}")
    following.follow_issue(issue["id"], _RECENT_ENTRY_COUNT, steps, until_idle)


@issue_group.command("delete")
@completion.issue_argument
@options.yes_flag
def delete_issue(key: str, yes: bool) -> None:
    """Delete an issue with its comments and logs, and cancel its unfinished runs."""
    issue = api.get(Issue, f"/v1/issues/{key}")
    inputs.require_confirmation(f"Delete {issue['key']}, {issue['title']!r}, with all its comments?", yes)
    api.delete(f"/v1/issues/{issue['id']}")
    print_result(issue, f"Deleted {issue['key']}.")


def _build_fields(change: _ChangeOptions) -> IssueFields:
    description = inputs.resolve_text(change["description"], change["description_file"])
    fields = omit_none(IssueFields(description=description, priority=change["priority"]))
    if change["status"] is not None:
        fields["status"] = lookup.resolve_id("status", change["status"])
    if change["assignee"] is not None:
        fields["assignee"] = lookup.resolve_mentionable(change["assignee"])
    if change["project"] is not None:
        fields["project_id"] = lookup.resolve_id("project", change["project"]) if change["project"] else None
    return fields


def _print_issues(search_text: str | None, filters: _FilterOptions) -> None:
    query = omit_none({"q": search_text, "category": filters["category"], "priority": filters["priority"]})
    if filters["unassigned"] and filters["assignee"] is not None:
        raise click.UsageError("Give --assignee or --unassigned, not both.")
    if filters["unassigned"]:
        query["assignee_id"] = "none"
    if filters["assignee"] is not None:
        query["assignee_id"] = lookup.resolve_mentionable(filters["assignee"])["id"]
    if filters["status"] is not None:
        query["status"] = lookup.resolve_id("status", filters["status"])
    if filters["project"] is not None:
        query["project_id"] = lookup.resolve_id("project", filters["project"])
    empty_message = "No issue matches." if query else "There are no issues. `callup issue create` adds one."
    issues = api.iterate_with_lookahead(IssueSummary, "/v1/issues", filters["limit"], **query)
    print_list(issues, _COLUMNS, empty_message, filters["limit"])

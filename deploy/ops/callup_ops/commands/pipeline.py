"""The `callup ops` commands that inspect and repair the pipeline: lag, dead letters and parked keys."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

import click
from pydantic_core import to_jsonable_python

from callup_cli.errors import InvalidInputError
from callup_cli.ui import options
from callup_cli.ui.inputs import require_confirmation
from callup_cli.ui.output import (
    Columns,
    Command,
    Group,
    format_count,
    format_fields,
    format_section,
    format_table,
    format_time,
    print_list,
    print_result,
    quote_text,
    truncate_text,
)
from callup_ops.commands.execution import directory_option, run_operation
lazy from callup_comments.runs.backlog import list_longest_waiting_deliveries
lazy from callup_ops.pipeline_admin import (
    ConsumerLag,
    DeadLetterEntry,
    OutboxBacklog,
    PipelineAdmin,
    RefusedKey,
    TriggerGap,
)

type ParkableTopic = Literal["triggers", "commands", "results", "steps"]

_CONSUMER_LAG_COLUMNS: Columns[ConsumerLag] = {
    "TOPIC": lambda lag: lag.topic,
    "READER": lambda lag: lag.service,
    "UNREAD": lambda lag: lag.records,
}
_OUTBOX_COLUMNS: Columns[OutboxBacklog] = {
    "OUTBOX": lambda backlog: backlog.service,
    "UNSENT": lambda backlog: backlog.commits,
    "SINCE": lambda backlog: format_time(backlog.since),
}
_REFUSED_KEY_COLUMNS: Columns[RefusedKey] = {
    "REFUSED BY TOPIC": lambda refused: refused.topic,
    "KEY": lambda refused: refused.key,
    "RECORDS": lambda refused: refused.count,
    "CAUSE": lambda refused: refused.cause,
}
_TRIGGER_GAP_COLUMNS: Columns[TriggerGap] = {
    "ISSUE": lambda gap: gap.issue_id,
    "LOST TRIGGER": lambda gap: gap.missing_number,
    "SINCE": lambda gap: format_time(gap.since),
}
_DEAD_LETTER_COLUMNS: Columns[DeadLetterEntry] = {
    "ID": lambda entry: entry.id,
    "TOPIC": lambda entry: entry.content.topic,
    "CAUSE": lambda entry: entry.content.cause,
    "KEY": lambda entry: truncate_text(entry.content.key),
    "AT": lambda entry: format_time(entry.at),
}

_parked_key_arguments = options.combine_decorators(
    click.argument("topic", type=options.LiteralChoice(ParkableTopic)), click.argument("key")
)


@dataclass(frozen=True, kw_only=True)
class _LagReport:
    # Quoted, because `dataclass` evaluates annotations, which would resolve the lazy imports.
    unread: "list[ConsumerLag]"  # noqa: UP037
    unsent: "list[OutboxBacklog]"  # noqa: UP037
    refused: "list[RefusedKey]"  # noqa: UP037
    trigger_gaps: "list[TriggerGap]"  # noqa: UP037


@click.command("lag", cls=Command)
@directory_option
def show_lag(directory: Path | None) -> None:
    """Show each service's consumer lag and outbox backlog.

    Also lists records that Kafka refused and triggers that it lost. Both are retried automatically.
    """

    async def collect_report(admin: PipelineAdmin) -> _LagReport:
        return _LagReport(
            unread=await admin.get_consumer_lag(),
            unsent=await admin.get_outbox_backlog(),
            refused=await admin.list_refused_keys(),
            trigger_gaps=await admin.list_trigger_gaps(),
        )

    report = _run_admin_operation(directory, collect_report)
    lines = [
        *format_table(report.unread, _CONSUMER_LAG_COLUMNS),
        "",
        *format_table(report.unsent, _OUTBOX_COLUMNS),
    ]
    if report.refused:
        lines += ["", *format_table(report.refused, _REFUSED_KEY_COLUMNS)]
    if report.trigger_gaps:
        lines += ["", *format_table(report.trigger_gaps, _TRIGGER_GAP_COLUMNS)]
    print_result(to_jsonable_python(report), *lines)


@click.command("waiting", cls=Command)
@click.option("--limit", type=click.IntRange(1, 500), metavar="N", default=10, help="At most N (10).")
@directory_option
def list_waiting(limit: int, directory: Path | None) -> None:
    """Show the deliveries that have waited longest, one for each waiting run, and why they wait."""
    print_list(
        run_operation(
            directory,
            lambda operator: list_longest_waiting_deliveries(
                operator.db, operator.service.directories, limit
            ),
        ),
        {
            "SINCE": lambda waiting: format_time(waiting.since),
            "WORKSPACE": lambda waiting: waiting.workspace_id,
            "ISSUE": lambda waiting: waiting.issue_key,
            "AGENT": lambda waiting: waiting.agent_name,
            "WHY": lambda waiting: waiting.reason,
        },
        "Nothing waits.",
        serialize=to_jsonable_python,
    )


@click.command("republish", cls=Command)
@click.option(
    "--minutes", type=click.IntRange(1, 1440), metavar="N", default=1440, help="Only the last N minutes."
)
@options.yes_flag
@directory_option
def republish_events(minutes: int, yes: bool, directory: Path | None) -> None:
    """Publish the last day's events again, as for a new, empty Kafka.

    No run executes twice. Consumers of the public topics receive duplicates, with the same ids.
    """
    require_confirmation(
        f"This publishes the events of the last {format_count(minutes, 'minute')} again.", yes
    )
    since = datetime.now(UTC) - timedelta(minutes=minutes)
    row_count = _run_admin_operation(directory, lambda admin: admin.republish_outbox_rows(since))
    message = f"The services will publish {format_count(row_count, 'commit')} again. See `callup ops lag`."
    print_result({"commits": row_count}, message)


dead_letters_group = Group(
    "dead-letters", help="Records that a service could not parse. They are retained for 30 days."
)


@dead_letters_group.command("list")
@click.option("--replayed", is_flag=True, help="List those that have been replayed.")
@options.add_limit_options()
@directory_option
def list_dead_letters(replayed: bool, limit: int | None, directory: Path | None) -> None:
    """List the dead letters that have not been replayed, oldest first."""

    async def collect_entries(admin: PipelineAdmin) -> list[DeadLetterEntry]:
        return [entry async for entry in admin.iterate_dead_letters() if entry.replayed == replayed]

    entries = sorted(_run_admin_operation(directory, collect_entries), key=lambda entry: entry.at)
    print_list(
        entries, _DEAD_LETTER_COLUMNS, "There are no dead letters.", limit, serialize=_serialize_metadata
    )


@dead_letters_group.command("show")
@click.argument("entry_id", metavar="ID")
@directory_option
def show_dead_letter(entry_id: str, directory: Path | None) -> None:
    """Show a dead letter with its record."""
    [entry] = _run_admin_operation(directory, lambda admin: admin.get_dead_letters([entry_id]))
    metadata, value = _serialize_metadata(entry), _decode_value(entry.content.value)
    lines = format_fields({name.title(): field for name, field in metadata.items()})
    print_result(metadata | {"value": value}, *lines, *quote_text(value))


@dead_letters_group.command("replay")
@click.argument("entry_ids", metavar="[ID]...", nargs=-1)
@click.option("--all", "select_all", is_flag=True, help="All that are neither truncated nor replayed.")
@directory_option
def replay_dead_letters(entry_ids: tuple[str, ...], select_all: bool, directory: Path | None) -> None:
    """Publish dead letters to their original topics. One that still cannot be parsed gets a new id."""
    if select_all == bool(entry_ids):
        raise InvalidInputError("Give either the ids of dead letters or --all.")

    async def replay_selected(admin: PipelineAdmin) -> list[str]:
        if select_all:
            entries = [
                entry
                async for entry in admin.iterate_dead_letters()
                if not (entry.replayed or entry.content.cut)
            ]
        else:
            entries = await admin.get_dead_letters(list(entry_ids))
        for entry in entries:
            await admin.replay_dead_letter(entry)
        return [entry.id for entry in entries]

    replayed_ids = _run_admin_operation(directory, replay_selected)
    print_result({"replayed": replayed_ids}, f"Replayed {format_count(len(replayed_ids), 'dead letter')}.")


parked_group = Group(
    "parked", help="Keys (issues, runtimes or runs) whose records wait, in order, behind one that failed."
)


@parked_group.command("list")
@directory_option
def list_parked_keys(directory: Path | None) -> None:
    """List the parked keys."""
    print_list(
        _run_admin_operation(directory, lambda admin: admin.list_parked_keys()),
        {
            "TOPIC": lambda parked: parked.topic,
            "KEY": lambda parked: parked.key,
            "RECORDS": lambda parked: parked.count,
            "CAUSE": lambda parked: parked.cause,
            "REPLAYING": lambda parked: parked.replay,
            "SINCE": lambda parked: format_time(parked.parked_at),
        },
        "No key is parked.",
        serialize=to_jsonable_python,
    )


@parked_group.command("show")
@_parked_key_arguments
@click.option("--limit", type=click.IntRange(1, 1000), metavar="N", default=10, help="At most N (10).")
@directory_option
def show_parked_records(topic: ParkableTopic, key: str, limit: int, directory: Path | None) -> None:
    """Show a key's parked records, oldest first."""
    records = _run_admin_operation(
        directory, lambda admin: admin.list_parked_records(topic, key.strip(), limit)
    )
    json_records, lines = [], []
    for record in records.values():
        value = _decode_value(record.value)
        json_records.append(record._asdict() | {"value": value})
        lines += format_section(f"Partition {record.partition}, offset {record.offset}", quote_text(value))
    print_result(json_records, *lines[1:])


@parked_group.command("replay")
@_parked_key_arguments
@directory_option
def replay_parked_key(topic: ParkableTopic, key: str, directory: Path | None) -> None:
    """Process a key's records again, after the bug is fixed. If they fail again, they stay parked."""
    _run_admin_operation(directory, lambda admin: admin.replay_key(topic, key.strip()))
    print_result({}, "The service will replay the key within a few seconds. See `callup ops parked list`.")


@parked_group.command("skip")
@_parked_key_arguments
@options.yes_flag
@directory_option
def skip_parked_record(topic: ParkableTopic, key: str, yes: bool, directory: Path | None) -> None:
    """Move a key's oldest record to the dead letters, and replay the rest.

    On `triggers`, a record that the API wrote is published again, because its issue's later triggers need it.
    """
    require_confirmation("The record will have no effect unless its dead letter is replayed.", yes)
    _run_admin_operation(directory, lambda admin: admin.skip_parked_record(topic, key.strip()))
    print_result({}, "The record is now a dead letter, and the service will replay the rest.")


COMMANDS = (show_lag, list_waiting, dead_letters_group, parked_group, republish_events)


def _run_admin_operation[T](directory: Path | None, operation: Callable[[PipelineAdmin], Awaitable[T]]) -> T:
    return run_operation(directory, lambda operator: operation(PipelineAdmin(operator.service)))


def _serialize_metadata(entry: DeadLetterEntry) -> dict[str, object]:
    """Return every field except the record's value."""
    return {
        "id": entry.id,
        "at": entry.at.isoformat(),
        "replayed": entry.replayed,
        **entry.content.model_dump(exclude={"value"}),
    }


def _decode_value(value: bytes) -> str:
    return value.decode(errors="backslashreplace")

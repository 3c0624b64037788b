"""`callup events`: reads the public topics, as another team's consumer does."""

import asyncio
import json
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypedDict, get_args

import click

from callup_cli.terminal import print_stderr
from callup_cli.ui.output import Group, format_cell, print_result, truncate_text
from callup_contracts.topics import PublicTopic
from callup_ops.commands.execution import directory_option, translate_server_errors
lazy from callup_chassis.kafka.public_reader import read_public_topics
lazy from callup_chassis.observability import logs
lazy from callup_chassis.settings import KafkaSettings, load_from_environment
lazy from callup_local.environment import load_variables, parse_settings

_TOPICS: tuple[PublicTopic, ...] = get_args(PublicTopic)
_SUMMARY_FIELDS = ("key", "name", "title", "state", "kind", "body")


class _CloudEvent(TypedDict):
    """Not validated, so that an event of a newer type is printed too."""

    type: str
    time: str
    subject: str
    data: dict[str, object]


events_group = Group("events", help="Read the public events from Kafka.")


@events_group.command("tail")
@click.argument("topics", nargs=-1, type=click.Choice(_TOPICS, case_sensitive=False))
@click.option("--type", "pattern", metavar="PATTERN", default="*", help="Only these types, as in 'run.*'.")
@click.option("--from-start", is_flag=True, help="Start at the oldest retained event.")
@click.option("--no-follow", is_flag=True, help="Print all retained events, and exit.")
@directory_option
def tail_events(
    topics: tuple[PublicTopic, ...], pattern: str, from_start: bool, no_follow: bool, directory: Path | None
) -> None:
    """Print events as they are published, from all three topics or from those named.

    It needs only the `CALLUP_KAFKA_*` settings of an account that may read them, or --dir.
    """
    type_pattern = "callup." + pattern.strip().lower().removeprefix("callup.")

    async def print_events() -> None:
        settings = (
            parse_settings(load_variables(directory)) if directory else load_from_environment(KafkaSettings)
        )
        values = read_public_topics(
            settings, topics or _TOPICS, from_start=from_start or no_follow, follow=not no_follow
        )
        async for value in values:
            if value is not None:
                event: _CloudEvent = json.loads(value)
                if fnmatchcase(event["type"], type_pattern):
                    print_result(event, _format_event(event), streaming=True)
            elif not no_follow:
                print_stderr("Waiting for events. Ctrl-C ends it.")

    # aiokafka's log would obscure the one-line error message.
    logs.configure_logging("operator", "critical")
    with translate_server_errors(directory):
        asyncio.run(print_events())


def _format_event(event: _CloudEvent) -> str:
    summary = " ".join(
        format_cell(event["data"][name]) for name in _SUMMARY_FIELDS if event["data"].get(name)
    )
    return f"{event['time'][:19]}Z  {event['type']:24} {event['subject']}  {truncate_text(summary)}".rstrip()

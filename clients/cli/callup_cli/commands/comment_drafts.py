"""The options of a new comment, and the request that they produce."""

from typing import NamedTuple, TypedDict

import click

from callup_cli.client import api, lookup
from callup_cli.client.bodies import CommentFields, omit_none
from callup_cli.client.responses import Preview, Run, Target
from callup_cli.commands.attachments import validate_files
from callup_cli.errors import InvalidInputError
from callup_cli.terminal import print_warnings
from callup_cli.ui import completion, inputs, options
from callup_contracts.states import DeliveryMode

draft_options = options.combine_decorators(
    options.text_or_file,
    click.option(
        "--attach", type=click.Path(dir_okay=False), multiple=True, help="Attach a file. Repeatable."
    ),
    click.option(
        "--deliver",
        metavar="[AGENT=]CHOICE",
        multiple=True,
        help="How it reaches an agent that is running: steer (add to current run), "
        "after (start after this run), restart (stop and start over) or skip. "
        "Without AGENT, it applies to all. Repeatable.",
    ),
    completion.add_name_option(
        "--skip", kind="mentionable", multiple=True, help="Do not start this agent or squad. Repeatable."
    ),
    click.option(
        "--seen-run",
        metavar="RUN",
        type=options.parse_key,
        multiple=True,
        help="The run to steer or restart. If it has ended, a later run is not affected.",
    ),
    options.preview_flag,
    options.follow_flag,
)


class DraftOptions(TypedDict):
    text: str | None
    file: str | None
    attach: tuple[str, ...]
    deliver: tuple[str, ...]
    skip: tuple[str, ...]
    seen_run: tuple[str, ...]
    preview: bool
    follow: bool


class _DeliveryChoice(NamedTuple):
    recipient: str
    """The name of an agent or a squad. Empty means all targets."""
    choice: DeliveryMode


def build_comment_fields(issue_key: str, parent_id: str | None, draft: DraftOptions) -> CommentFields:
    """Build the request, except for `attachment_ids`. The files are validated, and not uploaded."""
    choices = _parse_choices(draft)
    validate_files(draft["attach"])
    fields = omit_none(
        CommentFields(body=inputs.read_comment_body(draft["text"], draft["file"]), parent_id=parent_id)
    )
    seen_runs = [api.get(Run, f"/v1/runs/{run_id}") for run_id in draft["seen_run"]]
    if choices:
        preview = api.post(Preview, f"/v1/issues/{issue_key}/comments/preview", fields)
        fields["delivery"] = _resolve_choices(choices, preview["targets"])
    fields["seen_runs"] = {run["agent_id"]: run["id"] for run in seen_runs}
    return fields


def remove_steer_choice(preview: Preview) -> None:
    """Correct the preview of a comment whose files are not uploaded: only text can steer a run."""
    for target in preview["targets"]:
        target["options"] = [choice for choice in target["options"] if choice != "steer"]
        if target["default"] == "steer":
            target["default"] = "after"


def _parse_choices(draft: DraftOptions) -> list[_DeliveryChoice]:
    choice_type = options.LiteralChoice(DeliveryMode)
    choices = []
    for argument in draft["deliver"]:
        recipient, _, choice = argument.rpartition("=")
        choices.append(
            _DeliveryChoice(recipient=recipient.strip(), choice=choice_type.convert(choice, None, None))
        )
    return [*choices, *(_DeliveryChoice(recipient=name, choice="skip") for name in draft["skip"])]


def _resolve_choices(choices: list[_DeliveryChoice], targets: list[Target]) -> dict[str, DeliveryMode]:
    """Return the choice for each agent id. A choice for one recipient overrides the choice for all."""
    defaults: set[DeliveryMode] = {choice for recipient, choice in choices if not recipient}
    if len(defaults) > 1:
        raise InvalidInputError("--deliver has more than one choice for all agents.")
    overrides: dict[str, DeliveryMode] = {}
    for recipient, choice in choices:
        if recipient and overrides.setdefault(_resolve_agent_id(recipient, targets), choice) != choice:
            raise InvalidInputError(f"There are two different choices for {recipient}.")
    return {target["agent_id"]: choice for target in targets for choice in defaults} | overrides


def _resolve_agent_id(name: str, targets: list[Target]) -> str:
    recipient = lookup.resolve_mentionable(name)
    if recipient["type"] == "member":
        raise InvalidInputError(f"{name} is a person, and only agents are started.")
    for target in targets:
        if recipient["id"] in (target["agent_id"], target["squad_id"]):
            return target["agent_id"]
    print_warnings(f"This comment does not go to {name}, so the choice for {name} has no effect.")
    return recipient["id"]

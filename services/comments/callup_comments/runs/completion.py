"""The effects of a finished run: its output as a comment, a failure report, and inbox items."""

from callup_chassis.directory_cache import DirectoryCache
from callup_comments.comments.writes import append_comment, derive_report_comment_id
from callup_comments.core.principals import build_run_actor
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.inbox.notifications import add_inbox_item
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.write_context import IssueWriteContext
from callup_comments.mentions.parser import ParsedText, parse_markdown_or_note
from callup_comments.runs.models import StoredRun
from callup_comments.runs.outputs import discard_outputs, store_inline_output
from callup_comments.timeline import repository as timeline_repository
from callup_comments.timeline.repository import EntryMap
from callup_contracts import limits
from callup_contracts.api.common import normalize_text
from callup_contracts.directory import Directory, Ref
from callup_contracts.mentions import build_mention_link
from callup_contracts.messaging.content_keys import derive_output_comment_id
from callup_contracts.messaging.results import IssueProgress
from callup_contracts.runs import Attachment, RunDetail

_LONG_OUTPUT_CHARACTERS = 2000
_TRUNCATION_NOTICE = "\n\n[The whole output is attached.]"


async def parse_long_outputs(
    directories: DirectoryCache, results: list[IssueProgress]
) -> dict[str, ParsedText]:
    """By run id. Parsing may take a second, so it must precede the pause of the workspace's writes."""
    parsed_outputs = {}
    for result in results:
        if result.run and result.output and len(result.output) > _LONG_OUTPUT_CHARACTERS:
            directory = await directories.get_latest(result.workspace_id)
            if directory:
                parsed_outputs[result.run.id] = await _parse_output(
                    normalize_text(result.output), directory, result.run
                )
    return parsed_outputs


async def handle_run_finished(
    uow: UnitOfWork,
    directory: Directory,
    issue: StoredIssue,
    run: StoredRun,
    *,
    output: str | None,
    parsed_output: ParsedText | None,
    uploads: list[Attachment],
) -> None:
    """`uploads` are the copies of the full output that the runtime uploaded, if `output` is an excerpt.

    `parsed_output` is the result of `parse_long_outputs` for this run, if it has one.
    """
    output = normalize_text(output or "")
    should_post_output = bool(output.strip()) and not await timeline_repository.has_comment_by_run(
        uow.db, issue.id, run.id
    )
    discard_outputs(uow, issue.id, uploads[1:] if should_post_output else uploads)
    is_final_failure = run.state == "failed" and run.retried_as is None
    is_over_budget = run.state == "cancelled" and run.reason == "budget" and run.started_at is not None
    if not (should_post_output or is_final_failure or is_over_budget):
        return
    actor = build_run_actor(directory, run.to_permissions())
    write = IssueWriteContext(uow=uow, directory=directory, issue=issue, actor=actor, trace_id=run.trace_id)
    parent = await uow.get_map(EntryMap).get(run.last_comment_id) if run.last_comment_id else None
    if parent and parent.deleted:
        parent = None
    if should_post_output:
        attachments = uploads[:1]
        if not attachments and len(encoded_output := output.encode()) > limits.MAX_TEXT_BYTES:
            attachments = [store_inline_output(uow, run, encoded_output)]
        text = parsed_output or await _parse_output(output, directory, run)
        append_comment(write, derive_output_comment_id(run.id), text, parent, attachments=attachments)
    if is_final_failure or is_over_budget:
        add_inbox_item(uow, issue, "failed", run.actor_ids, actor.author, cause=run.id, run_id=run.id)
    if is_final_failure and run.asker_ids:
        report = _build_failure_report(directory, run)
        append_comment(write, derive_report_comment_id(run.id), report, parent, is_report=True)


async def _parse_output(output: str, directory: Directory, run: RunDetail) -> ParsedText:
    """An output cannot be rejected, so one that exceeds a limit is truncated or posted as a note."""
    if len(encoded_output := output.encode()) > limits.MAX_TEXT_BYTES:
        max_length = limits.MAX_TEXT_BYTES - len(_TRUNCATION_NOTICE)
        output = encoded_output[:max_length].decode(errors="ignore") + _TRUNCATION_NOTICE
    return await parse_markdown_or_note(output, directory, run.actor_ids, caller_id=run.id)


def _build_failure_report(directory: Directory, run: RunDetail) -> ParsedText:
    links = " ".join(
        build_mention_link("agent", agent_id, directory.get_name(agent_id)) for agent_id in run.asker_ids
    )
    return ParsedText(
        body=f"{links} My run for your request failed (`{run.reason}`), and will not be retried by itself.",
        mentions=[Ref(type="agent", id=agent_id) for agent_id in run.asker_ids],
    )

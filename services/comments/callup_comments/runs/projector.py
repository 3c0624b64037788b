"""Projects the scheduler's runs and deliveries into this service's database."""

import asyncio
from dataclasses import dataclass, field
from itertools import batched

from callup_chassis.directory_cache import DirectoryCache
from callup_comments.attachments import repository as attachments_repository
from callup_comments.core.database import build_sort_key
from callup_comments.core.jobs import enqueue_job
from callup_comments.core.unit_of_work import UnitOfWork
from callup_comments.erasure.models import ErasureJob
from callup_comments.inbox.notifications import add_inbox_item
from callup_comments.issues import repository as issues_repository
from callup_comments.issues.models import StoredIssue
from callup_comments.issues.repository import IssueMap
from callup_comments.mentions.parser import ParsedText
from callup_comments.runs import repository
from callup_comments.runs.approvals import request_pending_approvals
from callup_comments.runs.completion import handle_run_finished
from callup_comments.runs.models import RunVersion, StoredRun
from callup_comments.runs.repository import build_run_counter_id
from callup_comments.steps.repository import record_steer_read
from callup_comments.timeline import repository as timeline_repository
from callup_comments.timeline.models import EntryDeliveries
from callup_contracts import public
from callup_contracts.api.event_stream import LiveType
from callup_contracts.directory import Author, Directory
from callup_contracts.messaging.results import IssueProgress
from callup_contracts.runs import Attachment, DeliveryFacts, RunDetail, RunFacts
from callup_contracts.states import FINISHED_STATES

_ENTRIES_PER_ERASURE_JOB = 500


@dataclass(slots=True, kw_only=True)
class _ChangedDeliveries:
    entry: EntryDeliveries
    list_id: str
    agent_ids: set[str] = field(default_factory=set)


class RunProjector:
    """Applies only higher versions, so a run's end and its effects are staged once. Use it for one batch.

    The compare-and-set on each issue's run counter detects a concurrent projection of the same issue.
    """

    def __init__(
        self, uow: UnitOfWork, directories: DirectoryCache, parsed_outputs: dict[str, ParsedText]
    ) -> None:
        self._uow = uow
        self._directories = directories
        self._parsed_outputs = parsed_outputs
        self._stored_runs: dict[str, RunVersion] = {}
        self._changed_runs: dict[str, StoredRun] = {}
        self._entries: dict[str, EntryDeliveries] = {}
        self._changed_entries: dict[str, _ChangedDeliveries] = {}
        self._deleted_issue_ids: set[str] = set()
        self._uploaded_outputs: dict[str, list[Attachment]] = {}
        self._entry_ids_to_erase: dict[str, set[str]] = {}
        """By issue id. A result about deleted text means that the scheduler may have stored it again."""
        self.finished_runs: list[StoredRun] = []
        self.max_delivery_latency_seconds = 0.0
        """The longest time from a trigger to the first projection of one of its deliveries."""

    async def project_updates(self, updates: list[IssueProgress], *, use_cached_issues: bool) -> None:
        directories = await self._load_documents(updates, use_cached_issues=use_cached_issues)
        issues = self._uow.get_map(IssueMap)
        for update in updates:
            issue, directory = issues.get_loaded(update.issue_id), directories.get(update.workspace_id)
            if issue is None or directory is None:
                continue
            self._plan_erasure(update)
            for delivery in update.deliveries:
                self._project_delivery(directory, issue, delivery, update.trace_id)
            if update.run:
                await self._project_run(directory, issue, update.run, update.output)
        self._stage_writes()

    async def _load_documents(
        self, updates: list[IssueProgress], *, use_cached_issues: bool
    ) -> dict[str, Directory]:
        """Returns the directories by workspace id."""
        uow, issue_ids = self._uow, {update.issue_id for update in updates}
        issues = uow.get_map(IssueMap)
        if use_cached_issues:
            issues.load_cached(issue_ids)
        directories, *_ = await asyncio.gather(
            self._directories.get_latest_many(update.workspace_id for update in updates),
            issues.load_partial(issue_ids),
            uow.counters.load(build_run_counter_id(issue_id) for issue_id in issue_ids),
        )
        runs = [update.run for update in updates if update.run]
        entry_ids = {delivery.trigger_id for update in updates for delivery in update.deliveries}
        # A cached issue may be stale. The erasure job increments the counter's version, so `deleted` is read
        # after the counter.
        (
            self._stored_runs,
            self._entries,
            self._deleted_issue_ids,
            self._uploaded_outputs,
        ) = await asyncio.gather(
            repository.load_run_versions(uow.db, {run.id for run in runs}),
            timeline_repository.load_entry_deliveries(uow.db, entry_ids),
            issues_repository.find_deleted_issue_ids(uow.db, issue_ids),
            attachments_repository.load_run_outputs(
                uow.db, [run.id for run in runs if run.state in FINISHED_STATES]
            ),
        )
        return directories

    def _plan_erasure(self, update: IssueProgress) -> None:
        is_issue_deleted = update.issue_id in self._deleted_issue_ids
        entry_ids = [
            delivery.trigger_id
            for delivery in update.deliveries
            if is_issue_deleted or ((entry := self._entries.get(delivery.trigger_id)) and entry.deleted)
        ]
        if is_issue_deleted or entry_ids:
            self._entry_ids_to_erase.setdefault(update.issue_id, set()).update(entry_ids)

    async def _project_run(
        self, directory: Directory, issue: StoredIssue, detail: RunDetail, output: str | None
    ) -> None:
        previous = self._changed_runs.get(detail.id) or self._stored_runs.get(detail.id)
        if detail.version <= (previous.version if previous else 0):
            return
        # StoredRun extends RunDetail, so it takes every field of `detail`.
        run = self._changed_runs[detail.id] = StoredRun(
            **dict(detail),
            workspace_id=issue.workspace_id,
            issue_key=issue.format_key(directory),
            place=build_sort_key(detail.created_at, detail.id),
            listed_in=issue.list_id,
        )
        is_issue_deleted = issue.id in self._deleted_issue_ids
        if is_issue_deleted:
            run.message, run.approvals = None, []
        has_just_finished = run.state in FINISHED_STATES and not (
            previous and previous.state in FINISHED_STATES
        )
        event_type: LiveType = "run.finished" if has_just_finished else "run.updated"
        self._publish_event(issue, public.RunEvent, event_type, run, subject_id=run.id, trace_id=run.trace_id)
        request_pending_approvals(self._uow, directory, issue, run)
        if not has_just_finished:
            return
        self.finished_runs.append(run)
        if not is_issue_deleted:
            await handle_run_finished(
                self._uow,
                directory,
                issue,
                run,
                output=output,
                parsed_output=self._parsed_outputs.get(run.id),
                uploads=self._uploaded_outputs.get(run.id, []),
            )

    def _project_delivery(
        self, directory: Directory, issue: StoredIssue, delivery: DeliveryFacts, trace_id: str
    ) -> None:
        entry = self._entries.get(delivery.trigger_id)
        previous = entry.deliveries.get(delivery.agent_id) if entry else None
        if entry is None or delivery.version <= (previous.version if previous else 0):
            return
        entry.deliveries[delivery.agent_id] = delivery
        changes = self._changed_entries.setdefault(
            entry.id, _ChangedDeliveries(entry=entry, list_id=issue.list_id)
        )
        changes.agent_ids.add(delivery.agent_id)
        if previous is None:
            latency = self._uow.now - (entry.edited_at or entry.created_at)
            self.max_delivery_latency_seconds = max(
                self.max_delivery_latency_seconds, latency.total_seconds()
            )
        elif previous.model_dump(exclude={"version"}) == delivery.model_dump(exclude={"version"}):
            return
        self._publish_event(
            issue, public.DeliveryEvent, "delivery.updated", delivery, subject_id=entry.id, trace_id=trace_id
        )
        if (
            (previous and previous.state == delivery.state)
            or entry.deleted
            or issue.id in self._deleted_issue_ids
        ):
            return
        if delivery.state == "read":
            record_steer_read(self._uow, delivery)
        elif delivery.state == "held" or (previous and delivery.state == "refused"):
            # One item for each run and set of actors, however many of the run's deliveries are affected.
            cause_id = (previous and previous.run_id) or delivery.run_id or delivery.trigger_id
            add_inbox_item(
                self._uow,
                issue,
                delivery.state,
                delivery.actor_ids,
                Author(type="agent", id=delivery.agent_id, name=directory.get_name(delivery.agent_id)),
                cause=(cause_id, *delivery.actor_ids),
                comment_id=entry.id if entry.type == "comment" else None,
            )

    def _publish_event(
        self,
        issue: StoredIssue,
        event_class: type[public.Envelope],
        event_type: LiveType,
        data: RunFacts | DeliveryFacts,
        *,
        subject_id: str,
        trace_id: str,
    ) -> None:
        """Notify the event stream, and publish on the public `runs` topic unless the issue is a chat."""
        uow = self._uow
        sequence = uow.counters.increment(build_run_counter_id(issue.id))
        uow.notify_streams(
            issue.workspace_id, event_type, issue_id=issue.id, subject_id=subject_id, audience=issue.audience
        )
        if not issue.chat:
            uow.publish_event(
                "runs",
                event_class,
                event_type,
                data,
                workspace_id=issue.workspace_id,
                subject=issue.id,
                sequence=sequence,
                trace_id=trace_id,
            )

    def _stage_writes(self) -> None:
        for issue_id, entry_ids in self._entry_ids_to_erase.items():
            is_issue_deleted = issue_id in self._deleted_issue_ids
            # A deleted issue needs a job for its runs even if no entry is affected.
            for batch in batched(entry_ids, _ENTRIES_PER_ERASURE_JOB, strict=False) if entry_ids else [()]:
                enqueue_job(
                    self._uow,
                    ErasureJob(issue_id=issue_id, whole_issue=is_issue_deleted, entry_ids=list(batch)),
                )
        for run in self._changed_runs.values():
            repository.save_run(self._uow, run, is_new=run.id not in self._stored_runs)
        for changes in self._changed_entries.values():
            timeline_repository.save_deliveries(self._uow, changes.entry, changes.agent_ids, changes.list_id)

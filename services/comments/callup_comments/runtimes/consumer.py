"""Projects the scheduler's presence records: which runtimes are online, and the tools that they report."""

from callup_chassis.observability.logs import log
from callup_comments.core.context import AppDependencies
from callup_comments.directory.editor import DirectoryEditor
from callup_comments.directory.quotas import QuotaExceededError
from callup_comments.runtimes import repository
from callup_comments.runtimes.models import StoredPresence
from callup_contracts.ids import generate_trace_id
from callup_contracts.messaging.results import RuntimePresence


async def apply_presence_reports(dependencies: AppDependencies, reports: list[RuntimePresence]) -> None:
    """Store each runtime's highest version, unless the stored one is at least as high."""
    versions = await repository.load_presence_versions(
        dependencies.db, (report.runtime_id for report in reports)
    )
    latest_reports = {
        report.runtime_id: report
        for report in sorted(reports, key=lambda report: report.version)
        if report.version > versions.get(report.runtime_id, 0)
    }.values()
    # Tools are stored first, so that a client that sees a runtime online also sees its tools.
    directories = await dependencies.directories.get_latest_many(
        report.workspace_id for report in latest_reports
    )
    for report in latest_reports:
        directory = directories.get(report.workspace_id)
        runtime = directory.runtimes.get(report.runtime_id) if directory else None
        if runtime and report.tools is not None and runtime.tools != report.tools:
            try:
                await _save_tools(dependencies, report)
            except QuotaExceededError as error:
                log.warning("runtime tools not stored", runtime_id=runtime.id, cause=str(error))
    async with dependencies.write_batcher.open_unit_of_work() as uow:
        for report in latest_reports:
            repository.upsert_presence(uow, _build_stored_presence(report))
            uow.notify_streams(report.workspace_id, "runtime.updated", subject_id=report.runtime_id)


async def _save_tools(dependencies: AppDependencies, report: RuntimePresence) -> None:
    write_batcher, workspace_id = dependencies.write_batcher, report.workspace_id
    async with write_batcher.pause_writes([workspace_id]), write_batcher.open_unit_of_work() as uow:
        editor = await DirectoryEditor.open(uow, dependencies.directories, workspace_id, generate_trace_id())
        if runtime := editor.directory.runtimes.get(report.runtime_id):
            editor.save(runtime, tools=report.tools)
            editor.request_reconciliation(runtime.id)


def _build_stored_presence(report: RuntimePresence) -> StoredPresence:
    return StoredPresence(
        id=report.runtime_id,
        workspace_id=report.workspace_id,
        version=report.version,
        online=report.online,
        capacity=report.capacity,
        steering=report.steering,
        spent=report.spent,
    )

"""Delivers the records of this gateway's `tasks` partition to their connections."""

import asyncio
import time
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import ValidationError

from callup_chassis.auth.agent_secrets import decrypt_secrets
from callup_chassis.auth.keyring import Keyring
from callup_chassis.errors import TransientError
from callup_chassis.kafka.records import ConsumedRecord
from callup_chassis.mongo.queries import Document
from callup_chassis.observability.logs import log
from callup_chassis.serialization import parse_document
from callup_chassis.service import Service
from callup_contracts import limits
from callup_contracts.directory import Directory
from callup_contracts.issues import IssueRecord
from callup_contracts.messaging.tasks import GATEWAY_ENVELOPE_ADAPTER, GatewayEnvelope, TaskDispatch
from callup_gateway.connection import Connection
from callup_gateway.connection_registry import ConnectionRegistry
from callup_gateway.task_builder import build_failure_report, build_missing_secrets_report, build_task_frame

_ISSUE_PROJECTION = dict.fromkeys(IssueRecord.model_fields, 1)


class _AddressedEnvelope(NamedTuple):
    connection: Connection
    envelope: GatewayEnvelope


class _PendingTask(NamedTuple):
    workspace_id: str
    task: TaskDispatch


@dataclass(frozen=True, kw_only=True)
class _TaskInputs:
    directories: dict[str, Directory]
    issues: dict[str, Document]
    """Each is parsed separately, so that an invalid document fails only its own task."""


class TaskConsumer:
    """Dropping a record is safe: a later probe detects the loss, and the scheduler resends it."""

    def __init__(self, service: Service, registry: ConnectionRegistry, keyring: Keyring) -> None:
        self._service, self._registry, self._keyring = service, registry, keyring
        self._issues = service.mongo.get_collection("comments", "issues")

    async def handle_records(self, records: list[ConsumedRecord]) -> None:
        addressed_envelopes = self._resolve_connections(records)
        started_at_ns = time.time_ns()
        pending_tasks = [
            _PendingTask(connection.address.workspace_id, envelope.message)
            for connection, envelope in addressed_envelopes
            if isinstance(envelope.message, TaskDispatch)
        ]
        shared_inputs: _TaskInputs | None = None
        is_database_available = True
        try:
            shared_inputs = await self._load_inputs(pending_tasks)
        except TransientError as error:
            log.warning("tasks dropped", cause=str(error))
            is_database_available = False
        except Exception:
            log.exception("task inputs will be loaded one by one")
        for connection, envelope in addressed_envelopes:
            if connection.address.epoch != envelope.epoch:
                continue
            try:
                if not isinstance(envelope.message, TaskDispatch):
                    await connection.relay_message(envelope.message)
                elif is_database_available:
                    await self._send_task_or_fail_run(
                        connection, envelope.message, shared_inputs, started_at_ns
                    )
            except TransientError as error:
                log.warning("tasks dropped", cause=str(error))
                is_database_available = False
            except Exception:
                log.exception("message relay failed", runtime_id=envelope.runtime_id)

    def _resolve_connections(self, records: list[ConsumedRecord]) -> list[_AddressedEnvelope]:
        """Parse `records`, and keep those whose connection is open on this gateway."""
        addressed_envelopes = []
        for record in records:
            try:
                envelope = GATEWAY_ENVELOPE_ADAPTER.validate_json(record.value)
            except ValidationError:
                log.error("invalid record in tasks", offset=record.offset)
                continue
            if connection := self._registry.find_connection(envelope.runtime_id, envelope.epoch):
                addressed_envelopes.append(_AddressedEnvelope(connection, envelope))
        return addressed_envelopes

    async def _load_inputs(self, pending_tasks: list[_PendingTask]) -> _TaskInputs:
        directories, issues = await asyncio.gather(
            self._service.directories.get_at_min_revision(
                (pending.workspace_id, pending.task.revision) for pending in pending_tasks
            ),
            self._issues.find_by_ids({pending.task.issue_id for pending in pending_tasks}, _ISSUE_PROJECTION),
        )
        return _TaskInputs(directories=directories, issues=issues)

    async def _send_task_or_fail_run(
        self, connection: Connection, task: TaskDispatch, inputs: _TaskInputs | None, started_at_ns: int
    ) -> None:
        if connection.tracker.has_run(task.run_id):
            return
        try:
            inputs = inputs or await self._load_inputs([_PendingTask(connection.address.workspace_id, task)])
            issue = parse_document(IssueRecord, inputs.issues[task.issue_id])
            await self._send_task(
                connection, task, inputs.directories[issue.workspace_id], issue, started_at_ns
            )
        except TransientError:
            raise
        except Exception as error:
            log.exception("task cannot be built", trace_id=task.trace_id, run_id=task.run_id)
            # If this report is lost, a probe causes the task to be resent, and it fails here again.
            if not connection.tracker.has_run(task.run_id):
                await connection.publish_report(build_failure_report(task.run_id, error))

    async def _send_task(
        self,
        connection: Connection,
        task: TaskDispatch,
        directory: Directory,
        issue: IssueRecord,
        started_at_ns: int,
    ) -> None:
        agent, runtime_id = directory.agents[task.agent_id], connection.address.runtime_id
        # `directory` can be newer than `task`. A rebinding cancels the run, and later secrets stay unsent.
        if issue.deleted or agent.runtime_id != runtime_id:
            return
        secrets = decrypt_secrets(self._keyring, agent)
        if missing_names := secrets.list_missing_names():
            await connection.publish_report(build_missing_secrets_report(task.run_id, missing_names))
            return
        frame = build_task_frame(
            task, directory, issue, self._service.signer.create_run_token(task.run_id), secrets
        )
        if len(frame) > limits.MAX_FRAME_BYTES:
            raise ValueError(f"The task has {len(frame)} bytes, and the limit is {limits.MAX_FRAME_BYTES}.")
        if connection.tracker.register_task(task.run_id):
            connection.send_frame(frame)
            log.info("task sent", trace_id=task.trace_id, run_id=task.run_id, runtime_id=runtime_id)
            for observer in self._service.observers:
                observer.record_task_sent(task, started_at_ns)

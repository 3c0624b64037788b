"""Identifies a connection in the commands that it sends to the scheduler."""

from dataclasses import dataclass

from callup_contracts.frames import Hello, Report
from callup_contracts.messaging.commands import (
    MessagesLost,
    ReportReceived,
    RuntimeConnected,
    RuntimeDisconnected,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ConnectionAddress:
    workspace_id: str
    runtime_id: str
    epoch: int
    partition: int
    """The partition of `tasks` that the connection's gateway consumes."""

    def build_connected_command(self, hello: Hello) -> RuntimeConnected:
        return RuntimeConnected(
            workspace_id=self.workspace_id,
            runtime_id=self.runtime_id,
            epoch=self.epoch,
            partition=self.partition,
            hello=hello,
        )

    def build_disconnected_command(self) -> RuntimeDisconnected:
        return RuntimeDisconnected(
            workspace_id=self.workspace_id,
            runtime_id=self.runtime_id,
            epoch=self.epoch,
            partition=self.partition,
        )

    def build_report_command(self, report: Report) -> ReportReceived:
        return ReportReceived(
            workspace_id=self.workspace_id,
            runtime_id=self.runtime_id,
            epoch=self.epoch,
            partition=self.partition,
            report=report,
        )

    def build_loss_command(
        self, run_id: str, *, is_task_lost: bool, steer_ids: list[str], send_count: int | None
    ) -> MessagesLost:
        return MessagesLost(
            workspace_id=self.workspace_id,
            runtime_id=self.runtime_id,
            epoch=self.epoch,
            partition=self.partition,
            run_id=run_id,
            task=is_task_lost,
            steer_ids=steer_ids,
            handovers=send_count,
        )

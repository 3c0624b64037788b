"""A simulated runtime that follows the protocol, with its connection and the gateway's end of it."""

from collections import deque
from dataclasses import dataclass, field
from datetime import timedelta

from callup_contracts import frames
from callup_contracts.messaging.tasks import CloseConnection, TaskDispatch
from callup_contracts.runs import Approval, Usage
from callup_gateway.address import ConnectionAddress
from callup_gateway.sent_messages import SentMessageTracker


@dataclass
class SimulatedProcess:
    task: TaskDispatch
    is_started: bool = False
    is_stopping: bool = False
    token_count: int = 0
    unread_steers: deque = field(default_factory=deque)
    received_steer_ids: set = field(default_factory=set)


@dataclass
class SimulatedConnection:
    address: ConnectionAddress
    tracker: SentMessageTracker
    to_runtime: deque = field(default_factory=deque)
    to_gateway: deque = field(default_factory=deque)


class SimulatedRuntime:
    def __init__(self, simulation, runtime_id):
        self.simulation, self.id, self.random = simulation, runtime_id, simulation.random
        self.connection, self.epoch = None, 0
        self.envelopes = deque()
        """This runtime's records in the `tasks` topic."""
        self.delayed_commands = deque()
        """Commands of closed connections that have not reached Kafka yet."""
        self.processes, self.unacknowledged_reports, self.finished_run_ids = {}, {}, set()

    def connect_to_gateway(self):
        self.drop_connection()
        self.epoch += 1
        reports = self.unacknowledged_reports.values()
        hello = frames.Hello(
            capacity=self.random.randint(1, 4),
            steering=self.random.random() < 0.9,
            active_run_ids=[
                *self.processes,
                *(report.run_id for report in reports if report.type == "finished"),
            ],
        )
        address = ConnectionAddress(workspace_id="w", runtime_id=self.id, epoch=self.epoch, partition=0)
        self.connection = SimulatedConnection(
            address, SentMessageTracker(hello.active_run_ids), to_gateway=deque(reports)
        )
        self.simulation.publish_command(address.build_connected_command(hello))

    def drop_connection(self):
        """A random prefix of the reports in flight still reaches the gateway."""
        if connection := self.connection:
            self.connection = None
            reports = list(connection.to_gateway)[: self.random.randint(0, len(connection.to_gateway))]
            self.delayed_commands += [connection.address.build_report_command(report) for report in reports]
            self.delayed_commands.append(connection.address.build_disconnected_command())

    def restart_daemon(self):
        """The processes die. The unacknowledged reports survive, because they are on disk."""
        self.drop_connection()
        self.processes.clear()

    def drop_envelope(self):
        if self.envelopes:
            del self.envelopes[self.random.randrange(len(self.envelopes))]

    def publish_delayed_commands(self):
        while self.delayed_commands:
            self.simulation.publish_command(self.delayed_commands.popleft())

    def relay_envelopes(self):
        """The gateway consumes `tasks`."""
        connection = self.connection
        while self.envelopes:
            envelope = self.envelopes.popleft()
            message = envelope.message
            if connection is None or envelope.epoch != self.epoch or isinstance(message, CloseConnection):
                continue
            if isinstance(message, TaskDispatch):
                issue_exists = message.issue_id in self.simulation.users.issues
                if issue_exists and connection.tracker.register_task(message.run_id):
                    connection.to_runtime.append(message)
            elif loss_command := connection.tracker.detect_loss(message, connection.address):
                self.simulation.publish_command(loss_command)
            elif connection.tracker.register_message(message):
                connection.to_runtime.append(message)

    def exchange_frames(self):
        connection = self.connection
        while connection and connection.to_gateway:
            report = connection.to_gateway.popleft()
            if report.type == "finished":
                connection.tracker.mark_finished(report.run_id)
            self.simulation.publish_command(connection.address.build_report_command(report))
        while connection and connection.to_runtime:
            self._receive_message(connection.to_runtime.popleft())

    def advance_process(self, *, always_succeed=False):
        """Advance one random process by one step."""
        if not self.processes:
            return
        run_id = self.random.choice(list(self.processes))
        process, sample = self.processes[run_id], self.random.random()
        if process.is_stopping:
            self._finish_run(run_id, "cancelled")
        elif not process.is_started and (always_succeed or sample < 0.92):
            process.is_started = True
            self.simulation.oracle.check_model_input(
                run_id, [comment.id for comment in process.task.comments]
            )
            self._send_report(frames.Started, run_id)
        elif always_succeed:
            self._finish_run(run_id, "completed")
        elif process.is_started and process.unread_steers and sample < 0.6:
            self._read_steer(run_id, process.unread_steers.popleft())
        elif process.is_started and sample < 0.3:
            process.token_count += self.random.randint(1, 40)
            self._send_report(frames.UsageReport, run_id, usage=Usage(input_tokens=process.token_count))
        elif process.is_started and sample < 0.35:
            approval = Approval(id=f"a{self.random.randrange(3)}", tool="Bash", detail="make")
            self._send_report(frames.ApprovalRequest, run_id, approval=approval)
        elif process.is_started and sample < 0.75:
            self._finish_run(
                run_id, "completed", output="Done.", usage=Usage(input_tokens=process.token_count + 5)
            )
        else:
            self._fail_run(run_id)

    def send_invalid_report(self):
        """Report on another runtime's run, or on an issue's id."""
        runs = self.simulation.repository.runs_by_slot.values()
        invalid_ids = [*(run.id for run in runs if run.runtime_id != self.id), *self.simulation.users.issues]
        if self.connection and invalid_ids:
            report = frames.Finished(run_id=self.random.choice(invalid_ids), outcome="completed")
            self.connection.to_gateway.append(report)

    def _fail_run(self, run_id):
        """A `reason` of None stands for a tool that cancels the run."""
        reason = self.random.choice(("network", "stalled", "quota", "auth", None))
        retry_at = (
            self.simulation.now + timedelta(seconds=self.random.randint(-5, 90))
            if reason == "quota"
            else None
        )
        self._finish_run(run_id, "failed" if reason else "cancelled", reason=reason, retry_at=retry_at)

    def _read_steer(self, run_id, steer):
        if self.random.random() < 0.2:
            self._send_report(
                frames.SteerFailed, run_id, comment_id=steer.comment_id, steer_id=steer.steer_id
            )
        else:
            self.simulation.oracle.check_model_input(run_id, [steer.comment_id])
            self._send_report(frames.SteerRead, run_id, comment_id=steer.comment_id, step=1)

    def _receive_message(self, message):
        process = self.processes.get(getattr(message, "run_id", None))
        if message.type in ("ack", "rejected"):
            self.unacknowledged_reports.pop(message.ref, None)
        elif message.type == "handover" and not process and message.run_id not in self.finished_run_ids:
            self.simulation.oracle.check_process_start(self, message)
            self.processes[message.run_id] = SimulatedProcess(message)
        elif message.type == "steer" and process and message.steer_id not in process.received_steer_ids:
            self.simulation.oracle.check_steer_order(process, message)
            process.received_steer_ids.add(message.steer_id)
            process.unread_steers.append(message)
        elif message.type == "stop" and process:
            process.is_stopping = True
        elif message.type == "stop":
            self._send_report(frames.Finished, message.run_id, outcome="cancelled")

    def _finish_run(self, run_id, outcome, **fields):
        del self.processes[run_id]
        self.finished_run_ids.add(run_id)
        self._send_report(frames.Finished, run_id, outcome=outcome, **fields)

    def _send_report(self, frame_class, run_id, **fields):
        report = frame_class(run_id=run_id, ref=self.simulation.generate_id("ref"), **fields)
        self.unacknowledged_reports[report.ref] = report
        if self.connection:
            self.connection.to_gateway.append(report)

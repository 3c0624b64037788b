"""Tracks the messages sent on one connection since its `hello`, to drop duplicates and detect losses."""

from collections import deque
from collections.abc import Iterable

from callup_contracts.frames import ApprovalAnswer, Stop
from callup_contracts.messaging.commands import MessagesLost
from callup_contracts.messaging.tasks import GatewayMessage, OrderedSteer, Probe
from callup_gateway.address import ConnectionAddress

_MAX_FINISHED_RUNS = 200


class SentMessageTracker:
    def __init__(self, active_run_ids: Iterable[str] = ()) -> None:
        self._keys_by_run: dict[str, set[str]] = {run_id: set() for run_id in active_run_ids}
        """For each run that the runtime has, the keys of the messages that were sent about it."""
        self._finished_run_ids: deque[str] = deque()

    def has_run(self, run_id: str) -> bool:
        return run_id in self._keys_by_run

    def register_task(self, run_id: str) -> bool:
        """Record a task as sent. Return False if the runtime already has the run."""
        if run_id in self._keys_by_run:
            return False
        self._keys_by_run[run_id] = set()
        return True

    def register_message(self, message: GatewayMessage) -> bool:
        """Record a message other than a task as sent. Return False if it must not be sent."""
        match message:
            case Probe():
                return False
            case Stop():
                return self._register_key(message.run_id, "stop")
            case OrderedSteer():
                is_in_order = message.after is None or self._is_sent(message.run_id, message.after)
                return is_in_order and self._register_key(message.run_id, message.steer_id)
            case ApprovalAnswer():
                return self._register_key(message.run_id, f"approval:{message.approval_id}")
        return True

    def detect_loss(self, message: GatewayMessage, address: ConnectionAddress) -> MessagesLost | None:
        """Return a command if `message` is a probe or a stop that refers to messages that never arrived."""
        if not isinstance(message, Probe | Stop):
            return None
        is_task_lost = not self.has_run(message.run_id)
        lost_steer_ids, send_count = [], None
        if isinstance(message, Probe):
            lost_steer_ids = [key for key in message.steer_ids if not self._is_sent(message.run_id, key)]
            send_count = message.handovers
        if not (is_task_lost or lost_steer_ids):
            return None
        return address.build_loss_command(
            message.run_id, is_task_lost=is_task_lost, steer_ids=lost_steer_ids, send_count=send_count
        )

    def mark_finished(self, run_id: str) -> None:
        """The most recent finished runs are retained, because a duplicate task may still be in flight."""
        if self._register_key(run_id, "finished"):
            self._finished_run_ids.append(run_id)
            if len(self._finished_run_ids) > _MAX_FINISHED_RUNS:
                del self._keys_by_run[self._finished_run_ids.popleft()]

    def _is_sent(self, run_id: str, key: str) -> bool:
        return key in self._keys_by_run.get(run_id, ())

    def _register_key(self, run_id: str, key: str) -> bool:
        """Return False if `key` is a duplicate, or the runtime does not have the run."""
        keys = self._keys_by_run.get(run_id)
        if keys is None or key in keys:
            return False
        keys.add(key)
        return True

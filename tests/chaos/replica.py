"""Runs a service with fault hooks: `python -m tests.chaos.replica MODULE [SAFEGUARD...]`.

SIGUSR1 closes every TCP connection of the process. SIGUSR2 cycles its clock: ahead, exact, behind, exact.
SAFEGUARD is disabled in the service, to show that the checker detects the result.
`patch.object` raises if its target has been renamed, so a hook cannot silently stop applying.
"""

import importlib
import itertools
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from datetime import datetime
from unittest.mock import patch

import psutil

from callup_chassis import clock
from callup_chassis.mongo.client import Mongo
from callup_chassis.outbox.transaction import Transaction
lazy from callup_scheduler.core import admission

SKEW_SECONDS = 30


def close_connections(*_):
    for connection in psutil.Process().net_connections("tcp"):
        if connection.status == psutil.CONN_ESTABLISHED:
            with suppress(OSError), socket.socket(fileno=os.dup(connection.fd)) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)


def install_signal_handlers():
    offsets, offset_seconds = itertools.cycle((SKEW_SECONDS, 0, -SKEW_SECONDS, 0)), 0
    real_time_ns = time.time_ns

    def advance_offset(*_):
        nonlocal offset_seconds
        offset_seconds = next(offsets)

    class SkewedDatetime(datetime):
        @staticmethod
        def now(zone):
            return datetime.fromtimestamp(time.time(), zone)

    patch.object(time, "time_ns", lambda: real_time_ns() + offset_seconds * 10**9).start()
    patch.object(time, "time", lambda: time.time_ns() / 1e9).start()
    patch.object(clock, "datetime", SkewedDatetime).start()
    signal.signal(signal.SIGUSR1, close_connections)
    signal.signal(signal.SIGUSR2, advance_offset)


def disable_outbox():
    """Commit state without its outbox row, so that records are published only from memory."""
    original_commit = Mongo.commit

    async def commit_without_outbox(self, writes):
        if state_writes := [write for write in writes if not write._namespace.endswith(".outbox")]:
            await original_commit(self, state_writes)

    patch.object(Mongo, "commit", commit_without_outbox).start()


def disable_fencing():
    """Remove the version from each compare-and-set."""

    def remove_version_check(original_write):
        def write_unconditionally(self, collection, query, change, **options):
            if isinstance(query.get("version"), int):
                query = {"_id": query["_id"]}
            original_write(self, collection, query, change, **options)

        return write_unconditionally

    patch.object(Transaction, "update", remove_version_check(Transaction.update)).start()
    patch.object(Transaction, "replace", remove_version_check(Transaction.replace)).start()


def disable_deduplication():
    """Make the scheduler treat a redelivered command as a new one."""
    original_request_delivery = admission.request_delivery
    admit_delivery, build_delivery_id = admission._admit_delivery, admission.build_delivery_id

    def request_delivery_again(queue, command):
        delivery = yield from queue.load_delivery(build_delivery_id(command.trigger_id, command.agent_id))
        if delivery and delivery.number == command.number and delivery.state in ("delivered", "read"):
            delivery.state = "withdrawn"
            yield from admit_delivery(queue, delivery, command)
        else:
            yield from original_request_delivery(queue, command)

    patch.object(admission, "request_delivery", request_delivery_again).start()


SAFEGUARDS = {"outbox": disable_outbox, "fencing": disable_fencing, "deduplication": disable_deduplication}

if __name__ == "__main__":
    install_signal_handlers()
    for name in sys.argv[2:]:
        SAFEGUARDS[name]()
    importlib.import_module(f"{sys.argv[1]}.__main__").main()

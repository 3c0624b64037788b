"""The chaos replica's hooks still match the code that they patch."""

import signal
import time
from unittest.mock import patch

import pytest

from callup_chassis.clock import get_current_time
from tests.chaos.replica import SAFEGUARDS, SKEW_SECONDS, install_signal_handlers


@pytest.fixture(autouse=True)
def _undo_hooks():
    handlers = {number: signal.getsignal(number) for number in (signal.SIGUSR1, signal.SIGUSR2)}
    yield
    patch.stopall()
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("name", SAFEGUARDS)
def test_safeguard_patch_targets_exist(name):
    SAFEGUARDS[name]()


def test_sigusr2_cycles_the_service_clock():
    real_time, offsets = time.time, []
    install_signal_handlers()

    for _ in range(4):
        signal.raise_signal(signal.SIGUSR2)
        offsets.append(get_current_time().timestamp() - real_time())

    assert offsets == pytest.approx([SKEW_SECONDS, 0, -SKEW_SECONDS, 0], abs=5)

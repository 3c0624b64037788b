"""Helpers that several benchmarks share."""

import asyncio
import itertools
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import psutil

from tests.support.servers import get_external_server_env, run_servers
from tests.support.stack import run_stack


@asynccontextmanager
async def run_temporary_stack(**options):
    """Runs on new servers, or on those that `CALLUP_TEST_*` variables name. `options` go to `run_stack`."""
    with tempfile.TemporaryDirectory() as directory:
        async with (
            run_servers(Path(directory, "servers"), get_external_server_env()) as servers,
            run_stack(Path(directory, "stack"), servers, **options) as stack,
        ):
            yield stack


async def gather_in_batches(count, function, batch_size=100):
    """Returns the results of `function(0)` to `function(count - 1)`, in order."""
    results = []
    for indexes in itertools.batched(range(count), batch_size, strict=False):
        results += await asyncio.gather(*map(function, indexes))
    return results


def measure_memory_mb(children):
    return {child.name: psutil.Process(child.pid).memory_info().rss // 10**6 for child in children}


def measure_cpu_seconds(child):
    cpu_times = psutil.Process(child.pid).cpu_times()
    return cpu_times.user + cpu_times.system

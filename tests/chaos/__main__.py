"""`make chaos`: injects seeded faults into a loaded cluster on loopback, and checks the recorded history."""

import argparse
import asyncio
import itertools
import random
import secrets
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import uvloop

from callup_chassis.kafka import aiokafka_internals  # noqa: F401 (the public consumer needs its patches)
from tests.chaos.checker import check_history, print_violations
from tests.chaos.cluster import run_cluster
from tests.chaos.faults import FAULTS, FaultInjector, generate_fault_kinds
from tests.chaos.load import run_load
from tests.chaos.replica import SAFEGUARDS
from tests.chaos.summary import format_summary
from tests.support.servers import run_servers

_SERVICES_KILLED_IN_PROOF = ("comments", "router", "scheduler", "scheduler")


@asynccontextmanager
async def run_loaded_cluster(options, directory, servers, disabled_safeguards=()):
    async with (
        run_cluster(directory, servers, options.replicas, disabled_safeguards) as cluster,
        run_load(
            cluster,
            seed=options.seed,
            rate=options.rate,
            writer_count=options.writers,
            issue_count=options.issues,
        ) as load,
    ):
        try:
            yield load, FaultInjector(cluster, load, random.Random(options.seed), options.outage)
        finally:
            load.history.save(directory / "history.jsonl")


async def run_chaos(options, directory):
    kinds = (
        itertools.cycle(options.only) if options.only else generate_fault_kinds(random.Random(options.seed))
    )
    async with (
        run_servers(directory / "servers", size=options.nodes) as servers,
        run_loaded_cluster(options, directory, servers) as (load, injector),
    ):
        history = load.history
        deadline = history.elapsed_seconds + options.seconds
        # If a probe times out, the checker reports what was lost.
        with suppress(AssertionError):
            for kind in itertools.islice(kinds, options.faults):
                while (directory / "pause").exists() and history.elapsed_seconds < deadline:
                    load.is_paused = True
                    await asyncio.sleep(0.5)
                load.is_paused = False
                if history.elapsed_seconds > deadline or (directory / "stop").exists():
                    break
                fault = await injector.inject_fault(kind)
                await load.probe_agents()
                fault["recovered_at"] = history.elapsed_seconds
                duration = fault["recovered_at"] - fault["at"]
                print(
                    f"{fault['at']:7.1f} s  {kind} {fault['target']}: recovered in {duration:.1f} s",
                    flush=True,
                )
        await load.finish(timeout=180)
    print(format_summary(history.entries))
    return print_violations(check_history(history.entries))


async def prove_safeguards(options, directory):
    """The same faults must pass the checker with every safeguard, and fail it without any one."""
    is_proven = True
    async with run_servers(directory / "servers", size=options.nodes) as servers:
        for safeguard in (None, *SAFEGUARDS):
            name, disabled = safeguard or "nothing", [safeguard] if safeguard else []
            async with run_loaded_cluster(options, directory / name, servers, disabled) as (load, injector):
                for service_name in _SERVICES_KILLED_IN_PROOF:
                    await load.wait_for_comments(100)
                    await injector.inject_fault("kill_service", service_name)
                await injector.kill_with_unpublished_rows()
                await injector.republish_outbox_rows()
                await load.wait_for_comments(100)
                await load.finish(timeout=20 if safeguard else 180)
            print(f"With {name} disabled:")
            violations = check_history(load.history.entries)
            print_violations(violations)
            is_proven &= bool(violations) == bool(safeguard)
    print(
        "The checker fails without each safeguard, and passes with all." if is_proven else "The proof FAILED."
    )
    return 0 if is_proven else 1


def parse_options():
    parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
    add_option = parser.add_argument
    add_option("--seed", type=int, default=secrets.randbelow(10**6), help="for the faults and the load")
    add_option("--seconds", type=float, default=300, help="inject no fault after this time (300)")
    add_option("--faults", type=int, help="maximum number of faults")
    add_option("--only", nargs="+", choices=FAULTS, metavar="KIND", help="cycle through these faults")
    add_option("--nodes", type=int, default=3, choices=(1, 3), help="Kafka and MongoDB nodes (3)")
    add_option("--replicas", type=int, default=2, choices=(2, 3), help="replicas of each service (2)")
    add_option("--rate", type=float, default=60, help="actions per second, each one or two comments (60)")
    add_option("--writers", type=int, default=32, help="concurrent writers (32)")
    add_option("--issues", type=int, default=64, help="number of issues (64)")
    add_option("--outage", type=float, default=8, help="seconds of a full Kafka or MongoDB outage (8)")
    add_option("--dir", type=Path, help="for data, logs and history.jsonl (a new temporary directory)")
    add_option("--prove", action="store_true", help="verify that the checker fails without each safeguard")
    return parser.parse_args()


def main():
    options = parse_options()
    directory = options.dir or Path(tempfile.mkdtemp(prefix="callup-chaos-"))
    print(f"Seed {options.seed}, in {directory}. Create a file `pause` or `stop` there to do so.", flush=True)
    return uvloop.run((prove_safeguards if options.prove else run_chaos)(options, directory))


sys.exit(main())

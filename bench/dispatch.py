"""Throughput and latency from mention to task: `make bench`. It runs on a temporary stack."""

import argparse
import math

import uvloop
from tabulate import tabulate

from bench.common import measure_memory_mb, run_temporary_stack
from bench.cycles import open_cycle_load
from tests.support.team import create_team

CHART_WIDTH = 60


def format_latency_chart(rows):
    """The latency at each load, on a log scale: `=` up to the median, `-` up to the 99th percentile."""
    scale = CHART_WIDTH / math.log(max(row["p99 ms"] for row in rows))
    for row in rows:
        median, tail = (round(math.log(row[name]) * scale) for name in ("to task p50 ms", "p99 ms"))
        bar = ("=" * median).ljust(tail, "-")
        yield f"{row['cycles/s']:5.0f}/s |{bar} {row['to task p50 ms']:.0f} to {row['p99 ms']:.0f} ms"


async def main(seconds, writer_counts, backlog):
    async with run_temporary_stack() as stack, create_team(stack) as team, open_cycle_load(stack) as load:
        writers = await load.create_writers(team, await load.start_runtimes(team), max(writer_counts))
        await load.measure_load(writers, seconds / 2)
        rows = [{"writers": "quiet"} | await load.measure_load(writers[:1], seconds, pause_seconds=0.05)]
        for count in writer_counts:
            rows.append({"writers": str(count)} | await load.measure_load(writers[:count], seconds))
        drain_rate = await load.measure_backlog(team, backlog)
        memory_mb = measure_memory_mb(load.children)
    print(tabulate(rows, "keys", floatfmt=".1f"), "", *format_latency_chart(rows), "", sep="\n")
    print(f"A backlog of {backlog} drains at {drain_rate:.0f} runs a second.\n")
    costs = [(name, load.cpu_ms_per_cycle[name], memory_mb[name]) for name in memory_mb]
    print(
        tabulate(costs, ["", f"CPU ms/cycle, {writer_counts[-1]} writers", "MB at the end"], floatfmt=".2f")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="for each level of load")
    parser.add_argument("--writers", dest="writer_counts", type=int, nargs="+", default=[4, 16, 64, 128, 256])
    parser.add_argument("--backlog", type=int, default=2000)
    uvloop.run(main(**vars(parser.parse_args())))

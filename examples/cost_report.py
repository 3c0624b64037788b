"""Reports the cost and duration of each agent's runs, from Callup's public events.

    pip install ./contracts aiokafka
    python examples/cost_report.py CREDENTIALS.json report.db [--follow]

CREDENTIALS.json has `kafka`, the arguments of an AIOKafkaConsumer, as `callup start` writes it.
"""

import argparse
import asyncio
import json
import sqlite3
import ssl
from contextlib import closing
from pathlib import Path
from typing import Any

from aiokafka import AIOKafkaConsumer

from callup_contracts.public import AgentEvent, RunEvent, read_event
from callup_contracts.topics import build_topic_name

SCHEMA_SQL = """
CREATE TABLE IF NOT EXISTS runs (id TEXT PRIMARY KEY, agent_id, state, cost_usd, seconds);
CREATE TABLE IF NOT EXISTS agents (id TEXT PRIMARY KEY, name, sequence);
"""
REPORT_SQL = """
SELECT coalesce(name, agent_id), count(*), sum(state = 'completed'), sum(cost_usd),
       sum(cost_usd IS NULL), avg(seconds)
FROM runs LEFT JOIN agents ON agents.id = agent_id GROUP BY agent_id ORDER BY 4 DESC
"""


def store_event(db: sqlite3.Connection, value: bytes) -> None:
    """Idempotent: a run is inserted once, and an agent's name is replaced only by a higher `sequence`."""
    match read_event(value):
        case RunEvent(type="callup.run.finished", data=run) if run.finished_at:
            seconds = (run.finished_at - run.created_at).total_seconds()
            row = run.id, run.agent_id, run.state, run.usage.cost_usd if run.usage else None, seconds
            db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?)", row)
        case AgentEvent(data=agent, sequence=sequence):
            db.execute(
                "INSERT INTO agents VALUES (?, ?, ?) ON CONFLICT DO UPDATE "
                "SET name = excluded.name, sequence = excluded.sequence WHERE excluded.sequence > sequence",
                (agent.id, agent.name, sequence),
            )


async def consume_events(
    db: sqlite3.Connection, kafka_options: dict[str, Any], options: argparse.Namespace
) -> None:
    topics = build_topic_name("runs", options.prefix), build_topic_name("directory", options.prefix)
    async with AIOKafkaConsumer(
        *topics,
        **kafka_options,
        ssl_context=ssl.create_default_context(cafile=options.ca_file),
        group_id=options.group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
    ) as consumer:
        unreached_ends = await consumer.end_offsets(list(consumer.assignment()))
        while unreached_ends or options.follow:
            if batches := await consumer.getmany(timeout_ms=500):
                with db:
                    for records in batches.values():
                        for record in records:
                            store_event(db, record.value)
                # Commit offsets after the rows. A crash in between causes duplicates, never a loss.
                await consumer.commit()
            unreached_ends = {
                partition: end
                for partition, end in unreached_ends.items()
                if await consumer.position(partition) < end
            }


def print_report(db: sqlite3.Connection) -> None:
    print("AGENT", "RUNS", "COMPLETED", "COST_USD", "COST_UNKNOWN", "MEAN_SECONDS", sep="\t")
    for name, run_count, completed_count, cost, unknown_cost_count, seconds in db.execute(REPORT_SQL):
        cost_text = "-" if cost is None else f"{cost:.2f}"
        print(name, run_count, completed_count, cost_text, unknown_cost_count, f"{seconds:.1f}", sep="\t")


def main() -> None:
    parser = argparse.ArgumentParser(description="Report each agent's cost and lead time.")
    parser.add_argument("credentials", type=Path)
    parser.add_argument("database", type=Path)
    parser.add_argument("--follow", action="store_true", help="keep the database current until Ctrl-C")
    parser.add_argument("--group", default="reports.cost", help="a new group reads from the start")
    parser.add_argument("--prefix", default="callup")
    parser.add_argument("--ca-file")
    options = parser.parse_args()
    with closing(sqlite3.connect(options.database)) as db:
        db.executescript(SCHEMA_SQL)
        try:
            asyncio.run(consume_events(db, json.loads(options.credentials.read_bytes())["kafka"], options))
        except KeyboardInterrupt:
            print()
        print_report(db)


if __name__ == "__main__":
    main()

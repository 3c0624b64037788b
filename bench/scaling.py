"""What would limit more replicas: `python -m bench.scaling`.

One computer cannot show a speed-up. It can show the load balance, each service's CPU per cycle, and
the largest share of all writes that any one document or partition receives.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import uvloop
from aiokafka import AIOKafkaConsumer, TopicPartition

from bench.cycles import open_cycle_load
from callup_contracts.topics import build_topic_name
from callup_local.credentials import build_kafka_arguments
from tests.support.servers import connect_mongo, run_servers
from tests.support.stack import run_stack
from tests.support.team import create_team

PARTITION_COUNT, RUNTIME_COUNT, WRITER_COUNT = 16, 64, 128
TOPICS = ("triggers", "commands", "tasks", "results", "issues", "runs")


async def get_end_offsets(stack):
    names = {topic: build_topic_name(topic, stack.settings.prefix) for topic in TOPICS}
    partitions = {
        (topic, index): TopicPartition(names[topic], index)
        for topic in TOPICS
        for index in range(PARTITION_COUNT)
    }
    async with AIOKafkaConsumer(**build_kafka_arguments(stack.settings)) as consumer:
        offsets = await consumer.end_offsets(list(partitions.values()))
    return Counter({key: offsets[partition] for key, partition in partitions.items()})


def count_writes_since(oplog, timestamp):
    """How often each document was written in a transaction, by collection."""
    return oplog.aggregate(
        [
            {"$match": {"ts": {"$gt": timestamp}}},
            {"$unwind": "$o.applyOps"},
            {"$replaceWith": "$o.applyOps"},
            {"$group": {"_id": ["$ns", {"$ifNull": ["$o2._id", "$o._id"]}], "writes": {"$sum": 1}}},
            {"$group": {"_id": {"$first": "$_id"}, "total": {"$sum": "$writes"}, "max": {"$max": "$writes"}}},
            {"$sort": {"_id": 1}},
        ]
    )


async def measure_stack(stack, seconds):
    with connect_mongo(stack.settings) as mongo:
        async with create_team(stack) as team, open_cycle_load(stack) as cycle_load:
            writers = await cycle_load.create_writers(
                team, await cycle_load.start_runtimes(team, RUNTIME_COUNT, 1), WRITER_COUNT
            )
            await cycle_load.measure_load(writers, seconds / 3)
            oplog = mongo.local["oplog.rs"]
            timestamp = oplog.find_one(sort={"$natural": -1})["ts"]
            initial_offsets = await get_end_offsets(stack)
            row = await cycle_load.measure_load(writers, seconds)
            records = await get_end_offsets(stack) - initial_offsets
            documents = list(count_writes_since(oplog, timestamp))
    print(f"  {row['cycles/s']:.0f} cycles a second. CPU ms a cycle, and each replica's share of it:")
    components = stack.replicas | {child.name: [child] for child in stack.servers.children}
    for name, children in components.items():
        cpu_ms = [cycle_load.cpu_ms_per_cycle[child.name] for child in children]
        print(
            f"    {name:24}{sum(cpu_ms):6.2f}  ",
            *(f"{replica_ms / sum(cpu_ms):.0%}" for replica_ms in cpu_ms),
        )
    print("  Writes a cycle, and those to the busiest document or partition:")
    for collection in documents:
        name = collection["_id"].partition("_")[2]
        total, maximum = (collection[key] / cycle_load.cycle_count for key in ("total", "max"))
        print(f"    {name:24}{total:6.2f}{maximum:9.4f}")
    for topic in TOPICS:
        per_partition = [records[topic, index] / cycle_load.cycle_count for index in range(PARTITION_COUNT)]
        print(f"    {topic:24}{sum(per_partition):6.2f}{max(per_partition):9.4f}")


async def main(replicas, seconds):
    with tempfile.TemporaryDirectory() as directory:
        async with run_servers(Path(directory, "servers")) as servers:
            for count in replicas:
                print(f"{count} of each service", flush=True)
                layout = {"env": {"CALLUP_PARTITIONS": str(PARTITION_COUNT)}, "replicas": count}
                async with run_stack(Path(directory, str(count)), servers, **layout) as stack:
                    await measure_stack(stack, seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--seconds", type=float, default=12)
    uvloop.run(main(**vars(parser.parse_args())))

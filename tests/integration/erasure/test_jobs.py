"""The runner of durable jobs, on a collection of its own."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from callup_chassis.clock import get_current_time
from callup_chassis.mongo.client import Mongo
from callup_comments.core.jobs import DurableJob, JobRunner, NextStep, build_job_document
from callup_contracts.ids import generate_id
from tests.support.waiting import wait_until


class CountJob(DurableJob):
    kind = "count"

    name: str
    count: int = 0


@pytest.fixture
async def jobs(stack):
    mongo = Mongo(stack.settings, "tests")
    yield mongo.get_collection("comments", f"jobs_{generate_id()}")
    mongo.close()


async def store_job(jobs, name):
    await jobs.upsert({"_id": name}, {"$set": build_job_document(CountJob(name=name), get_current_time())})


@asynccontextmanager
async def start_runner(jobs, handler, **options):
    runner = JobRunner(jobs, **options)
    runner.register(CountJob, handler)
    task = asyncio.create_task(runner.run())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_another_runner_resumes_an_interrupted_job_at_its_last_step(jobs):
    first_counts, second_counts = [], []

    async def hang_at_third_step(job):
        first_counts.append(job.count)
        if job.count == 2:
            await asyncio.Event().wait()
        return NextStep(job=CountJob(name=job.name, count=job.count + 1))

    async def finish_job(job):
        second_counts.append(job.count)

    await store_job(jobs, "interrupted")
    async with start_runner(jobs, hang_at_third_step, lease_seconds=1):
        await wait_until(lambda: 2 in first_counts)
    async with start_runner(jobs, finish_job):
        await wait_until(lambda: jobs.find({}), lambda remaining: not remaining)

    assert second_counts == [2]


async def test_failing_jobs_are_retried_and_block_no_other(jobs):
    async def fail_unless_valid(job):
        if job.name != "valid":
            raise ValueError(job.name)

    for name in (*(f"failing{index}" for index in range(6)), "valid"):
        await store_job(jobs, name)

    async with start_runner(jobs, fail_unless_valid):
        remaining = await wait_until(
            lambda: jobs.find({}), lambda documents: all(job["failure_count"] > 1 for job in documents)
        )

    assert len(remaining) == 6

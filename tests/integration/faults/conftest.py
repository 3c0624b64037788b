"""A stack that these tests may break, separate from the one that the other tests share."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from callup_chassis.service import Service
from callup_comments.operator import open_operator
from callup_local import environment
from tests.support.servers import drop_topics_and_databases
from tests.support.stack import generate_prefix, run_stack


@pytest.fixture(scope="package")
async def stack(servers, tmp_path_factory):
    async with run_stack(tmp_path_factory.mktemp("faults"), servers) as resource:
        yield resource


@pytest.fixture(scope="package")
async def stack_operator(stack):
    async with open_operator(stack.settings) as resource:
        await resource.service.kafka.connect()
        yield resource


@pytest.fixture
async def create_service(servers):
    """Creates in-process services with no components. They share topics and databases unique to the test."""
    overrides = {"CALLUP_PREFIX": generate_prefix(), "CALLUP_SECRET_KEYS": "k" * 32, "CALLUP_PARTITIONS": "1"}
    settings = environment.parse_settings(servers.env | overrides)
    async with AsyncExitStack() as exit_stack:
        exit_stack.push_async_callback(drop_topics_and_databases, settings)

        async def create_connected_service(name="router", **changes):
            service = Service(name, settings.model_copy(update=changes))
            exit_stack.push_async_callback(service.close)
            await service.connect()
            await service.kafka.create_topics()
            await service.kafka.check_topics()
            return service

        yield create_connected_service


@pytest.fixture
async def run_in_background(create_service):
    """Runs coroutine functions until the test ends, and fails the test if one raised."""
    tasks = []
    yield lambda *functions: tasks.extend(asyncio.create_task(function()) for function in functions)
    for task in tasks:
        task.cancel()
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert not [outcome for outcome in outcomes if isinstance(outcome, Exception)]

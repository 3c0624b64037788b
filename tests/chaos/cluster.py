"""Replicas of the four services, as `callup start --replicas` runs them, with hooks for fault injection."""

from contextlib import asynccontextmanager

from callup_local.data_directory import lock_data_directory
from callup_local.service_modules import SERVICE_MODULES
from callup_local.services import PYTHON_MODULE_COMMAND, Services
from tests.support.paths import ROOT
from tests.support.stack import generate_prefix


class Cluster(Services):
    def __init__(self, data_directory, servers, replicas, disabled_safeguards):
        self.servers, self._disabled_safeguards = servers, disabled_safeguards
        env = {"CALLUP_PREFIX": generate_prefix(), "PYTHONPATH": str(ROOT)}
        super().__init__(data_directory, servers.env | env, replicas)

    def build_command(self, name):
        return [
            *PYTHON_MODULE_COMMAND,
            "tests.chaos.replica",
            SERVICE_MODULES[name],
            *self._disabled_safeguards,
        ]


@asynccontextmanager
async def run_cluster(directory, servers, replicas, disabled_safeguards=()):
    """`servers` must be dedicated: the cluster's topics and databases are not dropped."""
    with lock_data_directory(directory) as data_directory:
        cluster = Cluster(data_directory, servers, replicas, disabled_safeguards)
        await cluster.run_bootstrap("setup")
        async with cluster.run_processes():
            yield cluster

"""Runs `callup start` as a subprocess."""

import json
import os
import subprocess
import sys
import time

import aiohttp
import psutil

from callup_local.data_directory import find_free_port
from tests.support.api import Client
from tests.support.waiting import wait_until


class LocalStack:
    def __init__(self, directory, *options, port=None, env=None):
        self.directory, self.port = directory, port or find_free_port()
        self._log = directory.with_name(f"output-{time.monotonic_ns()}")
        command = [sys.executable, "-m", "callup_cli", "start", "--dir", directory, "--port", str(self.port)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *options], env={**os.environ, **(env or {})}, stdout=log, stderr=log
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        try:
            self.process.wait(90)
        finally:
            self.process.kill()

    @property
    def output(self):
        return self._log.read_text()

    @property
    def api(self):
        """The owner's client. `aiohttp.request` opens a connection per request, so nothing needs closing."""
        return Client(aiohttp, self.credentials["url"], self.credentials["token"])

    async def wait_for_output(self, text):
        await wait_until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output
        return self

    async def wait_until_ready(self):
        await self.wait_for_output("Callup is ready")
        self.credentials = json.loads((self.directory / "credentials.json").read_text())
        return self

    async def wait_for_exit(self):
        await wait_until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def list_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def get_child_process(self, name):
        return psutil.Process(int((self.directory / "pids" / f"{name}.pid").read_text()))

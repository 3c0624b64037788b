"""Runs the `callup` command, in this process for speed or as a subprocess."""

import asyncio
import json
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import asynccontextmanager

from click.testing import CliRunner

from callup_cli.main import callup
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until

CLI_COMMAND = (sys.executable, "-m", "callup_cli")


def invoke_cli(*arguments, env=None, stdin=None, code=0):
    """Run the command in this process, and assert that its exit code is `code`."""
    result = CliRunner().invoke(
        callup,
        [str(argument) for argument in arguments],
        input=stdin,
        env=env,
        prog_name="callup",
        catch_exceptions=False,
    )
    assert result.exit_code == code, result.output
    return result


class Cli:
    """Runs the command with one token. It runs in a thread, so the event loop keeps serving fake runtimes."""

    def __init__(self, url, token):
        self.env = {"CALLUP_URL": url, "CALLUP_TOKEN": token}

    async def run(self, *arguments, stdin=None, code=0):
        return await asyncio.to_thread(invoke_cli, *arguments, env=self.env, stdin=stdin, code=code)

    async def __call__(self, *arguments, stdin=None):
        """Returns the standard output of a command that must succeed."""
        return (await self.run(*arguments, stdin=stdin)).stdout

    async def run_json(self, *arguments, stdin=None):
        return json.loads(await self(*arguments, "--output", "json", stdin=stdin))

    async def run_failing(self, code, *arguments, stdin=None):
        """Returns the standard error of a command that must exit with `code`."""
        return (await self.run(*arguments, stdin=stdin, code=code)).stderr

    async def wait_for_output(self, text, *arguments):
        """Repeat a command until its standard output contains `text`."""
        return await wait_until(lambda: self(*arguments), lambda output: text in output)

    @asynccontextmanager
    async def spawn(self, *arguments):
        process = await asyncio.create_subprocess_exec(
            *CLI_COMMAND, *arguments, env=os.environ | self.env, stdin=DEVNULL, stdout=PIPE
        )
        try:
            yield CliProcess(process)
        finally:
            if process.returncode is None:
                process.kill()
            await process.communicate()


class CliProcess:
    """`output` is the standard output that has been read so far."""

    def __init__(self, process):
        self._process = process
        self.output = ""

    async def wait_for_output(self, text):
        async with self._limit_wait(f"output that contains {text!r}"):
            while text not in self.output:
                assert await self._read_line(), (
                    f"The process exited without printing {text!r}:\n{self.output}"
                )

    async def wait_for_exit(self):
        """Returns the exit code."""
        async with self._limit_wait("the process to exit"):
            while await self._read_line():
                pass
            return await self._process.wait()

    async def interrupt(self):
        self._process.send_signal(signal.SIGINT)
        return await self.wait_for_exit()

    async def _read_line(self):
        line = (await self._process.stdout.readline()).decode()
        self.output += line
        return line

    @asynccontextmanager
    async def _limit_wait(self, expected):
        try:
            async with asyncio.timeout(DEFAULT_TIMEOUT_SECONDS):
                yield
        except TimeoutError:
            raise TimeoutError(
                f"Timed out after {DEFAULT_TIMEOUT_SECONDS} s.\nExpected: {expected}\nOutput: {self.output}"
            ) from None

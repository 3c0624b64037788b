"""The daemon's lifecycle: registration, reconnection, crashes, shutdown and installation."""

import asyncio
import json
import shutil
import stat
import subprocess
import sys

import pytest

from callup_contracts.frames import CLOSE_REPLACED, CLOSE_REVOKED
from tests.e2e.runtime.programs import (
    DETACHED_CHILD_SCRIPT,
    build_python_program,
    build_shell_program,
    wait_for_detached_child,
)
from tests.support.waiting import filter_alive, wait_until


@pytest.fixture
def gateway(isolated_gateway):
    return isolated_gateway


@pytest.fixture
async def computer(isolated_computer):
    isolated_computer.configure(
        {"detach": build_python_program(DETACHED_CHILD_SCRIPT), "cat": build_shell_program("cat")}
    )
    await isolated_computer.start()
    await isolated_computer.wait_until_online()
    return isolated_computer


async def test_daemon_registers_once_stores_token_privately_and_rejects_second_instance(gateway, computer):
    status, output = await computer.run_cli("start")
    assert status == 1 and "already running" in output
    await computer.stop()
    await computer.start()
    await computer.wait_until_online()

    assert gateway.registration_count == 1
    assert stat.S_IMODE((computer.runtime_directory / "private" / "identity.json").stat().st_mode) == 0o600
    assert "token" not in computer.log.read_text()
    assert [tool["name"] for tool in gateway.hellos[0]["tools"]] == ["detach", "cat", "sample"]


async def test_run_survives_reconnection_and_unacknowledged_reports_are_resent_in_order(gateway, computer):
    gateway.sends_acks = False
    finished_run, active_run = await gateway.start_run("cat"), await gateway.start_run("detach")
    await finished_run.wait_for_finished()
    child = await wait_for_detached_child(computer, active_run.key)
    first_frames, gateway.frames = gateway.frames[1:], []
    gateway.sends_acks = True
    await gateway.socket.close()

    await finished_run.wait_for_finished()
    hello, *resent_frames = gateway.frames
    assert (
        set(hello["active_run_ids"]) == {finished_run.id, active_run.id}
        and resent_frames == first_frames
        and filter_alive(child)
    )
    await wait_until(
        lambda: computer.read_status()["unacknowledged"] == 0 and computer.read_status()["online"]
    )


async def test_killed_daemon_terminates_tools_and_reports_runs_after_restart(gateway, computer):
    gateway.sends_acks = False
    finished_run, active_run = await gateway.start_run("cat"), await gateway.start_run("detach")
    answer = await finished_run.wait_for_output()
    processes = [await wait_for_detached_child(computer, active_run.key), *computer.list_descendants()]
    await computer.stop(kill=True)
    await wait_until(lambda: not filter_alive(*processes))

    gateway.frames.clear()
    await computer.start()
    assert await finished_run.wait_for_output() == answer
    assert (await active_run.wait_for_finished())["reason"] == "runtime_restarted"
    assert set(gateway.hellos[0]["active_run_ids"]) == {finished_run.id, active_run.id}


async def test_daemon_reports_runs_before_graceful_shutdown(gateway, computer):
    run = await gateway.start_run("detach")
    child = await wait_for_detached_child(computer, run.key)
    await computer.stop()
    assert computer.process.returncode == 0 and not filter_alive(child)
    assert run.get_frames("finished")[0]["reason"] == "runtime_restarted"


@pytest.mark.parametrize(
    ("code", "expected_text"), [(CLOSE_REVOKED, "was removed"), (CLOSE_REPLACED, "Another process")]
)
async def test_rejected_daemon_stops_runs_and_does_not_reconnect(code, expected_text, gateway, computer):
    child = await wait_for_detached_child(computer, (await gateway.start_run("detach")).key)
    await gateway.socket.close(code=code)
    assert await asyncio.wait_for(computer.process.wait(), 60) == 1
    assert not filter_alive(child) and len(gateway.hellos) == 1
    status, output = await computer.run_cli("status")
    assert status == 1 and expected_text in output


async def test_removed_runtime_is_registered_again_only_by_manual_start(gateway, computer):
    await computer.stop()
    gateway.is_revoked = True
    status, output = await computer.run_cli("start", "--service")
    assert (status, gateway.registration_count) == (0, 1) and "was removed" in output
    await computer.start()
    await computer.wait_until_online()
    assert gateway.registration_count == 2


async def test_remote_gateway_is_reached_through_proxy(gateway, isolated_computer):
    request_lines = []

    async def copy_stream(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def handle_connect(reader, writer):
        request_lines.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        upstream_reader, upstream_writer = await asyncio.open_connection(
            "127.0.0.1", int(gateway.url.rpartition(":")[2])
        )
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(
            copy_stream(reader, upstream_writer), copy_stream(upstream_reader, writer), return_exceptions=True
        )

    gateway.connect_url = "ws://gateway.invalid/socket"
    async with await asyncio.start_server(handle_connect, "127.0.0.1", 0) as server:
        isolated_computer.env["http_proxy"] = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await isolated_computer.start()
        await isolated_computer.wait_until_online()
        await isolated_computer.stop()
    assert request_lines == [[b"CONNECT", b"gateway.invalid:80"]]


async def test_doctor_reports_server_daemon_and_tool_errors(gateway, computer):
    status, output = await computer.run_cli("doctor")
    assert status == 0 and "No coding tool" in output
    await computer.stop()
    gateway.is_revoked = True
    computer.configure({"gone": {"command": ["no-such-program"]}})
    status, output = await computer.run_cli("doctor", "--output", "json")
    errors = {
        result["subject"]: result["text"] for result in json.loads(output) if result["level"] == "fault"
    }
    assert status == 1 and "register again" in errors["server"]
    assert "not running" in errors["daemon"] and "no-such-program" in errors["tools"]


async def test_add_tool_registers_program_and_invalid_settings_are_rejected(gateway, isolated_computer):
    (isolated_computer.root / "agent.sh").write_text("echo from the script")
    assert (await isolated_computer.run_cli("add-tool", "mine", "--", "sh", "agent.sh"))[0] == 0
    assert "is not valid" in (await isolated_computer.run_cli("add-tool", "../x", "sh"))[1]
    assert "is not a rule" in (await isolated_computer.run_cli("allow", "Bash(git"))[1]
    file = isolated_computer.runtime_directory / "settings.json"
    file.write_text("\ufeff" + file.read_text().replace("\n", "\r\n"))
    await isolated_computer.start()
    await isolated_computer.wait_until_online()
    assert await (await gateway.start_run("mine")).wait_for_output() == "from the script"

    await isolated_computer.stop()
    file.write_text('{"capacity": 0}')
    status, output = await isolated_computer.run_cli("start")
    assert status == 1 and f"{file} is not valid: capacity" in output


@pytest.mark.skipif(sys.platform != "linux", reason="it writes a systemd unit")
async def test_install_writes_and_enables_valid_unit_without_credentials(gateway, isolated_computer):
    calls_file = isolated_computer.root / "calls"
    (isolated_computer.root / "bin" / "systemctl").write_text(f'#!/bin/sh\necho "$@" >> {calls_file}\n')
    (isolated_computer.root / "bin" / "systemctl").chmod(0o755)
    isolated_computer.env |= {"ANTHROPIC_API_KEY": "dummy-key", "CLAUDE_CONFIG_DIR": '/a b/100%"$x'}
    status, output = await isolated_computer.run_cli("install")

    unit = isolated_computer.home / ".config/systemd/user/callup-runtime.service"
    assert status == 0 and "does not get ANTHROPIC_API_KEY" in output and gateway.registration_count == 1
    assert "dummy-key" not in unit.read_text() and "the-owners-token" not in unit.read_text()
    assert 'Environment="CLAUDE_CONFIG_DIR=/a b/100%%\\"$x"' in unit.read_text()
    assert calls_file.read_text().splitlines() == [
        f"--user {verb} {unit.name}" for verb in ("enable", "restart")
    ]
    if shutil.which("systemd-analyze"):
        verification = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        assert verification.returncode == 0 and unit.name not in verification.stderr, verification.stderr
    assert (await isolated_computer.run_cli("uninstall"))[0] == 0 and not unit.exists()

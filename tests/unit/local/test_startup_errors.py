"""Each startup error of `callup start` is one line that names the remedy."""

import gc
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from callup_local.data_directory import HOST, lock_data_directory
from callup_local.start import run_stack


@pytest.fixture
def run_failing_start(tmp_path, capsys):
    def run_start(directory=tmp_path / "stack", port=None):
        assert run_stack(directory, port) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    return run_start


@pytest.fixture
def empty_mirror(tmp_path, monkeypatch):
    class NotFoundHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), NotFoundHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("CALLUP_CACHE_DIR", str(tmp_path / "cache"))
        for variable in ("CALLUP_CONDA_MIRROR", "CALLUP_MAVEN_MIRROR"):
            monkeypatch.setenv(variable, f"http://{HOST}:{server.server_port}/mirror")
        for variable in ("CALLUP_MONGOD", "CALLUP_JAVA"):
            monkeypatch.delenv(variable, raising=False)
        yield
        server.shutdown()


def test_port_in_use_is_reported(run_failing_start):
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
        line = run_failing_start(port=port)

    assert line == f"Error: Cannot listen on port {port}: Address already in use. Choose another with --port."


@pytest.mark.parametrize("port", [0, -1, 65536])
def test_port_out_of_range_is_reported(run_failing_start, port):
    assert f"There is no port {port}" in run_failing_start(port=port)


def test_locked_directory_is_detected_through_symlink(run_failing_start, tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path / "stack")
    with lock_data_directory(tmp_path / "stack"):
        assert "already running" in run_failing_start(tmp_path / "alias")


def test_file_at_directory_path_is_reported(run_failing_start, tmp_path):
    (tmp_path / "stack").touch()

    assert "Cannot keep data in" in run_failing_start()


def test_world_writable_directory_is_rejected_unmodified(run_failing_start, tmp_path):
    shared = tmp_path / "stack"
    (shared / "theirs").mkdir(parents=True)
    shared.chmod(0o777)

    assert "Every user may write" in run_failing_start()
    assert [path.name for path in shared.iterdir()] == ["theirs"]
    assert shared.stat().st_mode & 0o777 == 0o777


def test_corrupt_state_file_is_not_overwritten(run_failing_start, tmp_path):
    state = tmp_path / "stack/stack.json"
    state.parent.mkdir()
    state.write_text('{"secrets": ')

    assert "is damaged" in run_failing_start()
    assert state.read_text() == '{"secrets": '


def test_missing_binary_override_is_reported(run_failing_start, monkeypatch, tmp_path):
    monkeypatch.setenv("CALLUP_MONGOD", str(tmp_path / "absent"))

    assert "CALLUP_MONGOD names" in run_failing_start()


def test_invalid_setting_is_reported(run_failing_start, monkeypatch):
    # With external servers named, no binary is downloaded. Validation fails before any connection.
    servers = {"CALLUP_KAFKA_SERVERS": f"{HOST}:1", "CALLUP_MONGO_URL": f"mongodb://{HOST}:1"}
    for name, value in {**servers, "CALLUP_PARTITIONS": "many"}.items():
        monkeypatch.setenv(name, value)

    assert "CALLUP_PARTITIONS is wrong" in run_failing_start()


@pytest.mark.usefixtures("empty_mirror")
def test_failed_mongodb_download_is_reported(run_failing_start, tmp_path):
    line = run_failing_start()

    assert line.startswith("Error: Could not fetch mongodb")
    assert "CALLUP_MONGOD" in line
    assert not list((tmp_path / "cache").glob("*/.complete"))


@pytest.mark.usefixtures("empty_mirror")
@pytest.mark.filterwarnings("ignore:unclosed <socket:ResourceWarning")
def test_failed_kafka_download_is_reported(run_failing_start, monkeypatch):
    for variable in ("CALLUP_MONGOD", "CALLUP_JAVA"):
        monkeypatch.setenv(variable, "false")

    line = run_failing_start()
    # jgo leaves the 404 response open. Collecting it here keeps the warning out of a later test.
    gc.collect()

    assert line.startswith("Error: Could not fetch kafka")
    assert "CALLUP_MAVEN_MIRROR" in line

"""Retries, error messages, proxies and TLS, against a scripted HTTP server."""

import json
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.cli import invoke_cli

TOKEN_RESPONSE = (201, {}, json.dumps({"name": "ci", "token": "secret"}))
DISCONNECT = None
TRUNCATED_RESPONSE = (201, {"Content-Length": "500"}, '{"name":')


def build_problem(status, detail="It cannot be done.", **headers):
    return status, headers, json.dumps({"status": status, "detail": detail, "code": "some_code"})


class ScriptedHandler(BaseHTTPRequestHandler):
    def send_next_response(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.headers.get("Idempotency-Key"), body))
        self.server.targets.append((self.path, self.headers.get("Authorization")))
        if (step := self.server.script.pop(0)) is DISCONNECT:
            return
        status, headers, content = step
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content.encode())

    do_GET = do_POST = do_DELETE = send_next_response

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    """Responds from `script`. Retry delays advance a fake clock, and are recorded in `delays`."""
    with HTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.script, server.requests, server.targets, server.delays = [], [], [], []
        clock = type(
            "Clock", (), {"sleep": server.delays.append, "monotonic": lambda: 1 + sum(server.delays)}
        )
        monkeypatch.setattr("tenacity.time", clock)
        monkeypatch.setattr("tenacity.nap.time", clock)
        monkeypatch.setenv("CALLUP_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("CALLUP_TOKEN", "token")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_retries_reuse_idempotency_key_and_next_command_has_new_key(server):
    server.script += [
        build_problem(429),
        build_problem(503),
        DISCONNECT,
        TRUNCATED_RESPONSE,
        (502, {}, "<html>"),
        TOKEN_RESPONSE,
        TOKEN_RESPONSE,
    ]

    assert invoke_cli("token", "create", "ci").stdout == "secret\n"
    invoke_cli("token", "create", "ci")

    *attempts, (next_key, _) = server.requests
    assert len(attempts) == 6
    [(key, body)] = set(attempts)
    assert key and key != next_key
    assert json.loads(body) == {"name": "ci"}


def test_retry_after_header_is_honoured(server):
    server.script += [build_problem(429, **{"Retry-After": "7"}), TOKEN_RESPONSE]

    result = invoke_cli("token", "create", "ci")

    assert 7 <= server.delays[0] < 8
    assert "Still trying" in result.stderr


@pytest.mark.parametrize(
    ("step", "in_doubt"), [(build_problem(429), False), (build_problem(503), True), (DISCONNECT, True)]
)
def test_retry_timeout_reports_whether_write_may_have_applied(server, step, in_doubt):
    server.script += [step] * 100

    result = invoke_cli("token", "create", "ci", code=6)

    assert 20 < sum(server.delays) <= 30
    assert ("may have been applied" in result.stderr) == in_doubt


def test_refused_connection_uses_short_retry_timeout(server):
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unconnected_socket.getsockname()[1]}"
        result = invoke_cli("token", "create", "ci", env={"CALLUP_URL": url}, code=6)

    assert result.stderr == f"Error: Cannot reach {url}: Connection refused.\n"
    assert sum(server.delays) <= 3


def test_delete_succeeds_on_404_after_lost_response(server):
    server.script += [DISCONNECT, build_problem(404), build_problem(404)]

    invoke_cli("invitation", "revoke", "abc")
    invoke_cli("invitation", "revoke", "abc", code=4)


@pytest.mark.parametrize(
    ("status", "code"), [(400, 2), (413, 2), (422, 2), (401, 3), (403, 3), (404, 4), (409, 5), (500, 1)]
)
def test_non_transient_error_is_not_retried_and_sets_exit_code(server, status, code):
    server.script.append(build_problem(status, "No \x1b[2J way"))

    result = invoke_cli("token", "create", "ci", code=code)

    assert result.stderr.startswith("Error: No \\x1b[2J way.")
    assert result.stdout == ""


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ((200, {}, "<html>"), "Is it a Callup server?"),
        ((301, {"Location": "/elsewhere"}, ""), "has moved to /elsewhere"),
        ((418, {}, "[]"), "responded with 418"),
    ],
)
def test_non_api_response_is_described(server, step, message):
    server.script.append(step)

    assert message in invoke_cli("token", "create", "ci", code=1).stderr


@pytest.fixture
def proxy_env(server, monkeypatch):
    """Makes the scripted server the only proxy."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{server.server_port}")


@pytest.mark.usefixtures("proxy_env")
def test_proxy_is_used_except_for_loopback_server(server):
    server.script += [TOKEN_RESPONSE, TOKEN_RESPONSE]

    invoke_cli("token", "create", "ci", env={"CALLUP_URL": "http://callup.invalid"})
    invoke_cli("token", "create", "ci")

    assert [path for path, _ in server.targets] == ["http://callup.invalid/v1/tokens", "/v1/tokens"]


@pytest.mark.usefixtures("proxy_env")
def test_unsupported_proxy_for_another_scheme_is_ignored(server):
    server.script.append(TOKEN_RESPONSE)

    invoke_cli(
        "token",
        "create",
        "ci",
        env={"CALLUP_URL": "http://callup.invalid", "ALL_PROXY": "socks://127.0.0.1:1"},
    )


def test_token_overrides_credentials_in_url(server):
    server.script.append(TOKEN_RESPONSE)

    invoke_cli(
        "token", "create", "ci", env={"CALLUP_URL": f"http://user:password@127.0.0.1:{server.server_port}"}
    )

    assert server.targets == [("/v1/tokens", "Bearer token")]


def write_self_signed_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1)
        )
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    encoding = serialization.Encoding.PEM
    private_key = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(encoding) + private_key)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_certificate_is_rejected_without_retry_unless_trusted(server, tmp_path, monkeypatch, variable):
    certificate_file = tmp_path / "server.pem"
    write_self_signed_certificate(certificate_file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_file)

    def accept_tls_connection():
        connection, address = server.socket.accept()
        return context.wrap_socket(connection, server_side=True), address

    server.get_request = accept_tls_connection
    server.script.append(TOKEN_RESPONSE)
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("CALLUP_URL", f"https://127.0.0.1:{server.server_port}")

    error = invoke_cli("token", "create", "ci", code=6).stderr
    assert "No secure connection" in error and "certificate verify failed" in error
    assert server.delays == []
    assert invoke_cli("token", "create", "ci", env={variable: str(certificate_file)}).stdout == "secret\n"

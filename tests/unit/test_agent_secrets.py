"""Hiding, merging and encrypting an agent's secrets."""

import pytest

from callup_chassis.auth.agent_secrets import AgentSecrets
from callup_chassis.auth.keyring import DecryptionError, Keyring
from callup_chassis.http.problems import ProblemError
from callup_comments.agents.secret_updates import merge_secrets
from callup_contracts.api.agents import AgentSettings
from callup_contracts.directory import McpServer
from callup_contracts.masking import Mask, find_agent_secrets
from callup_contracts.mcp_credentials import hide_credentials, hide_possible_credentials

REMOTE = McpServer(name="remote", url="https://bot:hunter2@a.example/mcp?key=hunter3", headers={"A": "one"})
LOCAL = McpServer(name="local", command="npx", args=["docs", "--token", "hunter4"], env={"B": "two"})
STORED = AgentSecrets(environment={"KEY": "three"}, mcp_servers=[REMOTE, LOCAL])


@pytest.mark.parametrize(
    ("args", "expected_args"),
    [
        (["--api-key", "hunter2", "--fast"], ["--api-key", "(hidden)", "--fast"]),
        (["--token=hunter2"], ["--token=(hidden)"]),
        (["-e", "GITHUB_TOKEN=hunter2"], ["-e", "GITHUB_TOKEN=(hidden)"]),
        (["--header", "Authorization: Bearer hunter2"], ["--header", "Authorization: (hidden)"]),
        (["postgres://bot:hunter2@db/shop"], ["postgres://(hidden)@db/shop"]),
        (["--no-auth", "--port", "8080"], ["--no-auth", "--port", "8080"]),
    ],
)
def test_named_credentials_in_args_are_hidden_and_masked(args, expected_args):
    server = McpServer(name="a", command="serve", args=args)
    mask = Mask(find_agent_secrets({}, [server]))

    assert hide_credentials(server).args == expected_args
    assert mask("hunter2") == ("hunter2" if args == expected_args else "[secret]")


@pytest.mark.parametrize(
    ("url", "expected_url"),
    [
        ("https://a.example", "https://a.example"),
        ("https://a.example:8443/v1/mcp/", "https://a.example:8443/v1/mcp/"),
        ("https://a.example/s/hunter2/mcp", "https://a.example/(hidden)"),
        ("https://a.example?x=hunter2", "https://a.example/(hidden)"),
        ("https://hunter2@a.example/sse", "https://(hidden)@a.example/sse"),
        ("https://bot:hun/ter2@a.example/sse", "https://(hidden)@a.example/sse"),
    ],
)
def test_stored_form_of_a_url_has_no_possible_credential(url, expected_url):
    assert hide_possible_credentials(McpServer(name="a", url=url)).url == expected_url


@pytest.mark.parametrize("hide_secrets", [hide_credentials, hide_possible_credentials])
def test_placeholders_keep_the_stored_values(hide_secrets):
    settings = AgentSettings(
        environment={"KEY": "(hidden)"}, mcp_servers=[hide_secrets(REMOTE), hide_secrets(LOCAL)]
    )

    assert "hunter" not in settings.model_dump_json()
    assert merge_secrets(STORED, settings) == STORED


@pytest.mark.parametrize(
    ("server", "change", "expected_message"),
    [
        (REMOTE, {"url": "https://b.example"}, "Enter these again: headers.A"),
        (REMOTE, {"url": "https://b.example/mcp?key=(hidden)", "headers": {}}, "Enter these again: url"),
        (REMOTE, {"url": "https://bot:hunter5@a.example"}, "send it in a header"),
        (REMOTE, {"name": "other"}, "no stored server has this name"),
        (REMOTE, {"headers": {"B": "(hidden)"}}, "headers.B"),
        (LOCAL, {"command": "sh"}, "Enter these again: args, env.B"),
        (LOCAL, {"args": ["another-package"]}, "Enter these again: env.B"),
    ],
)
def test_placeholder_is_refused_for_a_new_destination(server, change, expected_message):
    submitted = hide_credentials(server).model_copy(update=change)

    with pytest.raises(ProblemError, match=expected_message) as error:
        merge_secrets(STORED, AgentSettings(mcp_servers=[submitted]))

    assert "hunter" not in str(error.value)


def test_ciphertext_needs_its_data_key_and_context():
    keyring = Keyring(b"1" * 32)
    ciphertext = keyring.encrypt(b"hunter2", context="agent:a")

    assert keyring.decrypt(ciphertext, context="agent:a") == b"hunter2"
    with pytest.raises(DecryptionError):
        keyring.decrypt(ciphertext, context="agent:b")
    with pytest.raises(DecryptionError):
        Keyring(b"2" * 32).decrypt(ciphertext, context="agent:a")

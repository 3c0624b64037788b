"""The masking of secrets in logs, and the variables that the service file may contain."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callup_contracts.masking import Mask
from callup_runtime.masking import find_variable_secrets
from callup_runtime.service_variables import is_harmless

OPENCODE_CONFIG = {
    "model": "provider/model",
    "provider": {"p": {"options": {"apiKey": "s3cret-1", "headers": {"X-Team": "s3cret-2"}}}},
    "mcp": {"m": {"command": ["server", "--token", "s3cret-3"], "url": "https://host/mcp?key=s3cret-4"}},
}
SECRET_VARIABLES = [
    ("AWS_BEARER_TOKEN_BEDROCK", "s3cret-1"),
    ("AWS_ACCESS_KEY_ID", "s3cret-1"),
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "Bearer s3cret-1"),
    ("CLAUDE_CODE_CLIENT_KEY_PASSPHRASE", "s3cret-1"),
    (
        "ANTHROPIC_CUSTOM_HEADERS",
        "X-Gateway: s3cret-1\nAuthorization: Bearer s3cret-2\nCookie: token=s3cret-3",
    ),
    ("GEMINI_CLI_CUSTOM_HEADERS", "X-One: s3cret-1, X-Two: s3cret-2"),
    ("OPENCODE_CONFIG_CONTENT", json.dumps(OPENCODE_CONFIG)),
    ("OPENCODE_CONFIG_CONTENT", "// A comment\n" + json.dumps(OPENCODE_CONFIG, indent=2)),
    (
        "OPENCODE_AUTH_CONTENT",
        json.dumps({"p": {"type": "oauth", "access": "s3cret-1", "refresh": "s3cret-2"}}),
    ),
    ("HTTPS_PROXY", "http://user:s3cret-1@proxy:3128"),
    ("OPENAI_BASE_URL", "https://gateway/v1?api-key=s3cret-1"),
]
HARMLESS_VARIABLES = [
    ("PATH", "/usr/local/bin:/usr/bin"),
    ("HTTPS_PROXY", "http://proxy.example.com:3128/"),
    ("ANTHROPIC_BASE_URL", "https://gateway.example.com/anthropic"),
    ("CLAUDE_CODE_USE_BEDROCK", "1"),
    ("AWS_REGION", "eu-central-1"),
    ("MAX_THINKING_TOKENS", "100000"),
    ("GIT_AUTHOR_NAME", "Olive Owner"),
    ("GOOGLE_APPLICATION_CREDENTIALS", "/home/olive/key.json"),
    ("AWS_SHARED_CREDENTIALS_FILE", "/home/olive/credentials"),
]


@pytest.mark.parametrize(("name", "value"), SECRET_VARIABLES)
def test_each_secret_part_is_masked_separately(name, value):
    mask = Mask(find_variable_secrets(name, value))
    parts = [part for number in range(1, 5) if (part := f"s3cret-{number}") in value]

    assert [mask(part) for part in parts] == ["[secret]"] * len(parts)
    assert mask("provider/model") == "provider/model"
    assert not is_harmless(name, value)


@pytest.mark.parametrize(("name", "value"), HARMLESS_VARIABLES)
def test_harmless_variable_is_public_and_not_masked(name, value):
    assert is_harmless(name, value)
    assert find_variable_secrets(name, value) == set()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ANTHROPIC_FUTURE_SETTING", "anything"),
        ("GIT_SSH_COMMAND", "sshpass -p hunter2 ssh"),
        ("ANTHROPIC_BASE_URL", "https://gateway/0123456789abcdef0123456789abcdef/anthropic"),
    ],
)
def test_unknown_variable_is_not_harmless(name, value):
    assert not is_harmless(name, value)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.text("abc", min_size=2, max_size=5), max_size=3), st.lists(st.text("abc ", max_size=6)))
def test_masking_chunks_equals_masking_concatenated_text(secrets, chunks):
    mask, masked_text, remainder = Mask(secrets), "", ""
    for chunk in chunks:
        masked_chunk, remainder = mask.split(remainder + chunk)
        masked_text += masked_chunk
    assert masked_text + mask(remainder) == mask("".join(chunks))


def test_json_escaped_secret_is_masked_and_lone_surrogate_is_replaced():
    assert Mask(['pa"ss\nword'])('{"a": "pa\\"ss\\nword"} \ud83d') == '{"a": "[secret]"} ?'

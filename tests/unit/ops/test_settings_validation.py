"""Invalid settings, and token verification during a key rotation."""

import itertools
import os

import pytest

from callup_chassis.auth.signing import TokenSigner
from callup_chassis.errors import ConfigurationError
from callup_chassis.settings import Settings, load_from_environment
from callup_local import environment

VALID_ENV = {
    "CALLUP_SECRET_KEYS": "k" * 32,
    "CALLUP_MONGO_URL": "mongodb://db",
    "CALLUP_KAFKA_SERVERS": "kafka:9092",
}


@pytest.mark.parametrize(
    ("name", "value", "expected_text"),
    [
        ("SECRET_KEYS", "", "is not set"),
        ("SECRET_KEYS", "k" * 32 + ",hushhush", "at least 32"),
        ("KAFKA_SERVERS", "SSL://kafka:9092", "host:port"),
        ("PUBLIC_URL", "callup.example.com", "https://"),
        ("GATEWAY_URL", "https://callup.example.com", "wss://"),
        ("MONGO_CA_FILE", "/no/such/file", "file"),
        ("TRUSTED_PROXIES", "everyone", "network"),
        ("TRACES_SAMPLE", "5", "less than or equal to 1"),
    ],
)
def test_invalid_setting_is_named_without_its_value(monkeypatch, name, value, expected_text):
    monkeypatch.setattr(os, "environ", VALID_ENV | {f"CALLUP_{name}": value})

    with pytest.raises(ConfigurationError, match=f"^CALLUP_{name} .*{expected_text}") as error:
        load_from_environment(Settings)

    assert "hushhush" not in str(error.value)


def test_replicas_at_adjacent_rotation_steps_accept_each_others_tokens():
    old, new = "o" * 32, "n" * 32
    steps = [
        TokenSigner(environment.parse_settings(VALID_ENV | {"CALLUP_SECRET_KEYS": ",".join(keys)}))
        for keys in ([old], [old, new], [new, old], [new])
    ]

    for earlier, later in itertools.pairwise(steps):
        for signer, verifier in ((earlier, later), (later, earlier)):
            assert verifier.verify_run_token(signer.create_run_token("run")) == "run"
            assert verifier.is_internal_token(signer.internal_token)
    assert steps[-1].verify_run_token(steps[0].create_run_token("run")) is None
    assert not steps[-1].is_internal_token(steps[0].internal_token)

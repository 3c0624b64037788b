"""The contents of `credentials.json`."""

import json

from callup_local import credentials, environment
from callup_local.data_directory import lock_data_directory


def test_token_in_credentials_file_survives_failed_start(tmp_path):
    (tmp_path / credentials.FILE).write_text(json.dumps({"url": "http://127.0.0.1:1", "token": "cu_stored"}))
    for _ in range(2):
        with lock_data_directory(tmp_path) as data_directory:
            credentials.remove_file(data_directory)

            assert data_directory.get_secret(credentials.OWNER_TOKEN) == "cu_stored"
            assert not (tmp_path / credentials.FILE).exists()


def test_external_kafka_services_account_is_not_written():
    settings = environment.parse_settings(
        {
            "CALLUP_KAFKA_SERVERS": "kafka.example:9092",
            "CALLUP_KAFKA_USERNAME": "services",
            "CALLUP_KAFKA_PASSWORD": "services-password",
            "CALLUP_MONGO_URL": "mongodb://mongo.example",
            "CALLUP_SECRET_KEYS": "k" * 32,
        }
    )
    reader_variables = {"CALLUP_KAFKA_READER_USERNAME": "reports", "CALLUP_KAFKA_READER_PASSWORD": "secret"}

    without_reader, with_reader = (
        credentials.build_reader_arguments(settings, credentials.read_reader_account(variables))
        for variables in ({}, reader_variables)
    )

    assert without_reader == {
        "bootstrap_servers": ["kafka.example:9092"],
        "security_protocol": "SASL_PLAINTEXT",
        "sasl_mechanism": "SCRAM-SHA-512",
    }
    assert with_reader == without_reader | {"sasl_plain_username": "reports", "sasl_plain_password": "secret"}

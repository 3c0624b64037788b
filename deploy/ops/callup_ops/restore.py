"""Restores a backup, migrates it to the current format, and leaves its credentials paused."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO

from pydantic import SecretStr

from callup_chassis.auth.keyring import derive_key_id, open_keyring
from callup_chassis.errors import ConfigurationError
from callup_chassis.mongo import data_format
from callup_chassis.service import Service
from callup_chassis.settings import Settings
from callup_comments.agents.secret_recovery import MissingSecrets, discard_unreadable_secrets
from callup_ops.backup_format import BackupHeader, read_backup
from callup_ops.backup_loader import load_backup
from callup_ops.install import set_up_storage


@dataclass(frozen=True, kw_only=True)
class RestoreResult:
    document_count: int
    key_ids: list[str]
    """The keys that the backup names. Any one decrypts its secrets."""
    missing_secrets: list[MissingSecrets]


async def restore_backup(
    settings: Settings, source: IO[bytes], backup_keys: Sequence[SecretStr] = ()
) -> RestoreResult:
    """`backup_keys` only decrypt: the restored secrets then open with `settings.secret_keys`."""
    header, records = read_backup(source)
    has_key = _check_keys(header, settings.secret_keys, backup_keys)
    service = Service("operator", settings)
    try:
        await asyncio.gather(service.mongo.check_server(), service.kafka.connect())
        await _require_absent_topics(service)
        document_count = await asyncio.to_thread(load_backup, settings, records)
        if has_key:
            await open_keyring(service.mongo, settings.secret_keys, extra_keys=backup_keys)
        # From here on, `callup ops install` can finish an interrupted restore.
        state = data_format.FormatState(
            version=header.callup_backup, completed_migrations=header.completed_migrations, migrating=True
        )
        states = service.mongo.get_collection(data_format.DATABASE, data_format.COLLECTION)
        await states.update(dict(data_format.FORMAT_DOCUMENT_FILTER), {"$set": state.model_dump()})
        await set_up_storage(service)
        missing_secrets = await discard_unreadable_secrets(service)
    finally:
        await service.close()
    return RestoreResult(
        document_count=document_count, key_ids=header.key_ids, missing_secrets=missing_secrets
    )


def _check_keys(header: BackupHeader, keys: Sequence[SecretStr], backup_keys: Sequence[SecretStr]) -> bool:
    """Whether a key opens the backup's secrets. Explicit `backup_keys` that do not are an error."""
    if any(derive_key_id(key) in header.key_ids for key in (*keys, *backup_keys)):
        return True
    if header.key_ids and backup_keys:
        raise ConfigurationError(
            f"The backup needs the key with id {' or '.join(header.key_ids)}, but --key-file has id "
            f"{', '.join(map(derive_key_id, backup_keys))}. Give the right key, or omit --key-file to "
            "restore without agents' secrets."
        )
    return False


async def _require_absent_topics(service: Service) -> None:
    """Records from after the backup would otherwise be applied to a state that never led to them."""
    topic_names = set(service.kafka.topic_names.values())
    if existing := sorted(topic_names.intersection(await service.kafka.admin.list_topics())):
        raise ConfigurationError(
            f"A restore needs a Kafka without Callup's topics, and {existing[0]} exists."
        )

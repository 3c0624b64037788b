"""Random ids, and deterministic ids that stay the same when their cause is processed again."""

import secrets
import uuid

_NAMESPACE = uuid.UUID("6f1c5a0e-3b0d-4c53-9d47-0c6a1b7e52aa")


def generate_id() -> str:
    return str(uuid.uuid4())


def generate_trace_id() -> str:
    return secrets.token_hex(16)


def derive_id(*components: object) -> str:
    return str(uuid.uuid5(_NAMESPACE, "/".join(map(str, components))))

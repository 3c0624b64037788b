"""Records that fail validation are published to `dead-letters` unchanged, with the cause."""

from pydantic import BaseModel, ConfigDict, ValidationError

from callup_chassis.kafka.records import ConsumedRecord, ProducerRecord, build_record
from callup_contracts import limits
from callup_contracts.topics import Topic

_MAX_VALUE_BYTES = limits.MAX_RECORD_BYTES * 5 // 8
"""A value of this size still fits in a record after Base64 encoding."""
_MAX_KEY_LENGTH = 1000
_MAX_CAUSE_LENGTH = 500


class DeadLetter(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    topic: Topic
    partition: int
    offset: int
    key: str
    value: bytes
    cut: bool
    """Whether `value` was truncated."""
    cause: str


def describe_validation_error(error: ValidationError) -> str:
    """Return the type and location of the first error, without the input, which may be private."""
    first_error = error.errors(include_input=False)[0]
    location = ".".join(map(str, first_error["loc"])) or "the top level"
    return f"{first_error['type']} at {location}"[:_MAX_CAUSE_LENGTH]


def build_dead_letter(topic: Topic, record: ConsumedRecord, cause: str) -> ProducerRecord:
    dead_letter = DeadLetter(
        topic=topic,
        partition=record.partition,
        offset=record.offset,
        key=record.key[:_MAX_KEY_LENGTH],
        value=record.value[:_MAX_VALUE_BYTES],
        cut=len(record.value) > _MAX_VALUE_BYTES,
        cause=cause,
    )
    return build_record("dead-letters", dead_letter.key, dead_letter)

"""Kafka topics."""

from typing import Literal, get_args

InternalTopic = Literal["triggers", "commands", "tasks", "results", "steps", "dead-letters"]
PublicTopic = Literal["issues", "runs", "directory"]
Topic = InternalTopic | PublicTopic
TOPICS: tuple[Topic, ...] = get_args(InternalTopic) + get_args(PublicTopic)


def build_topic_name(topic: Topic, prefix: str = "callup") -> str:
    return f"{prefix}.{topic}.v1"

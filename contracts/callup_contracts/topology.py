"""Which service consumes each topic, and where the shared directory is stored."""

from callup_contracts.topics import Topic

TOPIC_CONSUMERS: dict[Topic, str] = {
    "triggers": "router",
    "commands": "scheduler",
    "results": "comments",
    "steps": "comments",
}
"""The service whose consumer group reads each topic. `tasks` is read by partition, with no group."""

DIRECTORY_DATABASE = "comments"
DIRECTORY_COLLECTION = "directory"
"""One service writes the directory, and every service reads it."""

"""The collections of the comments service. Each feature's `repository.py` has its queries and indexes."""

from datetime import datetime

from callup_chassis.mongo.client import Mongo
from callup_chassis.mongo.file_store import FileStore


class Database:
    def __init__(self, mongo: Mongo) -> None:
        self.directory = mongo.get_collection("comments", "directory")
        self.counters = mongo.get_collection("comments", "counters")
        self.issues = mongo.get_collection("comments", "issues")
        self.entries = mongo.get_collection("comments", "entries")
        self.runs = mongo.get_collection("comments", "runs")
        self.steps = mongo.get_collection("comments", "steps")
        self.presence = mongo.get_collection("comments", "presence")
        self.inbox = mongo.get_collection("comments", "inbox")
        self.attachments = mongo.get_collection("comments", "attachments")
        self.idempotency_records = mongo.get_collection("comments", "answers")
        self.passwords = mongo.get_collection("comments", "passwords")
        self.sessions = mongo.get_collection("comments", "sessions")
        self.login_attempts = mongo.get_collection("comments", "guesses")
        self.quick_actions = mongo.get_collection("comments", "quick_actions")
        self.jobs = mongo.get_collection("comments", "jobs")
        self.runtime_erasures = mongo.get_collection("comments", "runtime_erasures")
        self.files = FileStore(mongo, "comments")


def build_sort_key(created_at: datetime, record_id: str) -> str:
    """Return a unique string that sorts by `created_at`. Documents store it in the field `place`."""
    return f"{int(created_at.timestamp() * 1e6):017d}{record_id[:8]}"

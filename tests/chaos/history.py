"""What clients, runtimes and a public consumer observed, in order. It is the checker's only input.

Each entry has `type`, and `at` in seconds on one monotonic clock.
"""

import json
import time


class History:
    def __init__(self):
        self.entries = []
        self._started_at = time.monotonic()

    @property
    def elapsed_seconds(self):
        return time.monotonic() - self._started_at

    def add_entry(self, entry_type, **fields):
        entry = {"type": entry_type, "at": self.elapsed_seconds, **fields}
        self.entries.append(entry)
        return entry

    def list_entries(self, entry_type):
        return [entry for entry in self.entries if entry["type"] == entry_type]

    def save(self, path):
        with path.open("w") as file:
            file.writelines(json.dumps(entry) + "\n" for entry in self.entries)

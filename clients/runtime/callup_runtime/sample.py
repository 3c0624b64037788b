"""The `sample` tool: a program without a model, for trying Callup. It uses the `events` protocol.

It emits three short steps, or runs for as long as a comment requests with "take 30 seconds". It runs with
`python -IS`, so it can import only the standard library.
"""

import json
import queue
import re
import sys
import threading
import time
from typing import Any

DEFAULT_STEP_COUNT = 3
MAX_STEP_COUNT = 300
STEP_SECONDS = 0.7


def emit_event(event_type: str, **fields: str) -> None:
    print(json.dumps({"type": event_type, **fields}), flush=True)


def quote_comment(comment: dict[str, Any]) -> str:
    """A block quote without mention links, so that the answer triggers no agent."""
    body = re.sub(r"\[(@[^\]]{0,100})\]\(mention://[^)]{0,100}\)", r"\1", comment["body"][:2000])
    return f"> {comment['author']['name']}: {' '.join(body.split())[:200]}"


def parse_step_count(comment: dict[str, Any]) -> int | None:
    duration = re.search(r"take\s+(\d{1,9})\s*s", comment["body"], re.I)
    return min(round(int(duration[1]) / STEP_SECONDS), MAX_STEP_COUNT) if duration else None


def read_steers(steer_queue: queue.Queue[dict[str, Any]]) -> None:
    for line in sys.stdin:
        steer_queue.put(json.loads(line))


def build_answer(task: dict[str, Any], steers: list[dict[str, Any]]) -> str:
    comments = task["comments"]
    paragraphs = [
        "I am the sample agent. I have no model, so I can only show that your words reached this computer."
    ]
    if any(comment["overrides"] for comment in comments):
        paragraphs.append("I stopped and started over.")
    if comments:
        paragraphs += ["You asked:", *map(quote_comment, comments[-20:])]
    else:
        paragraphs.append(f"I was given {task['issue']['key']}.")
    if steers:
        paragraphs += ["While I worked, you added:", *map(quote_comment, steers[-20:])]
    paragraphs.append('To try steering, ask me to "take 30 seconds" and write again while I work.')
    return "\n\n".join(paragraphs)


def main() -> None:
    task = json.loads(sys.stdin.readline())
    steer_queue: queue.Queue[dict[str, Any]] = queue.Queue()
    threading.Thread(target=read_steers, args=[steer_queue], daemon=True).start()
    steers = []
    step_count = next(filter(None, map(parse_step_count, reversed(task["comments"]))), DEFAULT_STEP_COUNT)
    for step in range(1, step_count + 1):
        emit_event("message", text=f"Step {step} of {step_count}: pretending to work.")
        time.sleep(STEP_SECONDS)
        while not steer_queue.empty():
            steers.append(steer_queue.get())
            emit_event("steer_read", id=steers[-1]["id"])
    emit_event("answer", text=build_answer(task, steers))


if __name__ == "__main__":
    main()

"""Checks a history's invariants. It imports nothing of Callup: `python -m tests.chaos.checker HISTORY`.

| Entry type | Observer | Meaning |
|---|---|---|
| `posted`, `edited` | a client | The API acknowledged the request |
| `revoked` | a client | The API acknowledged that a member may no longer run an agent |
| `rejected` | a client | The API rejected a valid request |
| `started`, `steered`, `ended` | a runtime | It executed the run, with these comments |
| `event` | a public consumer | A record, in its partition's order |
| `comment`, `run` | a client, at the end | The API's final state |

A comment's `marker` is unique text in its body, which identifies duplicates that have different ids.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

TERMINAL_STATES = ("completed", "failed", "cancelled")
_REPORTED_VIOLATIONS_PER_CHECK = 3


def check_history(entries):
    """Returns `(check_name, message)` for each violation."""
    history = group_by(entries, "type")
    return [(name, message) for name, check in _CHECKS.items() for message in check(history)]


def _check_requests_accepted(history):
    if not history["posted"]:
        yield "no comment was acknowledged"
    for entry in history["rejected"]:
        yield f"{entry['request']} returned {entry['status']}"


def _check_settled_once(history):
    stored_comments = group_by(history["comment"], "marker")
    run_states = {run["id"]: run["state"] for run in history["run"]}
    run_ids_by_comment = _group_run_ids_by_comment(history)
    withdrawn_ids = {entry["id"] for entry in history["edited"] if entry["mention_removed"]}
    revocation_times = _get_revocation_times(history)
    for posted in history["posted"]:
        label, copies = f"comment {posted['id']}", stored_comments[posted["marker"]]
        if [copy["id"] for copy in copies] != [posted["id"]]:
            yield f"{label} is stored {len(copies)} times"
            continue
        deliveries, run_ids = copies[0]["deliveries"], run_ids_by_comment[posted["id"]]
        if [delivery["agent_id"] for delivery in deliveries] != [posted["agent_id"]]:
            yield f"{label} has {len(deliveries)} deliveries, expected one to {posted['agent_id']}"
            continue
        [delivery] = deliveries
        state, reported_run_id = delivery["state"], delivery["retry_run_id"] or delivery["run_id"]
        # A run that a restart cancelled passes its unprocessed comments to its successor.
        execution_count = sum(run_states.get(run_id) != "cancelled" for run_id in run_ids)
        if execution_count > 1:
            yield f"{label} ran {execution_count} times"
        elif state in ("delivered", "read"):
            if reported_run_id not in run_ids:
                yield f"{label} is reported as {state} in run {reported_run_id}, which never received it"
        elif not (
            (state == "withdrawn" and posted["id"] in withdrawn_ids)
            or (state == "refused" and (posted["member_id"], posted["agent_id"]) in revocation_times)
        ):
            yield f"{label} ended as {state}"
        elif execution_count:
            yield f"{label} is reported as {state}, but ran"
    for ended in history["ended"]:
        expects_output = ended["output_marker"] and run_states.get(ended["run_id"]) == "completed"
        if expects_output and (count := len(stored_comments[ended["output_marker"]])) != 1:
            yield f"the output of run {ended['run_id']} is posted {count} times"


def _check_no_overlap(history):
    executing_run_ids, pair_by_run_id = defaultdict(set), {}
    for entry in sorted(history["started"] + history["ended"], key=lambda entry: entry["at"]):
        run_id = entry["run_id"]
        if entry["type"] == "ended":
            executing_run_ids[pair_by_run_id[run_id]].discard(run_id)
            continue
        if run_id in pair_by_run_id:
            yield f"run {run_id} was dispatched again after its end was acknowledged"
        pair = pair_by_run_id[run_id] = entry["issue_id"], entry["agent_id"]
        for other_run_id in executing_run_ids[pair]:
            yield f"run {run_id} started while run {other_run_id} of the same issue and agent was executing"
        executing_run_ids[pair].add(run_id)


def _check_revocations_enforced(history):
    revocation_times, run_ids_by_comment = _get_revocation_times(history), _group_run_ids_by_comment(history)
    for posted in history["posted"]:
        revoked_at = revocation_times.get((posted["member_id"], posted["agent_id"]))
        if revoked_at is not None and posted["sent_at"] > revoked_at and run_ids_by_comment[posted["id"]]:
            yield f"comment {posted['id']} was sent after its author lost Access, but ran"


def _check_events_complete(history):
    """Duplicates are allowed. After deduplication, each key's sequence must count up from 1."""
    unique_events, last_sequences = {}, Counter()
    for event in history["event"]:
        key, sequence = (event["topic"], event["key"]), event["sequence"]
        if original := unique_events.get((key, sequence)):
            if original["digest"] != event["digest"]:
                yield f"{key} has two different events with sequence {sequence}"
            continue
        if sequence != last_sequences[key] + 1:
            yield f"{key} has sequence {sequence} directly after {last_sequences[key]}"
        unique_events[key, sequence] = event
        last_sequences[key] = max(sequence, last_sequences[key])
    published_counts = Counter(
        (event["event_type"], event["resource_id"]) for event in unique_events.values()
    )
    expected_counts = Counter(("callup.comment.created", comment["id"]) for comment in history["comment"])
    expected_counts |= Counter(("callup.comment.created", posted["id"]) for posted in history["posted"])
    expected_counts |= Counter(
        ("callup.run.finished", run["id"]) for run in history["run"] if run["state"] in TERMINAL_STATES
    )
    for event_key, count in expected_counts.items():
        if published_counts[event_key] != count:
            yield f"{event_key} is published {published_counts[event_key]} times, expected {count}"
    # An edit has no idempotency key, so a retried edit may be applied twice.
    min_counts = Counter(("callup.comment.updated", edit["id"]) for edit in history["edited"])
    min_counts += Counter(("callup.agent.updated", entry["agent_id"]) for entry in history["revoked"])
    for event_key, count in min_counts.items():
        if published_counts[event_key] < count:
            yield f"{event_key} is published {published_counts[event_key]} times, expected at least {count}"


def _check_slots_free(history):
    """The load ends with a comment for every issue and agent, which runs only if their slot is free."""
    runs, run_ids_by_comment = {run["id"]: run for run in history["run"]}, _group_run_ids_by_comment(history)
    for run in runs.values():
        if run["state"] not in TERMINAL_STATES:
            yield f"run {run['id']} is still {run['state']}"
    for started in history["started"]:
        if started["run_id"] not in runs:
            yield f"run {started['run_id']} was executed, but the API does not list it"
    for posted in history["posted"]:
        if posted["kind"] == "last" and not run_ids_by_comment[posted["id"]]:
            yield f"the last comment on issue {posted['issue_id']} never ran"


_CHECKS = {
    "accepted": _check_requests_accepted,
    "settled_once": _check_settled_once,
    "no_overlap": _check_no_overlap,
    "revocations_hold": _check_revocations_enforced,
    "events_complete": _check_events_complete,
    "slots_free": _check_slots_free,
}


def group_by(entries, field):
    groups = defaultdict(list)
    for entry in entries:
        groups[entry[field]].append(entry)
    return groups


def _group_run_ids_by_comment(history):
    run_ids_by_comment = defaultdict(list)
    for entry in history["started"] + history["steered"]:
        for comment_id in entry["comment_ids"]:
            run_ids_by_comment[comment_id].append(entry["run_id"])
    return run_ids_by_comment


def _get_revocation_times(history):
    return {(entry["member_id"], entry["agent_id"]): entry["at"] for entry in history["revoked"]}


def print_violations(violations):
    """Returns an exit status."""
    for check_name, count in Counter(name for name, _ in violations).items():
        print(f"{check_name} FAILED {count} times:")
        messages = [message for name, message in violations if name == check_name]
        for message in messages[:_REPORTED_VIOLATIONS_PER_CHECK]:
            print(f"  {message}")
    if not violations:
        print("Every check passed.")
    return 1 if violations else 0


if __name__ == "__main__":
    with Path(sys.argv[1]).open() as lines:
        sys.exit(print_violations(check_history(map(json.loads, lines))))

"""Prints an issue's timeline, or one run's log, as live events arrive.

An event only identifies what changed. The resource is then fetched, and printed if it differs from its last
printed version, so a duplicate event or a reload after a reconnect prints nothing twice.
"""

import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile

from callup_cli.client import api
from callup_cli.client.responses import Entry, Explanation, Issue, LiveEvent, Run, Step, StepPage
from callup_cli.errors import NotFoundError, RunFailedError
from callup_cli.ui import formatting
from callup_cli.ui.output import print_result
from callup_contracts.states import FINISHED_STATES

_ROUTING_POLL_INTERVAL_SECONDS = 0.5
_NEW_ENTRIES_PAGE_SIZE = 20
_RELOAD_PAGE_SIZE = 100


def follow_run(run: Run) -> None:
    """Print the log of `run` until it finishes. Raises `RunFailedError` unless it completed."""
    printer = _RunPrinter(print_steps=True)
    for event in api.stream_events(run["issue_id"]):
        if event["type"] in ("ready", "reset", "issue.deleted") or event["id"] == run["id"]:
            run = printer.refresh_run(run["id"])
            if run["state"] in FINISHED_STATES:
                break
    raise_if_unsuccessful(run)


def follow_issue(issue_id: str, history_size: int, print_steps: bool, until_idle: bool) -> None:
    """Print the last `history_size` entries, and then each change."""
    newest_first = api.iterate_items(Entry, f"/v1/issues/{issue_id}/timeline", history_size, order="newest")
    recent_entries = list(islice(newest_first, history_size))
    issue = api.get(Issue, f"/v1/issues/{issue_id}")
    finished_run_ids = set(_list_run_ids(recent_entries)) - {run["id"] for run in issue["active_runs"]}
    first_number = recent_entries[-1]["number"] if recent_entries else 0
    _TimelinePrinter(issue_id, first_number, print_steps, finished_run_ids).follow_events(until_idle)


def follow_entry(entry: Entry, print_steps: bool = False) -> None:
    """Follow the issue from `entry`, which the caller has printed, until the issue is idle."""
    printer = _TimelinePrinter(entry["issue_id"], entry["number"], print_steps)
    printer.mark_printed(entry)
    printer.follow_events(until_idle=True)


def raise_if_unsuccessful(run: Run) -> None:
    if run["state"] in ("failed", "cancelled"):
        retry_notice = f" It is retried as the run {run['retried_as']}." if run["retried_as"] else ""
        raise RunFailedError(
            f"{run['agent_name']}'s run ended as {formatting.format_run_state(run)}.{retry_notice}"
        )


class StepReader:
    """Yields each step of one run once. A `steer_read` step may be stored before or after its neighbours."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._cursor: str | None = None
        self._seen_keys: set[tuple[int, str | None]] = set()

    def read_new_steps(self, rescan: bool = False) -> Iterator[Step]:
        cursor = None if rescan else self._cursor
        while True:
            page = api.get(StepPage, f"/v1/runs/{self._run_id}/steps", cursor=cursor, limit=api.PAGE_SIZE)
            steps = page["items"]
            for step in steps:
                key = (step["index"], step["comment_id"])
                if key not in self._seen_keys:
                    self._seen_keys.add(key)
                    yield step
            if steps and steps[-1]["kind"] != "steer_read":
                self._cursor = page["last"]
            if not (cursor := page["next"]):
                return


class _RunPrinter:
    """Prints a run's state when it changes. With `print_steps`, its new steps come first."""

    def __init__(self, print_steps: bool) -> None:
        self.runs: dict[str, Run] = {}
        self._print_steps = print_steps
        self._step_readers: dict[str, StepReader] = {}

    def refresh_run(self, run_id: str) -> Run:
        # The run is fetched before its steps, so that no step of a finished run is missed.
        run = api.get(Run, f"/v1/runs/{run_id}")
        previous = self.runs.get(run_id)
        self.runs[run_id] = run
        if self._print_steps:
            # The transaction that stores a `steer_read` step also changes the run's version.
            has_changed = previous is not None and previous["version"] != run["version"]
            is_usage_update = (
                previous is not None
                and previous["usage"] != run["usage"]
                and run["state"] not in FINISHED_STATES
            )
            reader = self._step_readers.setdefault(run_id, StepReader(run_id))
            for step in reader.read_new_steps(rescan=has_changed and not is_usage_update):
                print_result(
                    {"type": "step", "run_id": run_id, **step}, *formatting.format_step(step), streaming=True
                )
        lines = formatting.format_run(run)
        if previous is None or formatting.format_run(previous) != lines:
            print_result({"type": "run", **run}, *lines, streaming=True)
        return run


class _TimelinePrinter:
    """Prints an issue's entries from `first_number` on, with their receipts and the issue's runs."""

    def __init__(
        self, issue_id: str, first_number: int, print_steps: bool, finished_run_ids: Collection[str] = ()
    ) -> None:
        """`finished_run_ids` ended before the command started, so they do not affect its exit code."""
        self._issue_id = issue_id
        self._first_number = first_number
        self._print_steps = print_steps
        self._finished_run_ids = finished_run_ids
        self._entries: dict[str, Entry] = {}
        self._run_printer = _RunPrinter(print_steps)

    def mark_printed(self, entry: Entry) -> None:
        self._entries[entry["id"]] = entry

    def follow_events(self, until_idle: bool) -> None:
        for event in api.stream_events(self._issue_id):
            self._handle_event(event)
            if until_idle and self._is_idle():
                break
        for run in self._run_printer.runs.values():
            if not run["retried_as"] and run["reason"] != "restarted":
                raise_if_unsuccessful(run)

    def _handle_event(self, event: LiveEvent) -> None:
        event_type = event["type"]
        if event_type == "issue.deleted":
            raise NotFoundError("The issue was deleted.")
        if event_type in ("ready", "reset", "comment.deleted"):
            self._reload_timeline()
        elif event_type in ("comment.created", "change.created"):
            self._print_new_entries()
        elif event["id"] and event_type in ("comment.updated", "delivery.updated"):
            self._refresh_entry(event["id"])
        elif (
            event["id"] and event_type.startswith("run.") and (self._print_steps or event_type != "run.steps")
        ):
            self._run_printer.refresh_run(event["id"])

    def _fetch_entries(self, first_number: int, page_size: int) -> list[Entry]:
        newest_first = api.iterate_items(
            Entry, f"/v1/issues/{self._issue_id}/timeline", page_size, order="newest"
        )
        return list(takewhile(lambda entry: entry["number"] >= first_number, newest_first))[::-1]

    def _get_last_entry(self) -> Entry | None:
        return next(reversed(self._entries.values()), None)

    def _print_new_entries(self) -> None:
        last_entry = self._get_last_entry()
        first_number = last_entry["number"] + 1 if last_entry else self._first_number
        for entry in self._fetch_entries(first_number, _NEW_ENTRIES_PAGE_SIZE):
            self._print_entry(entry)

    def _reload_timeline(self) -> None:
        entries = {entry["id"]: entry for entry in self._fetch_entries(self._first_number, _RELOAD_PAGE_SIZE)}
        for entry_id in [entry_id for entry_id in self._entries if entry_id not in entries]:
            author_name = self._entries.pop(entry_id)["author"]["name"]
            line = f"{author_name}'s comment was deleted  ({entry_id})"
            print_result({"type": "deleted", "id": entry_id}, line, streaming=True)
        for entry in entries.values():
            self._print_entry(entry)
        issue = api.get(Issue, f"/v1/issues/{self._issue_id}")
        unfinished_runs = [
            run for run in self._run_printer.runs.values() if run["state"] not in FINISHED_STATES
        ]
        for run_id in dict.fromkeys(run["id"] for run in (*unfinished_runs, *issue["active_runs"])):
            self._run_printer.refresh_run(run_id)

    def _refresh_entry(self, entry_id: str) -> None:
        if entry_id in self._entries:
            try:
                self._print_entry(api.get(Entry, f"/v1/triggers/{entry_id}"))
            except NotFoundError:
                self._reload_timeline()

    def _print_entry(self, entry: Entry) -> None:
        previous = self._entries.get(entry["id"])
        self._entries[entry["id"]] = entry
        if previous is None or previous.get("body") != entry.get("body"):
            print_result(entry, "", *formatting.format_entry(entry), streaming=True)
            return
        printed_receipts = set(map(formatting.format_receipt, previous["deliveries"]))
        for delivery in entry["deliveries"]:
            if (receipt := formatting.format_receipt(delivery)) not in printed_receipts:
                heading = [] if entry is self._get_last_entry() else [f"On {entry['id']}:"]
                print_result({"type": "delivery", **delivery}, *heading, receipt, streaming=True)

    def _is_idle(self) -> bool:
        """Whether the issue can make no more progress without a member's action."""
        if self._has_pending_work():
            return False
        # Entries are routed in order, so all deliveries are known once the last entry is routed. An agent's
        # reply can trigger another agent, so the issue is idle only if no entry was added meanwhile.
        while True:
            entry_ids = list(self._entries)
            if entry_ids:
                _wait_until_routed(entry_ids[-1])
            self._reload_timeline()
            for run_id in _list_run_ids(self._entries.values()):
                if run_id not in self._run_printer.runs and run_id not in self._finished_run_ids:
                    self._run_printer.refresh_run(run_id)
            if self._has_pending_work():
                return False
            if [
                entry["id"] for entry in self._fetch_entries(self._first_number, _RELOAD_PAGE_SIZE)
            ] == entry_ids:
                return True

    def _has_pending_work(self) -> bool:
        deliveries = (delivery for entry in self._entries.values() for delivery in entry["deliveries"])
        if any(delivery["state"] == "waiting" and delivery["reason"] != "held" for delivery in deliveries):
            return True
        runs = self._run_printer.runs.values()
        return any(run["state"] not in FINISHED_STATES and run["wait_reason"] != "held" for run in runs)


def _list_run_ids(entries: Iterable[Entry]) -> list[str]:
    deliveries = (delivery for entry in entries for delivery in entry["deliveries"])
    return [run_id for delivery in deliveries if (run_id := formatting.get_current_run_id(delivery))]


def _wait_until_routed(entry_id: str) -> None:
    with suppress(NotFoundError):
        while api.get(Explanation, f"/v1/triggers/{entry_id}/explanation")["rule"] is None:
            time.sleep(_ROUTING_POLL_INTERVAL_SECONDS)

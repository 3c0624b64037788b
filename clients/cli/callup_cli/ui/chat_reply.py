"""Streams an agent's reply in a chat: its text to standard output, and its status to standard error."""

import click

from callup_cli.client import api
from callup_cli.client.responses import Comment, Run, Step
from callup_cli.errors import RunFailedError
from callup_cli.terminal import escape_control_characters, print_stderr
from callup_cli.ui import formatting
from callup_cli.ui.following import StepReader, raise_if_unsuccessful
from callup_cli.ui.output import format_cell
from callup_contracts.states import FINISHED_STATES


class ReplyPrinter:
    def __init__(self, message: Comment) -> None:
        self._message = message
        self._step_readers: dict[str, StepReader] = {}
        self._printed_chunks: list[str] = []
        self._partial_message = ""
        """The text of the latest `message` step and its continuations."""
        self._last_status_lines: list[str] = []

    def stream_reply(self) -> None:
        """Return once the message is answered. Raises `RunFailedError` if it will not be."""
        run_id = None
        try:
            for event in api.stream_events(self._message["issue_id"]):
                if event["type"] == "run.steps" and run_id:
                    self._print_new_steps(run_id)
                elif run := self._refresh_run():
                    run_id = run["id"]
                    if run["state"] in FINISHED_STATES and not run["retried_as"]:
                        self._print_remaining_text(run)
                        raise_if_unsuccessful(run)
                        return
        finally:
            self._end_line()

    def _refresh_run(self) -> Run | None:
        """Return the run that answers the message, or its latest retry, or `None` if there is none yet."""
        message = api.get(Comment, f"/v1/comments/{self._message['id']}")
        if not message["deliveries"]:
            return None
        [delivery] = message["deliveries"]
        if delivery["state"] not in ("waiting", "delivered"):
            raise RunFailedError(formatting.format_delivery(delivery).removeprefix("  -> "))
        run = api.get(Run, f"/v1/runs/{formatting.get_current_run_id(delivery)}")
        self._print_new_steps(run["id"])
        if run["wait_reason"] or run["needs_approval"] or run["state"] == "failed":
            self._print_status(formatting.format_run(run))
        # A delivery that still waits after its run has finished moves to another run.
        return None if delivery["state"] == "waiting" and run["state"] in FINISHED_STATES else run

    def _print_new_steps(self, run_id: str) -> None:
        for step in self._step_readers.setdefault(run_id, StepReader(run_id)).read_new_steps():
            self._print_step(step)

    def _print_step(self, step: Step) -> None:
        if step["kind"] == "message":
            if not step["continues"]:
                self._end_line()
                self._partial_message = ""
            self._partial_message += step["text"]
            self._write_text(step["text"])
        elif step["kind"] == "tool_call" and not step["continues"]:
            self._print_status([f"(Using {format_cell(step['tool'])})"])

    def _print_remaining_text(self, run: Run) -> None:
        """A tool may reply without steps, and a run's result may be stored before its last steps."""
        printed_text = "".join("".join(self._printed_chunks).split()).casefold()
        printed_prefix = self._partial_message.lstrip()
        newest_first = api.get_page(Comment, f"/v1/chats/{run['issue_id']}/messages", order="newest")["items"]
        for message in reversed(newest_first):
            text = formatting.strip_mention_links(message["body"])
            if message["run_id"] != run["id"] or "".join(text.split()).casefold() in printed_text:
                continue
            if not (printed_prefix and text.startswith(printed_prefix)):
                self._end_line()
            self._write_text(text.removeprefix(printed_prefix))

    def _write_text(self, text: str) -> None:
        click.echo(escape_control_characters(text), nl=False)
        if text:
            self._printed_chunks.append(text)

    def _end_line(self) -> None:
        if self._printed_chunks and not self._printed_chunks[-1].endswith("\n"):
            self._write_text("\n")

    def _print_status(self, lines: list[str]) -> None:
        if lines != self._last_status_lines:
            self._end_line()
            print_stderr("\n".join(lines))
        self._last_status_lines = lines

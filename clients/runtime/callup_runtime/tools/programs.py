"""Adapters for the programs that the owner adds as tools. docs/runtime.md specifies both protocols."""

from callup_contracts.limits import MIB
from callup_contracts.runs import Usage
from callup_runtime.errors import RunFailedError
from callup_runtime.json_types import JsonObject
from callup_runtime.tools.adapter import MAX_LINE_BYTES, ProcessOptions, SteerMessage, ToolAdapter
from callup_runtime.tools.skills import install_skills


class ProgramAdapter(ToolAdapter):
    uses_mcp = False
    supports_prestart = False
    max_prompt_characters = None

    def build_process_options(self) -> ProcessOptions:
        task = self.run.task
        install_skills(self.launch.directory, self.launch.skills)
        return ProcessOptions(
            variables={
                "CALLUP_URL": self.api.url,
                "CALLUP_TOKEN": task.token,
                "CALLUP_ISSUE": task.issue.key,
                "CALLUP_RUN_ID": task.run_id,
                "CALLUP_MODEL": self.launch.model or "",
            }
        )

    def build_tool_error(
        self, error_text: str, status: int | None = None, resets_at: float | None = None
    ) -> RunFailedError:
        """Never a provider error, because an automatic retry could repeat the side effects."""
        return RunFailedError("tool_failed", f"{self.launch.tool} failed: {error_text}")


class TextProgramAdapter(ProgramAdapter):
    """The program reads the prompt from standard input, and writes the answer to standard output."""

    async def send_prompt(self, prompt: str) -> None:
        self.process.write_stdin(f"{self.launch.system_prompt}\n\n{prompt}\n".encode())
        self.process.close_stdin()

    def handle_output(self, data: bytes) -> None:
        self._output_buffer += data
        if len(self._output_buffer) > MAX_LINE_BYTES:
            self._output_buffer.clear()
            raise self.build_output_error(f"an answer of over {MAX_LINE_BYTES // MIB} MiB.")

    def handle_exit(self, exit_status: int) -> None:
        stderr = self.process.stderr_tail
        if stderr:
            self.run.log.add_step("notice", stderr)
        if exit_status:
            raise self.build_tool_error(f"it exited with status {exit_status}. {stderr}".strip())
        answer = self.decode_output(self._output_buffer).replace("\r\n", "\n")
        if answer.strip():
            self.run.log.add_step("message", answer)
        self.set_result(answer)


class EventProgramAdapter(ProgramAdapter):
    """The program reads and writes JSON lines, so it can report steps and receive steers."""

    supports_steering = True

    async def send_prompt(self, prompt: str) -> None:
        task = self.run.task.model_dump(mode="json", include={"type", "issue", "focus", "comments"})
        self.send_message({**task, "prompt": f"{self.launch.system_prompt}\n\n{prompt}"})
        self.enable_steering()

    def send_steer(self, steer: SteerMessage) -> None:
        fields = steer.frame.model_dump(include={"type", "body", "author"})
        self.send_message({**fields, "id": steer.id, "prompt": steer.prompt})

    def handle_message(self, message: JsonObject) -> None:
        match message["type"]:
            case "message" | "thinking" | "tool_call" | "tool_result" | "notice" as kind:
                self.run.log.add_step(kind, message["text"], message.get("tool"))
            case "steer_read":
                self.run.report_steer_read(message["id"])
            case "steer_failed":
                self.run.report_steer_failed(message["id"])
            case "usage":
                self.run.report_usage(Usage.model_validate(message))
            case "answer":
                self.run.log.add_step("message", message["text"])
                self.set_result(message["text"])

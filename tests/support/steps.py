"""Writes a run's execution log through a fake runtime."""

from itertools import batched

_STEPS_PER_FRAME = 1000


async def send_steps(runtime, task, *steps, first_index=1):
    """Each step is a message's text or a step's fields. Returns once all are acknowledged."""
    step_fields = ({"text": step} if isinstance(step, str) else step for step in steps)
    indexed_steps = (
        {"index": index, "kind": "message"} | fields for index, fields in enumerate(step_fields, first_index)
    )
    for batch in batched(indexed_steps, _STEPS_PER_FRAME, strict=False):
        await runtime.send("steps", run_id=task["run_id"], steps=batch, ref="steps")
        await runtime.receive_frame("ack")

"""Writes the state diagrams into docs/runs.md: `python -m tests.unit.scheduling.diagrams`."""

import re

from callup_contracts.states import DELIVERY_TRANSITIONS, RUN_TRANSITIONS
from tests.support.paths import ROOT

GUIDE_PATH = ROOT / "docs" / "runs.md"


def render_diagram(transitions):
    edges = [
        f"    {state} --> {target}" for state, targets in transitions.items() for target in targets or ["[*]"]
    ]
    return "\n".join(["```mermaid", "stateDiagram-v2", "    direction LR", *edges, "```"])


def replace_diagrams(guide):
    diagrams = iter([render_diagram(RUN_TRANSITIONS), render_diagram(DELIVERY_TRANSITIONS)])
    text, count = re.subn(r"```mermaid\n.*?```", lambda _: next(diagrams), guide, flags=re.DOTALL)
    assert count == 2, f"Expected 2 mermaid blocks, for runs and deliveries, and found {count}"
    return text


if __name__ == "__main__":
    GUIDE_PATH.write_text(replace_diagrams(GUIDE_PATH.read_text(encoding="utf-8")), encoding="utf-8")

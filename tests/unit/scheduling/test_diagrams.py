from typing import get_args

import pytest

from callup_contracts.states import DELIVERY_TRANSITIONS, RUN_TRANSITIONS, DeliveryState, RunState, WaitReason
from tests.unit.scheduling.diagrams import GUIDE_PATH, replace_diagrams


def test_documented_diagrams_match_transition_tables():
    guide = GUIDE_PATH.read_text(encoding="utf-8")

    assert guide == replace_diagrams(guide), "run python -m tests.unit.scheduling.diagrams"


def test_transition_tables_cover_every_state():
    assert RUN_TRANSITIONS.keys() == set(get_args(RunState))
    assert DELIVERY_TRANSITIONS.keys() == set(get_args(DeliveryState))


@pytest.mark.parametrize(
    ("page", "codes"), [("comments.md", DELIVERY_TRANSITIONS), ("runs.md", get_args(WaitReason))]
)
def test_every_delivery_state_and_wait_reason_is_documented(page, codes):
    guide = GUIDE_PATH.with_name(page).read_text(encoding="utf-8")

    assert [code for code in codes if f"| `{code}` |" not in guide] == []

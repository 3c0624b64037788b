"""docs/settings.md matches the settings model."""

from callup_chassis.settings_reference import render_settings_reference
from tests.support.paths import ROOT


def test_settings_reference_is_up_to_date():
    committed_text = (ROOT / "docs/settings.md").read_text(encoding="utf-8")

    assert committed_text == render_settings_reference(), (
        "Run: python -m callup_chassis.settings_reference > docs/settings.md"
    )

"""Validation of the network options of `callup start`."""

import pytest

from callup_local.errors import StackError
from callup_local.start import NetworkLayout


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (NetworkLayout(listen="localhost"), "takes an IP address"),
        (NetworkLayout(listen="0.0.0.0"), "Add --public-url"),
        (NetworkLayout(public_url="callup.example.com"), "such as https://"),
        (NetworkLayout(public_url="https://example.com/callup"), "no path"),
    ],
)
def test_invalid_layout_is_rejected(layout, message):
    with pytest.raises(StackError, match=message):
        layout.build_variables()

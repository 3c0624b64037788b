import secrets

import pytest

from tests.support.scans import no_scans

__all__ = ["no_scans"]


@pytest.fixture
def marker():
    """One lower-case word, so that it is also a search term."""
    return f"marker{secrets.token_hex(8)}"

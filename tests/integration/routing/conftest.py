from tests.support.factories import runtime
from tests.support.scans import no_scans

__all__ = ["no_scans", "runtime"]

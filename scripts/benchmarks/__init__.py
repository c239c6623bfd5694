"""The suites of scripts/bench. Each has a `run` that yields rows."""

import sys
from typing import NamedTuple

from profiler_cli import Record, Result


class Row(NamedTuple):
    """One target, and what was measured for it."""

    case: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool


def only_result(record: Record) -> Result:
    """Return a record's one result, or exit with its error."""
    (result,) = record.results
    if result.error:
        sys.exit(result.error)
    return result

"""The table that benchmark_model prints under `--enable_op_profiling`.

Its form is set in tflite/profiling/profile_summarizer.cc and TSL's stats_calculator.cc.
"""

import re
from itertools import takewhile

from profiler_cli.record.operators import LayerTime, with_rates

_START = "Operator-wise Profiling Info for Regular Benchmark Runs"
# A table follows for each subgraph, and one for a delegate's inside. The first includes them all.
_RUN_ORDER = re.compile(r"= Run Order =+\s*\n.*\[node type\].*\n")
# The type, then the start in older builds, the first and mean times, two shares, memory and calls.
_ROW = re.compile(
    r"\s*(?P<op>\S.*?)(?:\s++-?[\d.]++){1,2}\s++(?P<ms>\d{1,9}(?:\.\d+)?)(?:\s++\S+%){2}\s++\S++"
    r"\s+(?P<calls>\d{1,9})\s+(?P<name>.+)"
)


def read_operators(log: str) -> list[LayerTime]:
    """Return the operators of the timed runs, in order and by the names that it gives them."""
    for table in _RUN_ORDER.split(log.partition(_START)[2])[1:]:
        rows = takewhile(bool, map(_ROW.fullmatch, table.splitlines()))
        if times := [_time(row) for row in rows if row]:
            return list(with_rates(times))
    return []


def _time(row: re.Match[str]) -> LayerTime:
    """Its mean is of one call. Its count of calls is rounded down, so 0 is "now and then"."""
    calls = int(row["calls"])
    op = row["op"].rpartition("\t")[2].strip()  # a tab follows whatever stamps the line
    return LayerTime(row["name"], op, float(row["ms"]) * calls, calls=calls)

"""The Python API. `scripts/docs` makes docs/python-api.md from these docstrings.

Heavy modules are imported inside the functions, so that `mprof --help` starts at once.
"""

from profiler_cli.api.conversions import convert, export
from profiler_cli.api.estimates import calibrate, estimate
from profiler_cli.api.evaluations import evaluate
from profiler_cli.api.plans import fit, plan_memory
from profiler_cli.api.profiles import compare, inspect, profile, sweep
from profiler_cli.api.progress import Progress
from profiler_cli.api.records import load_record

__all__ = [
    "Progress",
    "calibrate",
    "compare",
    "convert",
    "estimate",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "load_record",
    "plan_memory",
    "profile",
    "sweep",
]

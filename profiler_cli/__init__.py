"""What a neural network costs, and how fast it runs. Only the names in `__all__` are public."""

from profiler_cli.api import (
    Progress,
    calibrate,
    compare,
    convert,
    estimate,
    evaluate,
    export,
    fit,
    inspect,
    load_record,
    plan_memory,
    profile,
    sweep,
)
from profiler_cli.errors import DeviceError, InputError, MprofError
from profiler_cli.record import Record, Result
from profiler_cli.scheduler import Scheduler
from profiler_cli.version import __version__

__all__ = [
    "DeviceError",
    "InputError",
    "MprofError",
    "Progress",
    "Record",
    "Result",
    "Scheduler",
    "__version__",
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

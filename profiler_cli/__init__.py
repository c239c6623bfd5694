"""What a neural network costs, and how fast it runs. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from profiler_cli.errors import DeviceError, InputError, MprofError
from profiler_cli.version import __version__

if TYPE_CHECKING:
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
    from profiler_cli.record import Record, Result
    from profiler_cli.scheduler import Scheduler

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

if not TYPE_CHECKING:  # or a misspelt name would pass

    def __getattr__(name: str) -> object:
        """Load the API on first use. Every start of the command line comes through here."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        home = {"Record": "record", "Result": "record", "Scheduler": "scheduler"}.get(name, "api")
        return getattr(import_module(f"{__name__}.{home}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

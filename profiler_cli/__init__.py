"""What a neural network costs, and how fast it runs. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from profiler_cli.core.errors import DeviceError, InputError, MprofError
from profiler_cli.core.version import __version__

if TYPE_CHECKING:
    from profiler_cli.commands.calibrate.api import calibrate
    from profiler_cli.commands.compare.api import compare
    from profiler_cli.commands.convert import convert
    from profiler_cli.commands.estimate.api import estimate
    from profiler_cli.commands.evaluate import evaluate
    from profiler_cli.commands.export import export
    from profiler_cli.commands.fit.api import fit
    from profiler_cli.commands.inspect import inspect
    from profiler_cli.commands.memory import plan_memory
    from profiler_cli.commands.optimize.api import optimize
    from profiler_cli.commands.pipeline.load_record import load_record
    from profiler_cli.commands.profile import profile
    from profiler_cli.commands.sweep.api import sweep
    from profiler_cli.core.progress import Progress
    from profiler_cli.core.record import Record, Result
    from profiler_cli.core.scheduler_address import Scheduler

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
    "optimize",
    "plan_memory",
    "profile",
    "sweep",
]

_MODULES = {
    "Progress": "core.progress",
    "Record": "core.record",
    "Result": "core.record",
    "Scheduler": "core.scheduler_address",
    "calibrate": "commands.calibrate.api",
    "compare": "commands.compare.api",
    "convert": "commands.convert",
    "estimate": "commands.estimate.api",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "fit": "commands.fit.api",
    "inspect": "commands.inspect",
    "load_record": "commands.pipeline.load_record",
    "optimize": "commands.optimize.api",
    "plan_memory": "commands.memory",
    "profile": "commands.profile",
    "sweep": "commands.sweep.api",
}

if not TYPE_CHECKING:  # or a misspelt name would pass

    def __getattr__(name: str) -> object:
        """Load the API on first use. Every start of the command line comes through here."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

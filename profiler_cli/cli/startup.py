"""Settings for the whole process, which the command line may make and a library may not."""

import gc
import io
import os
import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

from profiler_cli.cli.interrupts import catch_interrupts


def prepare_process() -> None:
    """Set the process up before any command runs."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # NumPy's BLAS threads spin for a while after import, beside the first runner.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _open_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    # A large graph is millions of objects that all stay alive, so frequent collections are waste.
    gc.set_threshold(200_000, 50, 1000)
    _defer_initialisation("onnx")
    catch_interrupts()


def _open_closed_streams() -> None:
    """After `2>&-`, the next file to be opened would get that number, and a child's messages."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = Path(os.devnull).open(mode)  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def _defer_initialisation(package: str) -> None:
    """Let a package's modules be imported, and run its `__init__` only when it is first used.

    Reading a graph needs two light modules of `onnx`, but its `__init__` imports NumPy and
    ml_dtypes, which takes several times as long as the rest of `inspect`. Code that needs more of
    it writes `from onnx import helper`, which initialises the package first, and never
    `from onnx.helper import ...`, which would not.
    """
    spec = None if package in sys.modules else find_spec(package)
    if spec is None or spec.loader is None:
        return
    module, loader = module_from_spec(spec), spec.loader

    def initialise(name: str) -> Any:
        if name.startswith("__") and name != "__version__":
            raise AttributeError(name)
        del module.__dict__["__getattr__"]
        loader.exec_module(module)
        return getattr(module, name)

    module.__dict__["__getattr__"] = initialise
    sys.modules[package] = module

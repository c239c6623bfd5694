"""Settings for the whole process, which the command line may make and a library may not."""

import _thread
import atexit
import contextlib
import gc
import io
import math
import os
import signal
import sys
import threading
import time
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from types import FrameType
from typing import Any

#: For this long, a second interrupt cannot break into the clean-up that the first began.
#: People press Ctrl-C twice, and `timeout` signals both its command and the command's group.
_TIDYING_S = 2.0
_AGAIN_S = 0.01


def catch_interrupts() -> None:
    """End a cancelled CI job or a closed terminal as Ctrl-C does, except under nohup."""
    handler = _Handler()
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler.interrupt)
    sys.unraisablehook = handler.recover


class _Handler:
    def __init__(self) -> None:
        self._number, self._deaf_until_s = int(signal.SIGINT), -math.inf

    def interrupt(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() >= self._deaf_until_s:
            self._number, self._deaf_until_s = number, time.monotonic() + _TIDYING_S
            raise KeyboardInterrupt

    def recover(self, lost: "sys.UnraisableHookArgs") -> None:
        """Repeat an interrupt that was raised in a finaliser, where Python drops exceptions."""
        if lost.exc_type is not KeyboardInterrupt:
            sys.__unraisablehook__(lost)
            return
        again = threading.Timer(_AGAIN_S, self._repeat)
        again.daemon = True
        with contextlib.suppress(RuntimeError):  # Python is exiting anyway
            again.start()

    def _repeat(self) -> None:
        self._deaf_until_s = -math.inf
        _thread.interrupt_main(signal.Signals(self._number))


def prepare_process() -> None:
    """Set the process up before any command runs."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    # NumPy's BLAS threads spin for a while after import, beside the first runner.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _open_closed_streams()
    # Windows would write to a pipe or a file in a code page, which loses most of a name's letters.
    needs_utf8 = sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if needs_utf8 else None, errors="replace")
    # A large graph is millions of objects that all stay alive, so frequent collections are waste.
    gc.set_threshold(200_000, 50, 1000)
    atexit.register(gc.freeze)  # the collections at exit would take a tenth of `--help`
    if sys.platform != "win32":  # there, its __init__ tells the loader where its DLLs are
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

"""Build and load the simulator's C library (runners/simulator), and mirror its structs."""

import ctypes
import functools
import platform
import sys
from enum import IntEnum
from pathlib import Path

from profiler_cli.core.downloads.cache import cached, digest
from profiler_cli.core.downloads.packages import ZIG, Zig
from profiler_cli.core.paths import RUNNERS
from profiler_cli.core.progress import Notify

SOURCE = RUNNERS / "simulator"
MAX_REGIONS, _MAX_PRESETS, _LINE_BYTES = 16, 32, 4096
#: The default is this machine's own CPU, but other machines may share the cache.
_FLAGS = ("-std=c11", "-O2", "-g0", "-mcpu=baseline", "-ffp-contract=off", "-fno-sanitize=all")
_WARNINGS = ("-Wall", "-Wextra", "-Werror")
_LIBRARY = "simulator.dll" if sys.platform == "win32" else "simulator.so"
_Word = ctypes.c_uint32


class Stop(IntEnum):
    """Why a run has ended."""

    OUT_OF_TIME = 1
    WROTE_LINE = 2
    WANTS_INPUT = 3
    FAULTED = 4
    HALTED = 5


def _words(names: str) -> list[tuple[str, type[_Word]]]:
    return [(name, _Word) for name in names.split()]


class _CacheSetup(ctypes.Structure):
    _fields_ = _words("lines ways shift switch_address switch_mask")


class SimulatorSetup(ctypes.Structure):
    """`setup` in machine.h."""

    _fields_ = (
        *_words("pipeline instruction_set vectors"),
        ("regions", _Word * 3 * MAX_REGIONS),
        *_words("wait_states sequential_wait_states flash_line_bytes is_unified has_prefetch"),
        ("prefetch_enabled_by", _Word * 2),
        ("code_cache", _CacheSetup),
        ("data_cache", _CacheSetup),
        *_words("uart_receive uart_transmit"),
        ("uart_statuses", _Word * 3 * 2),
        *_words("uart_exception uart_interrupts uart_receive_mask uart_transmit_mask"),
        ("presets", _Word * 2 * _MAX_PRESETS),
    )


class SimulatorReport(ctypes.Structure):
    """`report` in machine.h."""

    _fields_ = (
        ("before_line", ctypes.c_uint64 * 4),
        ("timed", ctypes.c_uint64 * 4),
        *_words("is_timed input_taken line_bytes fault_address fault_status accessed_address"),
        ("line", ctypes.c_uint8 * _LINE_BYTES),
    )


def load_library(notify: Notify) -> ctypes.CDLL:
    """Return the library, which is built on first use with the compiler of the firmware."""
    sources = {path.name: path.read_text("utf-8") for path in sorted(SOURCE.glob("*.[ch]"))}
    key = digest([sources, _FLAGS, ZIG.version, sys.platform, platform.machine()])[:16]

    def fill(folder: Path) -> None:
        zig = Zig(folder, "The cycle model", notify)
        notify("Building the cycle model", None)
        files = SOURCE / "simulator.c", "-o", _LIBRARY
        zig.run("cc", *_FLAGS, *_WARNINGS, "-shared", "-fPIC", *files, "-lm")

    return _open(cached(f"simulator/{key}", fill, notify) / _LIBRARY)


@functools.cache
def _open(path: Path) -> ctypes.CDLL:
    library, machine, data = ctypes.CDLL(str(path)), ctypes.c_void_p, ctypes.c_char_p
    signatures = {
        "create": (machine, ctypes.POINTER(SimulatorSetup)),
        "load": (ctypes.c_bool, machine, _Word, data, _Word),
        "reset": (ctypes.POINTER(SimulatorReport), machine),
        "run": (ctypes.c_int, machine, data, _Word, _Word),
        "destroy": (None, machine),
    }
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, f"simulator_{name}")
        function.restype, function.argtypes = result, arguments
    return library

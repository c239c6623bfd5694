"""The part of LiteRT's C library that its profiler needs, as it is in litert/c/ at 2.1.6."""

import ctypes
import sys
from ctypes import Structure, byref, c_char_p, c_int, c_int32, c_size_t, c_uint, c_uint64
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..runtime import UnsupportedError

Handle = ctypes.c_void_p

HARDWARE_CPU, HARDWARE_GPU = 1, 2
LOCK_TO_READ, LOCK_TO_WRITE = 0, 1
_OPTION_LIBRARY_FOLDER, _OPTION_ACCELERATORS_TO_REGISTER = 22, 24
_VALUE_INTEGER, _VALUE_TEXT = 2, 8
STATUS_UNSUPPORTED = 5
_MAX_DIMENSIONS = 8


class Layout(Structure):
    """A tensor's shape."""

    _fields_ = (
        ("rank", c_uint, 7),
        ("has_strides", c_uint, 1),
        ("dimensions", c_int32 * _MAX_DIMENSIONS),
        ("strides", c_uint * _MAX_DIMENSIONS),
    )


class TensorType(Structure):
    """A tensor's element type and shape."""

    _fields_ = (("element_type", c_int), ("layout", Layout))


class _Content(ctypes.Union):
    _fields_ = (("integer", ctypes.c_int64), ("text", c_char_p))


class _Value(Structure):
    _fields_ = (("type", c_int), ("content", _Content))


class _EnvironmentOption(Structure):
    _fields_ = (("tag", c_int), ("value", _Value))


class Event(Structure):
    """One record of the profiler."""

    _fields_ = (
        ("tag", c_char_p),
        ("kind", c_int),
        ("start_us", c_uint64),
        ("elapsed_us", c_uint64),
        ("memory_use", c_size_t * 6),
        ("node", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


class StatusError(RuntimeError):
    """A function did not return 0."""

    def __init__(self, name: str, status: int) -> None:
        super().__init__(f"LiteRt{name} returned status {status}.")
        self.status = status


class Library:
    """The library in the ai-edge-litert wheel. Functions are named without their "LiteRt"."""

    def __init__(self) -> None:
        package = find_spec("ai_edge_litert")
        paths = list(Path(package.origin or "").parent.glob("libLiteRt.*")) if package else []
        self._functions = ctypes.CDLL(str(paths[0])) if paths else None
        # The library reports no version. This function came in the release whose arguments we pass.
        if not hasattr(self._functions, "LiteRtCreateModelFromFd"):
            raise UnsupportedError("The profiler needs ai-edge-litert 2.1.6 or later.")
        # Until 2.2, MSVC put a Layout's two bit fields in separate words (litert_layout.h).
        if sys.platform == "win32" and metadata.version("ai-edge-litert").startswith("2.1."):
            raise UnsupportedError("On Windows, the profiler needs ai-edge-litert 2.2 or later.")
        self._folder = bytes(paths[0].parent)

    def create_environment(self, hardware: int) -> Any:
        """Register some kinds of accelerator, from the libraries that lie beside this one."""
        kinds = _Value(_VALUE_INTEGER, _Content(integer=hardware))
        folder = _Value(_VALUE_TEXT, _Content(text=self._folder))
        options = (_EnvironmentOption * 2)(
            _EnvironmentOption(_OPTION_ACCELERATORS_TO_REGISTER, kinds),
            _EnvironmentOption(_OPTION_LIBRARY_FOLDER, folder),
        )
        return self.get(Handle, "CreateEnvironment", len(options), options)

    def call(self, name: str, *arguments: object) -> None:
        """Call a function. A plain integer is passed as wide as a size, which suits an int too."""
        widened = (c_size_t(arg) if isinstance(arg, int) else arg for arg in arguments)
        if status := getattr(self._functions, f"LiteRt{name}")(*widened):
            raise StatusError(name, status)

    def get(self, kind: Any, name: str, *arguments: object) -> Any:
        """Call a function whose last argument is the place for its result."""
        result = kind()
        self.call(name, *arguments, byref(result))
        return result

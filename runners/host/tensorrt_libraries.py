"""Load TensorRT for onnxruntime, whose own `preload_dlls` covers only CUDA and cuDNN."""

import contextlib
import ctypes
import ctypes.util
import importlib
import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .runtime import UnsupportedError

_MAJOR = re.compile(r"libnvinfer\.so\.(\d+)|nvinfer_(\d+)\.dll")
#: What pip's `tensorrt-cu13-libs` and its kin install.
_PIP_MODULE = "tensorrt_libs"


def load_tensorrt(ort: Any) -> tuple[int, int, int]:
    """Load the TensorRT that onnxruntime was built for, and return its version.

    The message of an UnsupportedError is a clause.
    """
    major = _linked_major(ort)
    name = _file_name("nvinfer", major)
    folder = next((each for each in _folders() if (each / name).is_file()), None)
    try:
        core = ctypes.CDLL(str(folder / name) if folder else name)
        parser = _file_name("nvonnxparser", major)
        ctypes.CDLL(str(folder / parser) if folder else parser)
    except OSError as error:
        cuda = ort.cuda_version.partition(".")[0]
        remedy = f'run pip install "tensorrt-cu{cuda}-libs=={major}.*"'
        raise UnsupportedError(f"{_why_not(major, error)}: {remedy}") from error
    if folder in _pip_folders():
        importlib.import_module(_PIP_MODULE)  # loads the plug-ins and the builder's resources
    number: int = core.getInferLibVersion()
    return number // 10_000, number // 100 % 100, number % 100


def _linked_major(ort: Any) -> int:
    """Read the major version from the provider's library, since onnxruntime does not state it."""
    for library in Path(ort.__file__).parent.glob("capi/*onnxruntime_providers_tensorrt.*"):
        if major := _major_in(library.read_bytes().decode("latin-1")):
            return major
    raise UnsupportedError("onnxruntime's TensorRT provider is missing: reinstall onnxruntime-gpu")


def _why_not(major: int, error: OSError) -> str:
    names = [ctypes.util.find_library("nvinfer") or ""]
    for folder in _folders():
        with contextlib.suppress(OSError):
            names += (path.name for path in folder.glob("*nvinfer*"))
    installed = {found for name in names if (found := _major_in(name))}
    if major in installed:
        return f"TensorRT {major} does not load ({error})"
    if installed:
        return f"this onnxruntime needs TensorRT {major}, but {max(installed)} is installed"
    return f"TensorRT {major} is not installed"


def _major_in(text: str) -> int | None:
    found = _MAJOR.search(text)
    return int(found[1] or found[2]) if found else None


def _file_name(library: str, major: int) -> str:
    return f"{library}_{major}.dll" if sys.platform == "win32" else f"lib{library}.so.{major}"


def _folders() -> list[Path]:
    """List where to look before the system's own folders. Python ignores PATH for a DLL."""
    listed = os.environ.get("PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH", "")
    folders = [Path(each) for each in listed.split(os.pathsep)]
    return [*_pip_folders(), *filter(Path.is_absolute, folders)]


def _pip_folders() -> list[Path]:
    spec = find_spec(_PIP_MODULE)
    return [Path(each) for each in spec.submodule_search_locations or ()] if spec else []

"""The converters' pinned versions, and the interpreter that each runs in."""

import functools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from profiler_cli.core.downloads.packages import ToolEnvironment, install_environment
from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import RUNNERS
from profiler_cli.core.progress import Notify

CONVERTERS = RUNNERS / "converters"
_ONNX, _TF2ONNX, _ONNXSCRIPT = "onnx==1.24.0", "tf2onnx==1.17.0", "onnxscript==0.7.2"
_X86 = 'platform_machine in "x86_64 AMD64"'

TENSORFLOW = ToolEnvironment(
    "TensorFlow",
    "1.5 GB",
    (
        f"tensorflow-cpu==2.22.0; {_X86}",
        f"tensorflow==2.22.0; {_X86.replace(' in ', ' not in ')}",
        *("keras==3.16.0", "h5py==3.14.0", _TF2ONNX, _ONNX),
    ),
    bare=("tf-keras==2.22.0",),  # it asks for the other build of TensorFlow
)
PYTORCH = ToolEnvironment(
    "PyTorch",
    "5.4 GB" if sys.platform == "linux" else "1 GB",  # the index's Linux build brings CUDA
    ("torch==2.14.1", "torchvision==0.29.1", "safetensors", _ONNXSCRIPT, _ONNX),
)
ONNX2TF = ToolEnvironment(
    "onnx2tf",
    "0.3 GB",
    (
        *("ai-edge-litert==2.1.2", "flatbuffers==25.12.19", "numpy==2.2.6", "onnx==1.20.1"),
        *("onnxruntime==1.26.0", "onnxsim==0.6.5", "sne4onnx==2.0.1", "sng4onnx==2.0.1"),
        *("psutil", "tqdm"),
    ),
    bare=("onnx2tf==2.6.9",),  # it asks for Python 3.12, OpenCV and pytest, and runs without them
)
QUANTIZER = ToolEnvironment("AI Edge Quantizer", "0.25 GB", ("ai-edge-quantizer==0.10.0",))
#: For each framework: its own environment, and the exporter that a user's may lack.
_FRAMEWORKS = {
    "tensorflow": (TENSORFLOW, ToolEnvironment("tf2onnx", "0.15 GB", (_TF2ONNX,))),
    "torch": (PYTORCH, ToolEnvironment("onnxscript", "0.15 GB", (_ONNXSCRIPT,))),
}
#: The packages of a user's environment that bear on every conversion.
_CONVERTING = ("ai_edge", "keras", "onnx", "tensorflow", "tf", "torch")


@dataclass(frozen=True, slots=True)
class ConverterPython:
    """A Python that can run some converter, once its packages are there."""

    python: str
    #: Its version and platform, which decide the wheels that suit it.
    tag: str
    environment: ToolEnvironment | None
    #: The name and version of each package of its own. None if it is kept from them.
    packages: tuple[str, ...] | None = None

    def identity(self, whole: bool) -> list[object]:
        """Return what a result depends on. A model's own code may depend on the `whole` of it."""
        own = [name for name in self.packages or () if whole or name.startswith(_CONVERTING)]
        return [self.environment and self.environment.entry(self.tag), own]

    def prepare(self, notify: Notify) -> tuple[list[str], list[str]]:
        """Return the command that starts it, and the folders to add to its path."""
        folders = []
        if self.environment:
            folders.append(
                str(install_environment(self.environment, self.python, self.tag, notify))
            )
        return [self.python, *["-S"] * (self.packages is None), "-u"], folders


def in_toolbox(environment: ToolEnvironment) -> ConverterPython:
    """Return this interpreter, with an environment's packages in place of its own."""
    import sysconfig

    return ConverterPython(
        sys.executable, _tag(sys.version_info[:2], sysconfig.get_platform()), environment
    )


def as_it_is() -> ConverterPython:
    """Return this interpreter, with its own packages."""
    return _probe(sys.executable)[0]


def with_framework(framework: str, python: str | None, exports_onnx: bool) -> ConverterPython:
    """Return the interpreter that was named, or else this one or the toolbox's."""
    own, exporter = _FRAMEWORKS[framework]
    found, modules = _probe(_program(python) if python else sys.executable)
    if framework not in modules:
        if python:
            raise InputError(
                f"--python {python} has no {framework}. Install it there, or leave --python out."
            )
        return in_toolbox(own)
    lacks_exporter = exports_onnx and exporter.title not in modules
    return ConverterPython(
        found.python, found.tag, exporter if lacks_exporter else None, found.packages
    )


def _program(python: str) -> str:
    """Take a program, or the folder of an environment. Links stay, or its packages would go."""
    path = Path(python).expanduser()
    places = (path / "bin/python", path / "Scripts/python.exe", path / "python.exe", path)
    program = next(filter(None, (shutil.which(os.fspath(p)) for p in places)), shutil.which(python))
    if program is None:
        raise InputError(f"--python {python} is no program. Name one, as in .venv/bin/python.")
    return str(Path(program).absolute())


@functools.cache
def _probe(python: str) -> tuple[ConverterPython, list[str]]:
    command = [python, str(CONVERTERS / "probe.py")]
    try:
        lines = subprocess.run(command, capture_output=True, input=b"", timeout=60).stdout
        found = json.loads(lines.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        found = None
    if not isinstance(found, dict) or found["version"] < [3, 10]:
        raise InputError(f"--python {python} is not Python 3.10 or later. Name one that is.")
    tag = _tag(found["version"], found["platform"])
    return ConverterPython(python, tag, None, tuple(found["packages"])), found["modules"]


def _tag(version: tuple[int, int], platform: str) -> str:
    return f"py{version[0]}{version[1]}-{platform}"

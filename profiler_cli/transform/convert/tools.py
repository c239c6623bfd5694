"""The interpreter for each converter, and running one as a task.

A task is a function in `runners/converters`. It runs in a process of its own, and its output goes
to a log.
"""

import errno
import functools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from profiler_cli.core.downloads.children import run_logged, temporary_files_in
from profiler_cli.core.downloads.packages import ToolEnvironment, install_environment
from profiler_cli.core.errors import DeviceError, InputError, MprofError
from profiler_cli.core.paths import RUNNERS, cache_folder, expand_home
from profiler_cli.core.progress import Notify
from profiler_cli.transform.convert.environments import FRAMEWORKS

CONVERTERS = RUNNERS / "converters"
#: The packages of a user's environment that bear on every conversion.
_CONVERTING = ("ai_edge", "keras", "onnx", "tensorflow", "tf", "torch")
_MAX_LOGS = 100
_MIN_FREE_BYTES = 1 << 20
_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "KERAS_BACKEND": "tensorflow",
    "LD_BIND_NOW": "",  # PyTorch is installed without the libraries that it never calls
    "ORT_DISABLE_TELEMETRY": "1",
    # Uncompiled, TensorFlow takes three times as long to import.
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}


@dataclass(frozen=True, slots=True)
class ConverterPython:
    """A Python that can run some converter, once its packages are there."""

    python: str
    #: Its version and platform, which decide the wheels that suit it.
    tag: str
    environment: ToolEnvironment | None
    #: The name and version of each package that it has. None if it runs without those.
    packages: tuple[str, ...] | None = None
    #: An environment whose packages come after those of `environment`.
    base: ToolEnvironment | None = None

    def identity(self, whole: bool) -> list[object]:
        """Return what a result depends on. With `whole`, that is every installed package."""
        packages = [name for name in self.packages or () if whole or name.startswith(_CONVERTING)]
        return [[each.entry(self.tag) for each in self._environments], packages]

    def prepare(self, notify: Notify) -> tuple[list[str], list[str]]:
        """Return the command that starts it, and the folders to add to its path."""
        flags = ["-S", "-u"] if self.packages is None else ["-u"]
        folders = (
            install_environment(e, self.python, self.tag, notify) for e in self._environments
        )
        return [self.python, *flags], list(map(str, folders))

    @property
    def _environments(self) -> list[ToolEnvironment]:
        return list(filter(None, (self.environment, self.base)))


@dataclass(frozen=True, slots=True)
class ConverterTask:
    """A function of `runners/converters`, and its options."""

    #: `module:function`.
    name: str
    #: The tool that does the work, as a message names it.
    vendor: str
    interpreter: ConverterPython
    #: The fields of a job that bear on its result.
    options: Mapping[str, object]


@dataclass(frozen=True, slots=True)
class ConverterReply:
    """What a task found. `runners/converters/job.py` describes the fields."""

    tools: dict[str, str] = field(default_factory=dict)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    scope: str = ""
    kept_float: list[str] = field(default_factory=list)
    kept_types: list[str] = field(default_factory=list)
    layers: list[dict[str, Any]] = field(default_factory=list)
    samples: int = 0


def isolated_python(
    environment: ToolEnvironment, base: ToolEnvironment | None = None
) -> ConverterPython:
    """Return this interpreter, with an environment's packages in place of its own."""
    tag = _tag(sys.version_info[:2], sysconfig.get_platform())
    return ConverterPython(sys.executable, tag, environment, base=base)


def current_python() -> ConverterPython:
    """Return this interpreter, with its own packages."""
    return _probe(sys.executable)[0]


def with_framework(framework: str, python: str | None, exports_onnx: bool) -> ConverterPython:
    """Return the interpreter that was named, or else this one, with the framework added."""
    pinned, exporter = FRAMEWORKS[framework]
    found, modules = _probe(_program(python) if python else sys.executable)
    if framework not in modules:
        if python:
            raise InputError(
                f"--python {python} has no {framework}. Install it there, or leave --python out."
            )
        return isolated_python(pinned)
    lacks_exporter = exports_onnx and exporter.title not in modules
    return replace(found, environment=exporter) if lacks_exporter else found


def _program(python: str) -> str:
    """Find a program, or an environment's Python. Resolving links would lose its packages."""
    path = expand_home(python)
    places = (path / "bin/python", path / "Scripts/python.exe", path / "python.exe", path)
    program = next(filter(None, (shutil.which(os.fspath(p)) for p in places)), shutil.which(python))
    if program is None:
        raise InputError(f"--python {python} is not a program. Name one, as in .venv/bin/python.")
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


def run_task(
    task: ConverterTask, job: Mapping[str, object], scratch: Path, progress: str, notify: Notify
) -> ConverterReply:
    """Run a task with the rest of its job. Its temporary files go into a new scratch folder."""
    command, folders = task.interpreter.prepare(notify)
    scratch.mkdir()
    request = {"task": task.name, "packages": folders, "job": {**task.options, **job}}
    (scratch / "job.json").write_text(json.dumps(request))
    variables = _VARIABLES | temporary_files_in(scratch) | {"KERAS_HOME": str(scratch)}
    if task.interpreter.packages is None and job["kind"] not in ("function", "pickle"):
        variables["PYTHONPATH"] = ""
    command += [str(CONVERTERS / "launch.py"), str(scratch / "job.json")]
    log = _new_log(task)
    status = run_logged(command, log, variables, lambda: notify(progress, None))
    try:
        reply = json.loads((scratch / "reply.json").read_text())
    except (OSError, ValueError):
        _blame_full_disk(log.parent, scratch)
        cause = "was killed, likely for lack of memory" if status == -9 else f"crashed ({status})"
        raise DeviceError(f"{task.vendor} {cause}. Its log: {log}") from None
    if reply.get("error") == "failed":
        _blame_full_disk(log.parent, scratch)
    shutil.rmtree(scratch, ignore_errors=True)
    if "error" in reply:
        raise _error(task, reply["error"], reply["message"], log)
    return ConverterReply(**reply)


def _blame_full_disk(*folders: Path) -> None:
    """Raise OSError if a converter had no room to write. Each words that in a way of its own."""
    if any(shutil.disk_usage(folder).free < _MIN_FREE_BYTES for folder in folders):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None


def untrusted(cause: str) -> InputError:
    """Return the error for a source that would run code."""
    return InputError(f"the model {cause}. If you trust it, add --trust.")


def _error(task: ConverterTask, kind: str, message: str, log: Path) -> MprofError:
    if kind == "untrusted":
        return untrusted(message)
    messages = {
        "refused": message,
        "unsupported": f"{task.vendor} cannot convert the operator {message}. Replace that in the "
        f"model, or cut the model off before it. The log: {log}",
    }
    return InputError(
        messages.get(kind, f"{task.vendor} failed on the model: {message}. The log: {log}")
    )


def _new_log(task: ConverterTask) -> Path:
    folder = cache_folder() / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    for old in sorted(folder.glob("????????T??????.??????-*.log"))[:-_MAX_LOGS]:
        old.unlink(missing_ok=True)
    time = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    return folder / f"{time}-{os.getpid()}-{task.name.partition(':')[0]}.log"

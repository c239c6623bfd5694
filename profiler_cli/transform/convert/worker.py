"""Run one of `runners/converters`' tasks in a process of its own, and keep its chatter in a log."""

import errno
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from profiler_cli.core.downloads.children import run_logged, temporary_files_in
from profiler_cli.core.errors import DeviceError, InputError, MprofError
from profiler_cli.core.paths import cache_folder
from profiler_cli.core.progress import Notify
from profiler_cli.transform.convert.tools import CONVERTERS, ConverterPython

_MOST_LOGS = 100
_LEAST_ROOM_BYTES = 1 << 20
_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "KERAS_BACKEND": "tensorflow",
    "ORT_DISABLE_TELEMETRY": "1",
    # Uncompiled, TensorFlow takes three times as long to import.
    "PYTHONDONTWRITEBYTECODE": "",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}


@dataclass(frozen=True, slots=True)
class ConverterTask:
    """A function of `runners/converters`, and what to tell it."""

    #: `module:function`.
    name: str
    #: Who does the work, as a message names them.
    maker: str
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


def run_task(
    task: ConverterTask, job: Mapping[str, object], scratch: Path, doing: str, notify: Notify
) -> ConverterReply:
    """Run a task with the rest of its job. Its temporary files go into a new scratch folder."""
    command, folders = task.interpreter.prepare(notify)
    scratch.mkdir()
    order = {"task": task.name, "packages": folders, "job": {**task.options, **job}}
    (scratch / "job.json").write_text(json.dumps(order))
    variables = _VARIABLES | temporary_files_in(scratch) | {"KERAS_HOME": str(scratch)}
    if task.interpreter.packages is None and job["kind"] not in ("function", "pickle"):
        variables["PYTHONPATH"] = ""
    command += [str(CONVERTERS / "launch.py"), str(scratch / "job.json")]
    log = _new_log(task)
    status = run_logged(command, log, variables, lambda: notify(doing, None))
    try:
        reply = json.loads((scratch / "reply.json").read_text())
    except (OSError, ValueError):
        if shutil.disk_usage(log.parent).free < _LEAST_ROOM_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        cause = "was killed, likely for lack of memory" if status == -9 else f"crashed ({status})"
        raise DeviceError(f"{task.maker} {cause}. Its log: {log}") from None
    shutil.rmtree(scratch, ignore_errors=True)
    if "error" in reply:
        raise _error(task, reply["error"], reply["message"], log)
    return ConverterReply(**reply)


def untrusted(cause: str) -> InputError:
    """Return the error for a source that would run code."""
    return InputError(f"it {cause}. If you trust it, add --trust.")


def _error(task: ConverterTask, kind: str, message: str, log: Path) -> MprofError:
    if kind == "untrusted":
        return untrusted(message)
    messages = {
        "refused": message,
        "unsupported": f"{task.maker} cannot convert the operator {message}. Replace that in the "
        f"model, or cut the model off before it. The log: {log}",
    }
    return InputError(messages.get(kind, f"{task.maker} failed on it: {message}. The log: {log}"))


def _new_log(task: ConverterTask) -> Path:
    folder = cache_folder() / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    for old in sorted(folder.glob("????????T??????.??????-*.log"))[:-_MOST_LOGS]:
        old.unlink(missing_ok=True)
    time = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    return folder / f"{time}-{os.getpid()}-{task.name.partition(':')[0]}.log"

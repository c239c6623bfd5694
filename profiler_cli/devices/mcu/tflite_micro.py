"""Get a model's outputs from the real TFLite Micro interpreter, in the `tflite-micro` wheel."""

import json
import platform
import re
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from profiler_cli.analysis.memory.lifetimes import timeline
from profiler_cli.analysis.tflm.files import micro_file
from profiler_cli.core.downloads.packages import Wheel, install
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.paths import RUNNERS
from profiler_cli.core.progress import Notify
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.local.machine import runner_environment
from profiler_cli.graph.ir.model import Model

Array = NDArray[Any]
_Samples = Sequence[Sequence[Array]]
_WHEEL = Wheel("tflite-micro", "0.dev20261023182759", "3 MB")
_MAX_ARENA_BYTES = 2**31 - 16
_TIME_LIMIT_S = 600
#: What the worker prints once it has imported the wheel.
_READY = b"ready"


class MicroRun(NamedTuple):
    """The result of running TFLite Micro. With an `error`, there are no outputs."""

    outputs: Sequence[Sequence[Array]] = ()
    error: str | None = None
    #: Whether the error is that this machine lacks the interpreter, and not about the model.
    is_unavailable: bool = False


def run_micro(model: Model, samples: _Samples, notify: Notify) -> MicroRun:
    """Run the samples one after another, in one interpreter."""
    with micro_file(model) as file, scratch_folder() as scratch:
        if file.error:
            return MicroRun(error=file.error)
        try:
            return _run(model, file.path, samples, scratch, notify)
        except DeviceError as error:
            return MicroRun(error=str(error), is_unavailable=True)


def _run(model: Model, path: Path, samples: _Samples, folder: Path, notify: Notify) -> MicroRun:
    files = [(folder / f"in{n}.npz", folder / f"out{n}.npz") for n in range(len(samples))]
    for (inputs, _), sample in zip(files, samples, strict=True):
        np.savez(inputs, *sample)
    activations = sum(buffer.nbytes for buffer in timeline(model.graph).buffers)
    job = {
        "paths": _wheel_paths(notify),
        "model": str(path),
        "samples": [list(map(str, pair)) for pair in files],
        "outputs": len(model.graph.outputs),
        # Memory that is never touched costs nothing.
        "arena_bytes": min(8 * (activations + path.stat().st_size) + 2**24, _MAX_ARENA_BYTES),
    }
    notify("Running TFLite Micro", None)
    if reason := _run_worker(job):
        return MicroRun(error=f"TFLite Micro cannot run the model: {reason}.")
    outputs = []
    for _, file in files:
        with np.load(file) as arrays:
            outputs.append([arrays[f"arr_{n}"] for n in range(len(arrays))])
    return MicroRun(outputs)


def _wheel_paths(notify: Notify) -> list[str]:
    if find_spec("tflite_micro"):
        return []
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise DeviceError("TFLite Micro's wheel is only for x86-64 Linux.")
    return [str(install(_WHEEL, notify))]


def _run_worker(job: object) -> str | None:
    """Return why the model failed, if it did. Raise DeviceError if the wheel is broken."""
    try:
        worker = subprocess.run(
            [sys.executable, "-P", str(RUNNERS / "micro" / "outputs.py")],
            input=json.dumps(job).encode(),
            capture_output=True,
            env=runner_environment(),
            timeout=_TIME_LIMIT_S,
        )
    except subprocess.TimeoutExpired:
        return f"it took more than {_TIME_LIMIT_S} s"
    log = worker.stderr.decode(errors="replace").strip()
    if not worker.stdout.startswith(_READY):
        last = ["it crashed", *log.splitlines()][-1]
        raise DeviceError(f"The tflite-micro wheel does not work here ({last}). Reinstall it.")
    return (_reason(log) or "it crashed") if worker.returncode else None


def _reason(log: str) -> str:
    """Return the first two errors, without their locations in the interpreter's source."""
    lines = (re.sub(r"^\S+\.(cc|h)(:\d+)? ", "", line).strip(" .") for line in log.splitlines())
    return "; ".join([line for line in lines if line][:2])

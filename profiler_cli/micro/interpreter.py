"""Ask the real TFLite Micro interpreter, which the `tflite-micro` wheel holds."""

import json
import os
import platform
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from profiler_cli.errors import DeviceError, listing
from profiler_cli.folders import RUNNERS
from profiler_cli.graph.model import Model, Node, is_complete
from profiler_cli.graph.tflite.flatbuffer import StoredModel, read_flatbuffer
from profiler_cli.graph.tflite.reader import computes_size
from profiler_cli.graph.tflite.shapes import differs
from profiler_cli.memory.lifetimes import timeline
from profiler_cli.memory.scratch import cmsis_nn_dsp, cmsis_nn_helium, largest_scratch
from profiler_cli.micro.operators import code_bytes, operators_of
from profiler_cli.notices import Notify
from profiler_cli.record import MicroArena
from profiler_cli.rewrite.tflite_writer import TfliteContents
from profiler_cli.scratch import scratch_folder
from profiler_cli.toolbox.packages import Wheel, install

Array = NDArray[Any]

_WHEEL = Wheel("tflite-micro", "0.dev20261023182759", "3 MB")
_MOST_ARENA_BYTES = 2**31 - 16
_APPENDED = (
    "Its weights follow the flatbuffer, where TFLite Micro does not look for them. These figures "
    'are for the file that "mprof fit" writes.'
)
_COMPUTED_SHAPES = (
    "TFLite Micro cannot run this file as it is, because it does not store all its shapes. These "
    'figures are for the file that "mprof fit" writes, which does.'
)


class MicroRun(NamedTuple):
    """What TFLite Micro made of a model. With a `complaint`, it has neither arena nor outputs."""

    arena: MicroArena
    outputs: Sequence[Sequence[Array]] = ()
    complaint: str | None = None
    #: Why the figures are those of a rewritten file, where TFLite Micro cannot run the model's own.
    rewritten_because: str | None = None


def run_micro(model: Model, samples: Sequence[Sequence[Array]], notify: Notify) -> MicroRun:
    """Find the smallest arena, and run the samples in it. With none, the model is only loaded."""
    stored = read_flatbuffer(model.path)
    is_first = not stored.subgraph_of(model.signature)
    has_placeholders = is_first and _has_placeholders(model, stored)
    # It runs the shapes that are stored.
    if not (is_first and (model.resized or has_placeholders or stored.has_appended_data)):
        found = _measure(model, model.path, stored, samples, notify)
        if not (is_first and found.complaint and any(map(computes_size, model.graph.nodes))):
            return found
    with scratch_folder() as scratch:
        TfliteContents(model).write(model.graph, path := scratch / "model.tflite")
        found = _measure(model, path, read_flatbuffer(path), samples, notify)
    if found.complaint or (model.resized and not stored.has_appended_data):
        return found
    reason = _APPENDED if stored.has_appended_data else _COMPUTED_SHAPES
    return found._replace(rewritten_because=reason)


def _measure(
    model: Model,
    path: Path,
    stored: StoredModel,
    samples: Sequence[Sequence[Array]],
    notify: Notify,
) -> MicroRun:
    present, missing = operators_of(stored)
    dsp, helium = (largest_scratch(model.graph, f).nbytes for f in (cmsis_nn_dsp, cmsis_nn_helium))
    unmeasured = present, missing, dsp, helium, None if missing else code_bytes(stored)
    try:
        if missing:
            raise DeviceError(f"TFLite Micro has no kernel for {listing(missing, 20)}.")
        if stored.subgraph_of(model.signature):
            raise DeviceError("TFLite Micro runs only a file's first signature.")
        if loop := next(filter(_changes_shapes, model.graph.walk()), None):  # it may never return
            raise DeviceError(
                f'TFLite Micro cannot run it: the shapes in its loop "{loop.name}" change from '
                "trip to trip. Export the model with that loop unrolled."
            )
        with scratch_folder() as scratch:
            answer, outputs = _run(model, path, samples, scratch, notify)
    except DeviceError as error:
        return MicroRun(MicroArena(None, None, None, None, *unmeasured), complaint=str(error))
    figures = (answer[key] for key in ("arena_bytes", "head_bytes", "tail_bytes"))
    arena = MicroArena(answer["version"], next(figures), next(figures), next(figures), *unmeasured)
    return MicroRun(arena, outputs)


def _changes_shapes(node: Node) -> bool:
    trips = (body.graph for body in node.bodies if body.trip is not None)
    found = {(t.name, t.shape) for graph in trips for n in graph.walk() for t in n.outputs if t}
    return len(found) > len({name for name, _ in found})


def _has_placeholders(model: Model, stored: StoredModel) -> bool:
    main = stored.graphs[0]
    return any(
        tensor and is_complete(tensor.shape) and differs(tensor, main.tensors[index])
        for node, operator in zip(model.graph.nodes, main.operators, strict=True)
        for tensor, index in zip(node.outputs, operator.outputs, strict=True)
        if not node.folded
    )


def _run(
    model: Model, path: Path, samples: Sequence[Sequence[Array]], folder: Path, notify: Notify
) -> tuple[Any, list[list[Array]]]:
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
        "ample_bytes": min(8 * (activations + path.stat().st_size) + 2**24, _MOST_ARENA_BYTES),
    }
    notify("Asking TFLite Micro", None)
    answer = _ask(job)
    if "error" in answer:
        raise DeviceError(f"TFLite Micro cannot run it: {_reason(answer['error'])}.")
    outputs = []
    for _, file in files:
        with np.load(file) as arrays:
            outputs.append([arrays[f"arr_{n}"] for n in range(len(arrays))])
    return answer, outputs


def _wheel_paths(notify: Notify) -> list[str]:
    if find_spec("tflite_micro"):
        return []
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise DeviceError("TFLite Micro's wheel is for x86-64 Linux alone. Run this there.")
    return [str(install(_WHEEL, notify))]


def _ask(job: object) -> Any:
    command = [sys.executable, "-P", str(RUNNERS / "micro" / "arena.py")]
    pipe, variables = subprocess.PIPE, os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, start_new_session=True
    ) as process:
        try:
            answer, errors = process.communicate(json.dumps(job).encode())
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the attempt that it has forked
            raise
    if process.returncode:
        last = ["it crashed", *errors.decode(errors="replace").strip().splitlines()][-1]
        raise DeviceError(f"The tflite-micro wheel does not work here ({last}). Reinstall it.")
    return json.loads(answer)


def _reason(log: str) -> str:
    """Keep the first complaints, without their places in the interpreter's source."""
    lines = (re.sub(r"^\S+\.(cc|h)(:\d+)? ", "", line).strip(" .") for line in log.splitlines())
    return "; ".join([line for line in lines if line][:2])

"""Run a model in the real TFLite Micro interpreter, from the `tflite-micro` wheel."""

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

from profiler_cli.analysis.memory.lifetimes import timeline
from profiler_cli.analysis.memory.scratch import cmsis_nn_dsp, cmsis_nn_helium, largest_scratch
from profiler_cli.core.downloads.packages import Wheel, install
from profiler_cli.core.errors import DeviceError, listing
from profiler_cli.core.paths import RUNNERS
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import MicroArena
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.graph.formats.tflite.flatbuffer import StoredModel, read_flatbuffer
from profiler_cli.graph.formats.tflite.reader import computes_size
from profiler_cli.graph.formats.tflite.shapes import differs
from profiler_cli.graph.ir.families import CUSTOM
from profiler_cli.graph.ir.model import Model, Node, is_complete
from profiler_cli.graph.rewrite.tflite_writer import TfliteContents

# Linked sizes for a Cortex-M4, by the method in docs/memory.md: the interpreter with no operator,
# and what each one adds alone. Kernels share code, so a sum is too high.
_INTERPRETER_BYTES = 28_548
_KERNEL_BYTES = {
    "ABS": 6004, "ADD": 16624, "ADD_N": 6844, "ARG_MAX": 2696, "ARG_MIN": 2696,
    "ASSIGN_VARIABLE": 1768, "AVERAGE_POOL_2D": 7344, "BATCH_MATMUL": 17716,
    "BATCH_TO_SPACE_ND": 2940, "BROADCAST_ARGS": 1920, "BROADCAST_TO": 2780, "CALL_ONCE": 780,
    "CAST": 2696, "CEIL": 1952, "CONCATENATION": 7172, "CONV_2D": 34152, "COS": 5676,
    "CUMSUM": 7092, "DEPTHWISE_CONV_2D": 24944, "DEPTH_TO_SPACE": 3392, "DEQUANTIZE": 3732,
    "DIV": 12220, "DYNAMIC_UPDATE_SLICE": 3936, "ELU": 3372, "EMBEDDING_LOOKUP": 3892,
    "EQUAL": 12548, "EXP": 2536, "EXPAND_DIMS": 2304, "FILL": 2240, "FLOOR": 1172,
    "FLOOR_DIV": 5888, "FLOOR_MOD": 3740, "FULLY_CONNECTED": 23504, "GATHER": 3432,
    "GATHER_ND": 2824, "GREATER": 14180, "GREATER_EQUAL": 11204, "HARD_SWISH": 5460, "IF": 2560,
    "L2_NORMALIZATION": 3632, "L2_POOL_2D": 4560, "LEAKY_RELU": 5524, "LESS": 11204,
    "LESS_EQUAL": 11204, "LOG": 2176, "LOGICAL_AND": 1972, "LOGICAL_NOT": 1532, "LOGICAL_OR": 1972,
    "LOGISTIC": 9168, "LOG_SOFTMAX": 10228, "MAXIMUM": 7848, "MAX_POOL_2D": 7472, "MEAN": 9892,
    "MINIMUM": 7848, "MIRROR_PAD": 1672, "MUL": 15952, "NEG": 944, "NOT_EQUAL": 12484, "PACK": 2168,
    "PAD": 6836, "PADV2": 6836, "PRELU": 8328, "QUANTIZE": 6860, "READ_VARIABLE": 948,
    "REDUCE_ALL": 6616, "REDUCE_MAX": 6924, "REDUCE_MIN": 6924, "RELU": 5392, "RELU6": 3008,
    "RESHAPE": 2496, "RESIZE_BILINEAR": 4740, "RESIZE_NEAREST_NEIGHBOR": 4620, "REVERSE_V2": 6376,
    "ROUND": 2048, "RSQRT": 7056, "SELECT_V2": 8352, "SHAPE": 1156, "SIN": 5676, "SLICE": 4728,
    "SOFTMAX": 12944, "SPACE_TO_BATCH_ND": 3164, "SPACE_TO_DEPTH": 3432, "SPLIT": 2632,
    "SPLIT_V": 3056, "SQRT": 1664, "SQUARE": 1532, "SQUARED_DIFFERENCE": 12140, "SQUEEZE": 1996,
    "STRIDED_SLICE": 14264, "SUB": 14600, "SUM": 10072, "SVDF": 17236, "TANH": 9632,
    "TRANSPOSE": 3712, "TRANSPOSE_CONV": 20436, "UNIDIRECTIONAL_SEQUENCE_LSTM": 23476,
    "UNPACK": 1980, "VAR_HANDLE": 952, "WHILE": 2876, "ZEROS_LIKE": 1196,
}  # fmt: skip
#: The methods whose names do not follow from their operators'.
_SPELLINGS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
_SIGNAL = (
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction "
    "FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window"
)
_CUSTOM = {
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "ethos-u": "EthosU",
    **{f"Signal{name}": name for name in _SIGNAL.split()},
}
Array = NDArray[Any]
_Samples = Sequence[Sequence[Array]]
_WHEEL = Wheel("tflite-micro", "0.dev20261023182759", "3 MB")
_MAX_ARENA_BYTES = 2**31 - 16
_APPENDED = (
    "Its weights follow the flatbuffer, where TFLite Micro does not look for them. These sizes "
    'are for the file that "mprof fit" writes.'
)
_COMPUTED_SHAPES = (
    "TFLite Micro cannot run this file as it is, because it does not store all its shapes. These "
    'sizes are for the file that "mprof fit" writes, which does.'
)


def resolver_methods(stored: StoredModel) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the op resolver's methods that a file needs, and the operators that have none."""
    methods = {op: _method(domain, op) for domain, op in _operators(stored)}
    present = sorted(f"Add{method}" for method in methods.values() if method)
    return tuple(present), tuple(sorted(op for op, method in methods.items() if not method))


def code_bytes(stored: StoredModel) -> int:
    """Estimate the flash that the runtime takes. A custom kernel counts as an average one."""
    mean = sum(_KERNEL_BYTES.values()) // len(_KERNEL_BYTES)
    return _INTERPRETER_BYTES + sum(_KERNEL_BYTES.get(op, mean) for _, op in _operators(stored))


def _operators(stored: StoredModel) -> set[tuple[str, str]]:
    """Return the operators of all subgraphs, since TFLite Micro prepares even unused ones."""
    return {(node.domain, node.op) for graph in stored.graphs for node in graph.operators}


def _method(domain: str, op: str) -> str | None:
    if domain == CUSTOM:
        return _CUSTOM.get(op)
    return _SPELLINGS.get(op, op.title().replace("_", "")) if op in _KERNEL_BYTES else None


class MicroRun(NamedTuple):
    """The result of running TFLite Micro. With an `error`, there are no arena sizes or outputs."""

    arena: MicroArena
    outputs: Sequence[Sequence[Array]] = ()
    error: str | None = None
    #: Why a rewritten file was measured, if TFLite Micro cannot run the model's own.
    rewritten_because: str | None = None


def run_micro(model: Model, samples: _Samples, notify: Notify) -> MicroRun:
    """Find the smallest arena, and run the samples in it. With none, the model is only loaded."""
    stored = read_flatbuffer(model.path)
    is_first = not stored.subgraph_of(model.signature)
    has_placeholders = is_first and _has_placeholders(model, stored)
    # TFLite Micro runs only the shapes that are stored in the file.
    if not (is_first and (model.resized or has_placeholders or stored.has_appended_data)):
        found = _measure(model, model.path, stored, samples, notify)
        if not (is_first and found.error and any(map(computes_size, model.graph.nodes))):
            return found
    with scratch_folder() as scratch:
        TfliteContents(model).write(model.graph, path := scratch / "model.tflite")
        found = _measure(model, path, read_flatbuffer(path), samples, notify)
    if found.error or (model.resized and not stored.has_appended_data):
        return found
    reason = _APPENDED if stored.has_appended_data else _COMPUTED_SHAPES
    return found._replace(rewritten_because=reason)


def _measure(
    model: Model, path: Path, stored: StoredModel, samples: _Samples, notify: Notify
) -> MicroRun:
    present, missing = resolver_methods(stored)
    dsp, helium = (largest_scratch(model.graph, f).nbytes for f in (cmsis_nn_dsp, cmsis_nn_helium))
    unmeasured = present, missing, dsp, helium, None if missing else code_bytes(stored)
    try:
        if missing:
            raise DeviceError(f"TFLite Micro has no kernel for {listing(missing, 20)}.")
        if stored.subgraph_of(model.signature):
            raise DeviceError("TFLite Micro runs only a file's first signature.")
        if loop := next(filter(_changes_shapes, model.graph.walk()), None):  # it may never return
            raise DeviceError(
                f'TFLite Micro cannot run the model: the shapes in its loop "{loop.name}" change '
                "between iterations. Export the model with that loop unrolled."
            )
        with scratch_folder() as scratch:
            answer, outputs = _run(model, path, samples, scratch, notify)
    except DeviceError as error:
        return MicroRun(MicroArena(None, None, None, None, *unmeasured), error=str(error))
    size, head, tail = (answer[key] for key in ("arena_bytes", "head_bytes", "tail_bytes"))
    return MicroRun(MicroArena(answer["version"], size, head, tail, *unmeasured), outputs)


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
    model: Model, path: Path, samples: _Samples, folder: Path, notify: Notify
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
        "ample_bytes": min(8 * (activations + path.stat().st_size) + 2**24, _MAX_ARENA_BYTES),
    }
    notify("Asking TFLite Micro", None)
    answer = _run_worker(job)
    if "error" in answer:
        raise DeviceError(f"TFLite Micro cannot run the model: {_reason(answer['error'])}.")
    outputs = []
    for _, file in files:
        with np.load(file) as arrays:
            outputs.append([arrays[f"arr_{n}"] for n in range(len(arrays))])
    return answer, outputs


def _wheel_paths(notify: Notify) -> list[str]:
    if find_spec("tflite_micro"):
        return []
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise DeviceError("TFLite Micro's wheel is only for x86-64 Linux. Run this command there.")
    return [str(install(_WHEEL, notify))]


def _run_worker(job: object) -> Any:
    command = [sys.executable, "-P", str(RUNNERS / "micro" / "arena.py")]
    pipe, variables = subprocess.PIPE, os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, env=variables, start_new_session=True
    ) as process:
        try:
            answer, errors = process.communicate(json.dumps(job).encode())
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the child that it has forked
            raise
    if process.returncode:
        last = ["it crashed", *errors.decode(errors="replace").strip().splitlines()][-1]
        raise DeviceError(f"The tflite-micro wheel does not work here ({last}). Reinstall it.")
    return json.loads(answer)


def _reason(log: str) -> str:
    """Return the first two errors, without their locations in the interpreter's source."""
    lines = (re.sub(r"^\S+\.(cc|h)(:\d+)? ", "", line).strip(" .") for line in log.splitlines())
    return "; ".join([line for line in lines if line][:2])

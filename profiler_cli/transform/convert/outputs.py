"""Collect a model's outputs and logits, and measure how far they are from the source's.

The measure for a quantized model is R², with the source's output as the truth. The signal-to-noise
ratio would count an offset as signal: logits around -80 then score well whatever becomes of the
differences between them, which are all that matters.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from profiler_cli.core.record import OutputDifference
from profiler_cli.graph.ir.model import Graph, Model, Tensor, tensor_writers
from profiler_cli.graph.rewrite.shape_propagation import also_returning
from profiler_cli.measure.accuracy import io_matching
from profiler_cli.measure.accuracy.io_matching import Port, layouts, moved
from profiler_cli.measure.accuracy.outputs import difference, relative_error
from profiler_cli.measure.accuracy.stream import run_sets
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.transform.convert.representative_data import Sample

LOGITS = " (logits)"
_SQUASHING_OPS = ("logistic", "sigmoid", "softmax")
_ORDER_KEEPING_OPS = (
    *("cast", "dequantize", "dequantizelinear", "flatten", "identity", "quantize"),
    *("quantizelinear", "reshape", "squeeze", "unsqueeze"),
)
#: Generated inputs may all give nearly one value, so the spread is at least this times the RMS.
_MIN_SPREAD = 0.03
_QUANTILES = np.linspace(0, 1, 101)
#: A logit this low stands for "not this one". Its size must not make other errors look small.
_MASKED = -1e4
#: The largest part of an output's error that the rounding of its logits can explain.
_MAX_EXCUSED = 0.01


class OutputSamples(NamedTuple):
    """One output's values, for each sample."""

    port: Port
    arrays: Sequence[Array]
    #: The real values that a last softmax or sigmoid was given, in the output's own order.
    logits: Sequence[Array] | None = None


class OutputDistance(NamedTuple):
    """An output's entries in the proof, its error for the tolerance, and its R²."""

    entries: list[OutputDifference]
    error: float
    r2: float


def run_graph(
    model: Model, samples: Sequence[Sample], executor: DeviceExecutor
) -> list[OutputSamples]:
    """Run a model on its runtime, or raise RunError."""
    graph, ports = model.graph, io_matching.output_ports(model)
    behind = {n: t for n, output in enumerate(graph.outputs) if (t := logits_behind(graph, output))}
    extra = [tensor for tensor in dict.fromkeys(behind.values()) if tensor not in graph.outputs]
    with also_returning(model, extra) as copy:
        runs = run_sets(copy, samples, executor)
    returned = [*graph.outputs, *(() if copy is model else extra)]
    found = dict(zip(returned, zip(*runs, strict=True), strict=True))
    scales = dict(zip(returned, io_matching.output_ports(copy), strict=True))
    results = []
    for n, (port, tensor) in enumerate(zip(ports, graph.outputs, strict=True)):
        logits = behind.get(n)
        real = list(map(scales[logits].real, found[logits])) if logits and logits in found else None
        arrays = found[tensor]
        results.append(OutputSamples(port._replace(shape=_shape(arrays)), arrays, real))
    return results


def read_framework_outputs(folder: Path, names: Sequence[str], count: int) -> list[OutputSamples]:
    """Read the outputs that a source gave in its own framework."""
    runs = []
    for number in range(count):
        with np.load(folder / f"{number}.npz") as arrays:
            runs.append([arrays[f"arr_{n}"] for n in range(len(names))])
    found = dict(zip(names, zip(*runs, strict=True), strict=True))
    return [
        OutputSamples(
            Port((name,), _shape(arrays), arrays[0].dtype.name), arrays, found.get(name + LOGITS)
        )
        for name, arrays in found.items()
        if not name.endswith(LOGITS)
    ]


def _shape(arrays: Sequence[Array]) -> tuple[int | None, ...]:
    sizes = zip(*(array.shape for array in arrays), strict=False)
    return tuple(axis[0] if len(set(axis)) == 1 else None for axis in sizes)


def logits_behind(graph: Graph, output: Tensor) -> Tensor | None:
    """Return what a last softmax or sigmoid is given."""
    writers = tensor_writers(graph.nodes)
    while (node := writers.get(output)) and node.op.lower() in _ORDER_KEEPING_OPS:
        output = node.input(0)
    is_squashed = node and node.op.lower() in _SQUASHING_OPS and node.input(0) in writers
    return node.input(0) if node and is_squashed else None


def r_squared(reference: Array, other: Array) -> float:
    """Return 1 for equal tensors, and 0 for one that is no nearer than the reference's mean.

    Integers are classes or positions, so for them it is the fraction that are equal.
    """
    if reference.dtype.kind not in "fc":
        return float((reference == other).mean()) if reference.size else 1.0
    finite = np.isfinite(reference) & np.isfinite(other)
    if not np.array_equal(reference[~finite], other[~finite], equal_nan=True):
        return 0.0
    wide = np.result_type(reference, np.float64)
    reference, other = reference[finite].astype(wide), other[finite].astype(wide)
    if np.array_equal(reference, other):
        return 1.0
    variance = max(reference.var(), _MIN_SPREAD**2 * np.mean(np.abs(reference) ** 2))
    noise = np.mean(np.abs(reference - other) ** 2)
    return float(1 - noise / variance) if noise < variance else 0.0


def r_squared_in_any_order(reference: Sequence[Array], other: Sequence[Array]) -> float:
    """Compare the quantiles of all values, where quantizing may reorder, add or drop rows."""
    first, second = (
        np.concatenate([array.ravel() for array in side]).astype(np.float64)
        for side in (reference, other)
    )
    if np.isfinite(first).all() and not np.isfinite(second).all():
        return 0.0
    first, second = (side[np.isfinite(side)] for side in (first, second))
    if not (first.size and second.size):
        return float(first.size == second.size)
    return r_squared(np.quantile(first, _QUANTILES), np.quantile(second, _QUANTILES))


def distance(
    expected: OutputSamples, found: OutputSamples, may_move: bool, class_axis: int
) -> OutputDistance:
    """Compare one output. `class_axis` is the channel axis of the source's feature maps.

    With `may_move`, the converter may have moved the channels. If several layouts fit, as they do
    for 3 x 3 x 3, the best one counts.
    """
    moves = list(layouts(found.port.shape, expected.port.shape)) if may_move else []
    tried = (_in_layout(expected, found, move, class_axis) for move in moves or [(0, 0)])
    return min(tried, key=lambda result: result.error)


def without_ties(
    pairs: Sequence[tuple[OutputSamples, OutputSamples]], tolerance: float
) -> tuple[list[tuple[OutputSamples, OutputSamples]], int]:
    """Drop the rows of a detector's outputs whose order is arbitrary, and count them.

    The scores are the output that is a descending list of floats. All the scores are kept.
    """
    scores = next((a for a, _ in pairs if all(map(_is_ranking, a.arrays))), None)
    if scores is None:
        return list(pairs), 0
    kept = []
    for values in (array.ravel() for array in scores.arrays):
        apart = -np.diff(values) > tolerance * np.abs(values).max(initial=0)
        kept.append((np.append(apart, True) & np.append(True, apart))[: len(values)])

    def untied(output: OutputSamples) -> OutputSamples:
        arrays = []
        for array, rows in zip(output.arrays, kept, strict=True):
            axis = array.shape[:2].index(len(rows)) if len(rows) in array.shape[:2] else None
            arrays.append(array if axis is None else array.compress(rows, axis))
        return output._replace(arrays=arrays, logits=None)

    tied = sum(int((~rows).sum()) for rows in kept)
    cut = [(a, b) if a is scores or not tied else (untied(a), untied(b)) for a, b in pairs]
    return cut, tied


def _is_ranking(array: Array) -> bool:
    is_list = array.dtype.kind == "f" and array.squeeze().ndim <= 1
    return is_list and bool((np.diff(array.ravel()) <= 0).all())


def _in_layout(
    expected: OutputSamples, found: OutputSamples, move: tuple[int, int], axis: int
) -> OutputDistance:
    name = expected.port.names[0]
    theirs = list(map(expected.port.scaled_like(found.port).real, expected.arrays))
    ours = [moved(found.port.scaled_like(expected.port).real(a), move) for a in found.arrays]
    if any(a.squeeze().shape != b.squeeze().shape for a, b in zip(theirs, ours, strict=True)):
        return OutputDistance([OutputDifference(name, None, None, None)], math.inf, 0.0)

    def joined(arrays: Sequence[Array]) -> Array:
        return _joined([a.reshape(b.shape) for a, b in zip(arrays, theirs, strict=True)], axis)

    reference, other = joined(theirs), joined(ours)
    output, r2 = difference(name, reference, other), r_squared(reference, other)
    if reference.dtype.kind not in "fc":
        differing = float((reference != other).mean()) if reference.size else 0.0
        return OutputDistance([output], differing, r2)
    if expected.logits is None or found.logits is None:
        return OutputDistance([output], relative_error(output), r2)
    pairs = zip(found.logits, found.arrays, strict=True)
    taken = joined([moved(a.reshape(b.shape), move) for a, b in pairs])
    sides = _comparable_logits(joined(expected.logits), taken, reference)
    logits = difference(name + LOGITS, *sides)
    # Large logits round coarsely, and a softmax passes that on, though it never adds to it.
    excused = min(logits.max_error or 0, _MAX_EXCUSED)
    error = max(relative_error(output, excused), relative_error(logits))
    # int8 rounds small probabilities to 0, so the logits speak for an error that they explain.
    if relative_error(output, (logits.max_error or 0) + _MAX_EXCUSED) == 0:
        r2 = 1.0
    return OutputDistance([output, logits], error, min(r2, r_squared(*sides)))


def _comparable_logits(reference: Array, other: Array, output: Array) -> tuple[Array, Array]:
    # A softmax ignores what is added to a whole row, so a converter may drop that.
    is_softmax = output.size and output.shape[-1] > 1 and np.allclose(output.sum(-1), 1, atol=1e-3)
    if is_softmax and not reference.max(-1).any():
        other = other - other.max(-1, keepdims=True)
    masked = (reference <= _MASKED) & (other <= _MASKED)
    return np.where(masked, -np.inf, reference), np.where(masked, -np.inf, other)


def _joined(arrays: Sequence[Array], class_axis: int) -> Array:
    """Stack the samples, with the classes last. Outputs of varying size have no classes."""
    if len({array.shape for array in arrays}) > 1:
        return np.concatenate([array.ravel() for array in arrays])[:, None]
    if arrays[0].ndim > 3:
        arrays = [np.moveaxis(array, class_axis, -1) for array in arrays]
    return np.stack([np.atleast_1d(array) for array in arrays])

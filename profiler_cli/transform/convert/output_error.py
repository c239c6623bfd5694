"""How far one output of a conversion is from the source's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from profiler_cli.core.record import OutputDifference
from profiler_cli.measure.accuracy.io_matching import layouts, moved
from profiler_cli.measure.accuracy.outputs import difference, relative_error
from profiler_cli.measure.inputs.random import Array
from profiler_cli.transform.convert.outputs import LOGITS, OutputSamples

# How much of an output's variance a result keeps: R², with the source's output as the truth.
#
# The signal-to-noise ratio counts an offset as signal. Logits around -80 then score well whatever
# becomes of the differences between them, which are all that matters.

#: Generated inputs may all give nearly one value, so a spread counts as at least this of the RMS.
_LEAST_SPREAD = 0.03
_QUANTILES = np.linspace(0, 1, 101)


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
    variance = max(reference.var(), _LEAST_SPREAD**2 * np.mean(np.abs(reference) ** 2))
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


#: A logit this low stands for "not this one". Its size must not make other errors look small.
_MASKED = -1e4
#: The most of an output's error that the rounding of its logits can excuse.
_MOST_EXCUSED = 0.01


class OutputDistance(NamedTuple):
    """An output's entries in the proof, the error for the tolerance, and R² for the floor."""

    entries: list[OutputDifference]
    error: float
    r2: float


def distance(
    expected: OutputSamples, found: OutputSamples, may_move: bool, class_axis: int
) -> OutputDistance:
    """Compare an output. `class_axis` is where a map of the source's has its channels.

    If the converter may move those, and several layouts fit, as for 3 x 3 x 3, the best one counts.
    """
    moves = list(layouts(found.port.shape, expected.port.shape)) if may_move else []
    tried = (_in_layout(expected, found, move, class_axis) for move in moves or [(0, 0)])
    return min(tried, key=lambda each: each.error)


def without_ties(
    pairs: Sequence[tuple[OutputSamples, OutputSamples]], tolerance: float
) -> tuple[list[tuple[OutputSamples, OutputSamples]], int]:
    """Drop the rows of a detector's outputs whose order is arbitrary, and count them.

    The scores are the output that is a falling list of floats. They stay whole.
    """
    scores = next((a for a, _ in pairs if all(map(_is_ranking, a.arrays))), None)
    if scores is None:
        return list(pairs), 0
    kept = []
    for values in (array.ravel() for array in scores.arrays):
        apart = -np.diff(values) > tolerance * np.abs(values).max(initial=0)
        kept.append((np.append(apart, True) & np.append(True, apart))[: len(values)])

    def untied(reading: OutputSamples) -> OutputSamples:
        arrays = []
        for array, rows in zip(reading.arrays, kept, strict=True):
            axis = array.shape[:2].index(len(rows)) if len(rows) in array.shape[:2] else None
            arrays.append(array if axis is None else array.compress(rows, axis))
        return reading._replace(arrays=arrays, logits=None)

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
    excused = min(logits.max_error or 0, _MOST_EXCUSED)
    error = max(relative_error(output, excused), relative_error(logits))
    # int8 rounds small probabilities to 0, so the logits speak for an error that they explain.
    if relative_error(output, (logits.max_error or 0) + _MOST_EXCUSED) == 0:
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

"""The one measure of how far two tensors differ."""

import math

import numpy as np

from profiler_cli.core.record import OutputDifference
from profiler_cli.measure.inputs.random import Array


def difference(name: str, reference: Array, other: Array) -> OutputDifference:
    """Compare two tensors of one shape. A NaN or an infinity that both have counts as equal."""
    if reference.dtype.kind in "OSU":
        return OutputDifference(name, 0.0 if (reference == other).all() else None, None, None)
    wide = np.complex128 if "c" in reference.dtype.kind + other.dtype.kind else np.float64
    reference, other = reference.astype(wide), other.astype(wide)
    top1 = None
    if reference.size and reference.ndim and reference.shape[-1] > 1:
        top1 = float((reference.argmax(-1) == other.argmax(-1)).mean())
    finite = np.isfinite(reference) & np.isfinite(other)
    if not np.array_equal(reference[~finite], other[~finite], equal_nan=True):
        return OutputDifference(name, None, None, top1)
    errors = np.abs(reference[finite] - other[finite])
    signal, noise = np.linalg.norm(reference[finite]), np.linalg.norm(errors)
    snr_db = 20 * math.log10(signal / noise) if 0 < signal < math.inf and noise else None
    peak = float(np.abs(reference[finite]).max(initial=0))
    return OutputDifference(name, float(errors.max(initial=0)), snr_db, top1, peak)


def share_of_peak(found: OutputDifference, excused: float = 0) -> float:
    """Return the largest error, less what is `excused`, as a share of the reference's peak."""
    if found.max_error is None:
        return math.inf
    excess = max(found.max_error - excused, 0.0)
    return excess and (excess / found.peak if found.peak else math.inf)


def agrees(found: OutputDifference, least_snr_db: float) -> bool:
    """Tell whether two tensors are the same, or differ by no more than rounding."""
    return found.max_error == 0 or (found.snr_db or -math.inf) >= least_snr_db

"""How much of an output's variance a result keeps: R², with the source's output as the truth.

The signal-to-noise ratio counts an offset as signal. Logits around -80 then score well whatever
becomes of the differences between them, which are all that matters.
"""

from collections.abc import Sequence

import numpy as np

from profiler_cli.measure.generated import Array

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

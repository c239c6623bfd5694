"""Each kernel's time, from a data sheet or from a calibration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.estimate.calibration import Calibration
from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.analysis.estimate.roofline import roofline
from profiler_cli.analysis.estimate.terms import KINDS, Counts, count_terms
from profiler_cli.analysis.hardware.datasheet import DataSheet
from profiler_cli.core.record import LayerEstimate

#: How far beyond the timed sizes a rate still holds, and how far off it may be when it does not.
_MARGIN = 4
_EXTRAPOLATION_ERROR = 2


@dataclass(frozen=True, slots=True)
class Prediction:
    """A row for each kernel, and warnings."""

    rows: list[LayerEstimate]
    notes: list[str]


def from_sheet(
    kernels: Sequence[Kernel], sheet: DataSheet | None, threads: int | None
) -> Prediction:
    """Apply the roofline. With no sheet, only the kernels that take no time have one."""
    rows, notes = [], []
    for kernel in kernels:
        row = LayerEstimate(kernel.lead.name, kernel.op, kernel.places, None)
        if kernel.family == "view":
            row = replace(row, expected_ms=0.0, low_ms=0.0, high_ms=0.0, ideal_ms=0.0)
        elif kernel.is_known and sheet:
            found = roofline(kernel, sheet, threads)
            row = replace(row, expected_ms=found.expected_ms, ideal_ms=found.ideal_ms)
            row = replace(row, low_ms=found.low_ms, high_ms=found.high_ms)
            row = replace(row, bound=found.bound, algorithm=found.algorithm)
            if found.note:
                notes.append(found.note)
        rows.append(row)
    return Prediction(rows, list(dict.fromkeys(notes)))


def from_calibrations(
    kernels: Sequence[Kernel],
    calibrations: Sequence[Calibration],
    sheet: DataSheet | None,
    threads: int,
) -> Prediction:
    """Apply rates that share a thread count. For another count, the sheet says how time scales."""
    rows = from_sheet(kernels, sheet, threads).rows
    as_calibrated = list(rows)
    if calibrations[0].threads != threads:
        as_calibrated = from_sheet(kernels, sheet, calibrations[0].threads).rows
    places = {id(kernel): place for place, kernel in enumerate(kernels)}
    for counts in count_terms(kernels):
        place = places[id(counts.kernel)]
        row, (ms, error, is_outside) = rows[place], _calibrated(counts, calibrations)
        if before_ms := as_calibrated[place].expected_ms:
            ms *= (row.expected_ms or 0) / before_ms
        spread = (1 + error) * (_EXTRAPOLATION_ERROR if is_outside else 1)
        rows[place] = replace(
            row,
            expected_ms=ms,
            low_ms=ms / spread,
            high_ms=ms * spread,
            # The roofline knows no caches, so a calibrated time can be the shorter.
            ideal_ms=row.ideal_ms and min(row.ideal_ms, ms),
            algorithm=None,
            extrapolated=is_outside,
        )
    return Prediction(rows, [])


def _calibrated(counts: Counts, calibrations: Sequence[Calibration]) -> tuple[float, float, bool]:
    """Return a kernel's time, its likely error, and whether nothing like it was timed."""
    dtype = counts.kernel.dtype
    chosen = max(calibrations, key=lambda each: (counts.kind in each.kinds, each.dtype == dtype))
    kind = counts.kind if counts.kind in chosen.kinds else _nearest_kind(counts, chosen)
    rates = chosen.kinds[kind]
    ms = sum(chosen.terms_ms(counts, kind).values())
    # A small kernel takes the time of its call, which is known.
    is_alike = counts.is_typical and (kind, chosen.dtype) == (counts.kind, dtype)
    return ms, rates.error, not is_alike or counts.work > _MARGIN * rates.work[1]


def _nearest_kind(counts: Counts, calibration: Calibration) -> str:
    likely = ("matrix", "convolution") if counts.amounts["mac"] else ("elementwise", "copy")
    alike = (k for k in calibration.kinds if ("mac" in KINDS[k]) == bool(counts.amounts["mac"]))
    return next(k for k in (*likely, *alike, *calibration.kinds) if k in calibration.kinds)

"""Fit a rate for each cost term to the times of whole synthetic networks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from profiler_cli.analysis.estimate.calibration import HoldoutAccuracy, KindRates
from profiler_cli.analysis.estimate.terms import KINDS, SHARED, Caches, Counts

_Array = NDArray[Any]
#: A kind and a term. A shared term has no kind.
_Column = tuple[str | None, str]
#: Some kernels, and the time that they take together.
_Equation = tuple[Sequence[Counts], float]
_FOLDS = 10
_CACHES = [
    Caches(weights << 10, activations << 10)
    for weights, activations in product((256, 1024, 4096, 16384, 32768), (32, 512, 2048, 8192))
]
#: A network that is off by more than this counts for less, so that one stall cannot bend a rate.
_OUTLYING = 0.1
#: Each kind's rate for these is a floor that all kinds share, and a part of its own. The floor is
#: regularised less, so a kind that few networks contain is taken to be like the others.
_FLOORED = ("call", "mac", "output")
_SHARED_RIDGE, _PER_KIND_RIDGE = 0.0003, 0.01
_MIN_NETWORKS_FOR_ERROR = 5


@dataclass(frozen=True, slots=True)
class NetworkTiming:
    """One network, and the median of its inferences."""

    counts: Sequence[Counts]
    ms: float
    #: Each kernel's own time, on a device that reports it exactly.
    kernels_ms: Sequence[float] = ()

    def equations(self) -> list[_Equation]:
        """Return what the fit is to match: each kernel's time, or else that of them all."""
        if not self.kernels_ms:
            return [(self.counts, self.ms)]
        return [([each], ms) for each, ms in zip(self.counts, self.kernels_ms, strict=True) if ms]


@dataclass(frozen=True, slots=True)
class FittedRates:
    """A calibration's rates, cache sizes and held-out error."""

    error: HoldoutAccuracy
    caches: Caches
    shared_ns: dict[str, float]
    kinds: dict[str, KindRates]


def fit(timings: Sequence[NetworkTiming]) -> FittedRates:
    """Find the rates, none negative, with the least relative error."""
    present = {counts.kind for timing in timings for counts in timing.counts}
    columns: list[_Column] = [(None, term) for term in (*SHARED, *_FLOORED)]
    columns += [(kind, term) for kind in KINDS if kind in present for term in KINDS[kind]]
    equations = [equation for timing in timings for equation in timing.equations()]
    designs = {caches: _design(equations, columns, caches) for caches in _CACHES}
    caches = min(designs, key=lambda each: _loss(designs[each], _solve(designs[each])))
    design = _design([(timing.counts, timing.ms) for timing in timings], columns, caches)
    owners = np.array([n for n, timing in enumerate(timings) for _ in timing.equations()])
    rates, errors = _solve(designs[caches]), _held_out_errors(design, designs[caches], owners)
    ns = dict(zip(columns, map(float, rates), strict=True))
    overall = HoldoutAccuracy(float(np.median(errors)), float(np.quantile(errors, 0.9)))

    kinds = {}
    for kind in filter(present.__contains__, KINDS):
        parts = [([each for each in t.counts if each.kind == kind], t.ms) for t in timings]
        mostly = errors[_design(parts, columns, caches) @ rates > 0.5 * (design @ rates)]
        error = float(np.quantile(mostly, 0.9)) if len(mostly) else overall.p90
        work = [each.work for timing in timings for each in timing.counts if each.kind == kind]
        kinds[kind] = KindRates(
            {
                term: ns[kind, term] + (ns[None, term] if term in _FLOORED else 0)
                for term in KINDS[kind]
            },
            (min(work), max(work)),
            error if len(mostly) >= _MIN_NETWORKS_FOR_ERROR else max(error, overall.p90),
        )
    return FittedRates(overall, caches, {term: ns[None, term] for term in SHARED}, kinds)


def _design(equations: Sequence[_Equation], columns: Sequence[_Column], caches: Caches) -> _Array:
    """Each row is divided by its time, so that perfect rates make every product 1."""
    places = {column: place for place, column in enumerate(columns)}
    design = np.zeros((len(equations), len(columns)))
    for row, (kernels, ms) in zip(design, equations, strict=True):
        for counts in kernels:
            for term, amount in counts.with_caches(caches).items():
                is_per_kind = term in KINDS[counts.kind]
                if is_per_kind:
                    row[places[counts.kind, term]] += amount / (ms * 1e6)
                if term in (_FLOORED if is_per_kind else SHARED):
                    row[places[None, term]] += amount / (ms * 1e6)
    return design


def _solve(design: _Array) -> _Array:
    weights = np.ones(len(design))
    for _ in range(4):
        rates = _least_squares(design * weights[:, None], weights)
        misses = np.abs(design @ rates - 1)
        weights = np.sqrt(_OUTLYING / np.maximum(misses, _OUTLYING))
    return rates


def _least_squares(design: _Array, wanted: _Array) -> _Array:
    """Lawson and Hanson's active-set method for least squares with no negative unknown.

    It is our own to keep SciPy out of a plain install, and a test holds it to SciPy's.
    """
    norms = np.linalg.norm(design, axis=0)
    scaled = design / np.where(norms > 0, norms, 1)
    is_shared = np.arange(len(norms)) < len(SHARED) + len(_FLOORED)
    ridge = np.diag(np.where(is_shared, _SHARED_RIDGE, _PER_KIND_RIDGE))
    gram, moments = scaled.T @ scaled + ridge, scaled.T @ wanted
    x, free = np.zeros(len(norms)), np.zeros(len(norms), bool)
    for _ in range(3 * len(norms)):
        pull = np.where(free, 0, moments - gram @ x)
        if pull.max() < 1e-9:
            break
        free[pull.argmax()] = True
        while True:
            trial = np.zeros(len(norms))
            trial[free] = np.linalg.solve(gram[np.ix_(free, free)], moments[free])
            if not (blocked := free & (trial < 0)).any():
                break
            x += (trial - x) * np.min(x[blocked] / (x[blocked] - trial[blocked]))
            free &= x > 1e-12
        x = trial
    return np.asarray(x / np.where(norms > 0, norms, 1))


def _loss(design: _Array, rates: _Array) -> float:
    return float(np.mean(np.abs(design @ rates - 1)))


def _held_out_errors(design: _Array, equations: _Array, owners: _Array) -> _Array:
    """Predict each network from a fit to the equations that other networks own."""
    folds = np.random.default_rng(0).permutation(len(design)) % _FOLDS
    errors = np.zeros(len(design))
    for fold in range(_FOLDS):
        held = folds == fold
        errors[held] = np.abs(design[held] @ _solve(equations[~held[owners]]) - 1)
    return errors

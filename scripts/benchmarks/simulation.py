"""The gate on simulated whole processes, with 10% drift and 3% noise. The tests use this too."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from profiler_cli.core.intervals import paired
from profiler_cli.measure.timing.sequential import plan_gate, sample_until_settled

_DRIFT, _NOISE, _MOST_PAIRS, _MAX_SLOWDOWN = 0.10, 0.03, 30, 0.05
_Times = NDArray[np.float64]


def _wander(along: _Times, rng: np.random.Generator) -> _Times:
    walk = rng.standard_normal(len(along)).cumsum()
    return np.asarray((walk - walk.min()) / np.ptp(walk))


#: Each gives the machine's slowness, 0 to 1, from how far along the longest run a process is.
DRIFTS: dict[str, Callable[[_Times, np.random.Generator], _Times]] = {
    "steady": lambda along, rng: along,
    "step": lambda along, rng: (along > rng.random()).astype(float),
    "wave": lambda along, rng: (1 + np.sin(2 * np.pi * (2 * along + rng.random()))) / 2,
    "wander": _wander,
}


def verdicts(ratio: float, drift: str, trials: int) -> Iterator[str]:
    """Yield the gate's verdict in each seeded trial, where B is truly `ratio` times as slow."""
    rng, along = np.random.default_rng(0), np.linspace(0, 1, 2 * _MOST_PAIRS)
    looks = plan_gate(_MOST_PAIRS, _MAX_SLOWDOWN)
    for _ in range(trials):
        noise = 1 + _NOISE * rng.standard_normal(len(along))
        pairs = np.log((1 + _DRIFT * DRIFTS[drift](along, rng)) * noise).reshape(-1, 2)
        pairs[1::2] = pairs[1::2, ::-1].copy()  # the order ABBA
        a, b = (pairs + np.log([1, ratio])).T.tolist()
        so_far = (paired(a[:n], b[:n], looks.confidence) for n in range(1, len(a) + 1))
        yield sample_until_settled(so_far.__next__, looks).verdict(_MAX_SLOWDOWN)

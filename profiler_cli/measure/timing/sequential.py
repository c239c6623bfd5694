"""The sequential A/B test of `compare`: add fresh processes until the ratio is settled."""

from collections.abc import Callable
from dataclasses import dataclass

from profiler_cli.core.intervals import Ratio

FIRST_LOOK = 4
_LOOKS = (FIRST_LOOK, 6, 9, 14, 20, 30, 46, 68, 100, 150, 220, 330, 500, 1000)
_ERROR_RATE = 0.05


@dataclass(frozen=True, slots=True)
class InterimAnalyses:
    """When to test the times. Each look is a chance of a false alarm, so a gate has few."""

    #: The processes that each fresh side has run, at each look.
    counts: tuple[int, ...]
    confidence: float = 1 - _ERROR_RATE
    max_slowdown: float | None = None
    target_ci: float | None = None

    def is_settled_by(self, ratio: Ratio) -> bool:
        """Return whether a ratio decides the gate, or is as precise as was asked."""
        if self.max_slowdown is not None:
            return ratio.verdict(self.max_slowdown) != "inconclusive"
        return self.target_ci is not None and ratio.margin <= self.target_ci


def plan_gate(max_count: int, max_slowdown: float, comparisons: int = 1) -> InterimAnalyses:
    """Divide a gate's 5% error rate evenly among all looks of all comparisons (Bonferroni)."""
    counts = (*(count for count in _LOOKS if count < max_count), max_count)
    return InterimAnalyses(counts, 1 - _ERROR_RATE / (len(counts) * comparisons), max_slowdown)


def sample_until_settled(
    add_processes: Callable[[], Ratio],
    looks: InterimAnalyses,
    time_is_up: Callable[[], bool] = lambda: False,
) -> Ratio:
    """`add_processes` runs one more process of each fresh side, and returns the ratio so far."""
    count = 0
    while True:
        ratio, count = add_processes(), count + 1
        if count == looks.counts[-1] or (count in looks.counts and looks.is_settled_by(ratio)):
            return ratio
        if count > 1 and time_is_up():  # this look takes the place of the next one
            return ratio

"""Lower the peak until a target is met, or else find how near it can be brought."""

import time

from profiler_cli.fitting.attempts import Attempt, Workshop
from profiler_cli.fitting.course import Course
from profiler_cli.fitting.stages import Splitter
from profiler_cli.fitting.targets import Target
from profiler_cli.memory.lifetimes import ALIGNMENT
from profiler_cli.notices import Notify
from profiler_cli.units import format_bytes

#: The MACs that a byte of bookkeeping is worth. At the first price an operator is about 3,000
#: MACs. At the second, for a runtime that the first does not satisfy, RAM comes before time.
_BYTE_PRICES = (20, 20_000)
_MOST_ROUNDS = 12
_NEAR_ENOUGH = 1.03
_STEP, _MOST_MISSES = 0.94, 4


class Descent:
    """Tries ever lower limits on the peak, and keeps the best attempt."""

    def __init__(
        self, course: Course, workshop: Workshop, target: Target, deadline: float, notify: Notify
    ) -> None:
        self._course, self._workshop, self._target = course, workshop, target
        self._splitter, self._deadline, self._notify = Splitter(course), deadline, notify

    def run(self, unsplit: Attempt) -> Attempt:
        """Return the first attempt that fits, or else the one with the least RAM."""
        self._best, target = unsplit, self._target
        prices = _BYTE_PRICES if target.counts_runtime else _BYTE_PRICES[:1]
        for price in prices:
            attempt: Attempt | None = unsplit
            limit = unsplit.arena_bytes
            for _ in range(_MOST_ROUNDS):
                if attempt is None:
                    break
                if target.ram_excess(attempt) <= 0:
                    if not target.lacks_flash(attempt):
                        return attempt
                    break
                # What lies beyond the peak, such as gaps and bookkeeping, is taken to stay.
                peak = attempt.plan.layout.lower_bound_bytes
                limit = min(limit - ALIGNMENT, peak - target.ram_excess(attempt))
                attempt = self._attempt(limit, price)
        if target.needs_micro:
            self._step_down(unsplit, prices[-1])
        else:
            self._close_in(max(limit, 0), prices[-1])
        return self._best

    def _step_down(self, unsplit: Attempt, price: float) -> None:
        """Lower the peak a little at a time, until more tiles cost more RAM than they save.

        TFLite Micro's total falls and then rises again, so a bisection could miss its lowest point.
        """
        last, lowest, misses = unsplit, self._target.ram_excess(unsplit), 0
        while misses < _MOST_MISSES and self._target.ram_excess(self._best) > 0:
            limit = int(last.plan.layout.lower_bound_bytes * _STEP)
            if (attempt := self._attempt(limit, price)) is None:
                return
            last, excess = attempt, self._target.ram_excess(attempt)
            lowest, misses = min(lowest, excess), 0 if excess < lowest else misses + 1

    def _close_in(self, low: int, price: float) -> None:
        """Bisect between a limit that is too low, and the best attempt's peak."""
        high = self._best.plan.layout.lower_bound_bytes
        low = max(low, *(self._course.widths[place] for place in (0, -2)), ALIGNMENT)
        while high > low * _NEAR_ENOUGH and self._target.ram_excess(self._best) > 0:
            middle = round((low * high) ** 0.5)
            if (attempt := self._attempt(middle, price)) is self._best:
                high = min(middle, attempt.plan.layout.lower_bound_bytes)
            else:
                low = middle

    def _attempt(self, limit: int, price: float) -> Attempt | None:
        if limit <= 0 or time.monotonic() >= self._deadline:
            return None
        self._notify(f"Splitting for a peak of {format_bytes(limit)}", None)
        splits = self._splitter.choose(limit, price, self._deadline)
        if splits is None:
            return None
        attempt = self._workshop.make(self._course.apply(splits), splits, limit, self._deadline)
        self._best = min(self._best, attempt, key=self._target.ram_excess)
        return attempt

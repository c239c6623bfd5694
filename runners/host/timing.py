"""The timing loop: the first inference, the warm-up, and the timed inferences."""

import math
import time
from collections.abc import Callable, Iterator
from statistics import median

from .job import Job

_WINDOW_NS = 100_000_000
_MIN_RUNS = 3
_LEAD_IN_NS = 5_000_000
_REPORT_EVERY_NS = 2_000_000_000


class Timer:
    """Takes a job through its three phases, and reports each."""

    def __init__(
        self,
        infer: Callable[[], object],
        job: Job,
        send: Callable[..., None],
        clock: Callable[[], int] = time.perf_counter_ns,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._infer, self._job, self._send = infer, job, send
        self._clock, self._sleep = clock, sleep
        self._due = 0

    def first(self) -> None:
        """Time the first inference, which pays for lazy set-up."""
        self._send("first", *self._take(max_runs=1, until=0))

    def measure(self) -> None:
        """Warm up, then time the inferences that count.

        A line to the host wakes it and cools the caches, which slows the next few inferences. So
        the warm-up's line waits for the first samples, and those go out in large batches.
        """
        count, state, typical_ns = self._warm_up()
        if typical_ns < _LEAD_IN_NS:  # sorting and freeing the windows has cooled them too
            count += len(self._take(math.inf, self._clock() + _LEAD_IN_NS))
        for number, samples in enumerate(self._batches()):
            if number == 0:
                self._send("warmup", count, state)
            self._send("samples", *samples)

    def take_turns(self, wait_for_turn: Callable[[bool], bool]) -> None:
        """Warm up, then time inferences in each turn that is given.

        `wait_for_turn` is told whether there are enough samples, and returns False at the end.
        """
        job, count, has_enough = self._job, 0, False
        self._send("warmup", *self._warm_up()[:2])
        start = None
        while wait_for_turn(has_enough):
            start = start or self._clock()
            self._take(math.inf, self._clock() + job.turn_lead_in_ns)  # refills the caches
            if job.runs is None:
                samples = self._take(math.inf, self._clock() + job.turn_ns)
            else:
                samples = self._take(min(job.turn_runs, job.runs - count), math.inf)
            count += len(samples)
            has_enough = self._runs_left(count, self._clock() - start) <= 0
            self._send("turn", *samples)

    def _warm_up(self) -> tuple[int, str, float]:
        if self._job.warmup_runs is None:
            return self._settle()
        return self._repeat(self._job.warmup_runs), "fixed", math.inf

    def _runs_left(self, count: int, elapsed_ns: int) -> float:
        """Return how many more inferences are needed. Before the minimum time, any number is."""
        job = self._job
        if job.runs is not None:
            return job.runs - count
        if elapsed_ns < job.min_ns:
            return math.inf
        return (job.min_runs if elapsed_ns < job.max_ns else _MIN_RUNS) - count

    def _repeat(self, runs: int) -> int:
        count = 0
        while count < runs:
            if count:
                self._send("alive")
            count += len(self._take(runs - count, self._clock() + _REPORT_EVERY_NS))
        return count

    def _settle(self) -> tuple[int, str, float]:
        """Run until the medians of two successive windows agree, and return the last one too."""
        job, start, count = self._job, self._clock(), 0
        medians: list[float] = []
        deadline, state = start + job.warmup_max_ns, "short"
        while state != "settled" and self._clock() < deadline:
            window = self._take(math.inf, self._clock() + _WINDOW_NS)
            while len(window) < _MIN_RUNS and self._clock() < deadline:
                window += self._take(max_runs=1, until=0)
            count += len(window)
            medians.append(median(window))
            if len(medians) > 1 and self._clock() - start >= job.warmup_min_ns:
                agree = abs(medians[-1] - medians[-2]) <= job.warmup_tolerance * medians[-2]
                state = "settled" if agree else "unsettled"
        return count, state, medians[-1] if medians else math.inf

    def _batches(self) -> Iterator[list[int]]:
        job, start, count = self._job, self._clock(), 0
        batch: list[int] = []
        due = start + _REPORT_EVERY_NS
        while True:
            now = self._clock()
            max_runs = self._runs_left(count, now - start)
            until = min(due, start + job.min_ns) if max_runs == math.inf else due
            if batch and (max_runs <= 0 or now >= due):
                yield batch
                batch, due = [], self._clock() + _REPORT_EVERY_NS
            elif max_runs <= 0:
                return
            else:
                samples = self._take(max_runs, until)
                batch += samples
                count += len(samples)

    def _take(self, max_runs: float, until: float) -> list[int]:
        """Time at least one inference, and go on up to a count or a time."""
        infer, clock, interval = self._infer, self._clock, self._job.interval_ns
        samples: list[int] = []
        while True:
            if interval:
                self._wait_for_frame()
            start = clock()
            infer()
            end = clock()
            samples.append(end - start)
            if end >= until or len(samples) >= max_runs:
                return samples

    def _wait_for_frame(self) -> None:
        now = self._clock()
        if now < self._due:
            self._sleep((self._due - now) / 1e9)
        # A late inference starts at once, and none is made up for in a burst afterwards.
        self._due = max(self._due, now) + self._job.interval_ns

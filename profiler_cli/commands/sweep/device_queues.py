"""Run jobs on different devices side by side, one at a time on each unit."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from profiler_cli.core.units import format_duration

#: Told a label, the share of the sweep that is done, and a download's or a push's own share.
Show = Callable[[str, float, float | None], None]
# Windows lets Ctrl-C through only between waits.
_SLICE_S = 0.2


class _Stopped(BaseException):
    """Raised from a lane's own progress call, so that its runner ends as on Ctrl-C."""


@dataclass(slots=True)
class _Lane:
    queue: deque[int]
    #: The jobs that are queued or running.
    waiting: int
    done: int = 0
    threads: int = 0
    busy_s: float = 0.0
    #: How far each thread's job is.
    shares: dict[int, float] = field(default_factory=dict)

    @property
    def share(self) -> float:
        return sum(list(self.shares.values()))

    @property
    def left_s(self) -> float:
        return self.busy_s / self.done * (self.waiting - self.share) / self.threads


class SweepProgress:
    """Joins the progress of all lanes into one line, with the time that is left."""

    def __init__(self, show: Show) -> None:
        self._show, self._lock = show, threading.Lock()
        self._stopping = threading.Event()
        self._lanes: list[_Lane] = []
        self._own = threading.local()
        self._line, self._total, self._reused = "", 0, 0

    def notify(self, label: str, step_share: float | None) -> None:
        """Say what a slow step is doing."""
        self._update(label, label, step_share)

    def keep_alive(self, label: str, step_share: float | None) -> None:
        """Pass over a wait that is the sweep's own business, but end it if the sweep stops."""
        if self._stopping.is_set():
            raise _Stopped

    def report(self, label: str, share: float) -> None:
        """Say how far the calling lane's job is."""
        self._own.lane.shares[threading.get_ident()] = share
        self._update(label, f"{self._standing()}: {label}", None)

    def run(
        self,
        lanes: Sequence[Sequence[int]],
        work: Callable[[int], None],
        width: Callable[[int], int],
        reused: int,
    ) -> None:
        """Work through each lane's jobs. An error or an interrupt stops them all, and is raised.

        `width` tells how many jobs of a job's lane can run at once. That may grow meanwhile.
        """
        self._lanes = [_Lane(deque(jobs), len(jobs)) for jobs in lanes]
        self._total, self._reused = reused + sum(map(len, lanes)), reused
        errors: list[BaseException] = []
        # Thread.join is not safe to interrupt: the thread may then count as ended while it runs.
        endings: list[threading.Event] = []

        def run_lane(lane: _Lane, ending: threading.Event) -> None:
            try:
                self._work_through(lane, work)
            except _Stopped:
                pass
            except BaseException as error:
                errors.append(error)
                self._stopping.set()
            finally:
                ending.set()

        def wait() -> None:
            while True:
                for lane, jobs in zip(self._lanes, lanes, strict=True):
                    while lane.threads < min(width(jobs[0]), lane.waiting):
                        lane.threads, ending = lane.threads + 1, threading.Event()
                        work_in = partial(contextvars.copy_context().run, run_lane, lane, ending)
                        threading.Thread(target=work_in, daemon=True).start()
                        endings.append(ending)
                if all(ending.wait(_SLICE_S) for ending in endings):
                    return

        try:
            wait()
        except KeyboardInterrupt:
            self._stopping.set()
            wait()
            raise
        if errors:
            raise errors[0]

    def _work_through(self, lane: _Lane, work: Callable[[int], None]) -> None:
        self._own.lane = lane
        while not self._stopping.is_set():
            with self._lock:
                if not lane.queue:
                    return
                job = lane.queue.popleft()
            started, self._own.label = time.monotonic(), None
            work(job)
            with self._lock:
                lane.busy_s += time.monotonic() - started
                lane.waiting, lane.done = lane.waiting - 1, lane.done + 1
                lane.shares.pop(threading.get_ident(), None)

    def _update(self, label: str, line: str, step_share: float | None) -> None:
        self.keep_alive(label, step_share)
        with self._lock:
            # The line changes only with a lane's own news, or a log would fill with their turns.
            if label != getattr(self._own, "label", None):
                self._own.label, self._line = label, line
            behind = self._reused + sum(lane.done + lane.share for lane in self._lanes)
            self._show(self._line, behind / (self._total or 1), step_share)

    def _standing(self) -> str:
        lanes = [lane for lane in self._lanes if lane.waiting]
        done = self._reused + sum(lane.done for lane in self._lanes)
        standing = f"{done:,}/{self._total:,} done"
        if not all(lane.done for lane in lanes):
            return standing
        return f"{standing}, {format_duration(max(lane.left_s for lane in lanes))} left"

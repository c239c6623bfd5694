"""Run jobs on different devices side by side, one at a time on each."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from profiler_cli.units import format_duration

_Job = TypeVar("_Job")
#: Told a label, the share of the sweep that is done, and a download's or a push's own share.
Show = Callable[[str, float, float | None], None]
# Windows lets Ctrl-C through only between waits.
_SLICE_S = 0.2


class _Stopped(BaseException):
    """Raised from a lane's own progress call, so that its runner ends as on Ctrl-C."""


@dataclass(slots=True)
class _Lane:
    waiting: int
    done: int = 0
    busy_s: float = 0.0
    share: float = 0.0


class Board:
    """Joins the progress of all lanes into one line, with the time that is left."""

    def __init__(self, show: Show) -> None:
        self._show, self._lock = show, threading.Lock()
        self._stopping = threading.Event()
        self._lanes: dict[str, _Lane] = {}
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
        self._own.lane.share = share
        self._update(label, f"{self._standing()}: {label}", None)

    def run(
        self, jobs: Mapping[str, Sequence[_Job]], work: Callable[[_Job], None], reused: int
    ) -> None:
        """Work through each lane's jobs. An error or an interrupt stops them all, and is raised."""
        self._lanes = {name: _Lane(len(own)) for name, own in jobs.items()}
        self._total, self._reused = reused + sum(map(len, jobs.values())), reused
        errors: list[BaseException] = []
        # Thread.join is not safe to interrupt: the thread may then count as ended while it runs.
        endings = {name: threading.Event() for name in jobs}

        def run_lane(name: str) -> None:
            try:
                self._work_through(self._lanes[name], jobs[name], work)
            except _Stopped:
                pass
            except BaseException as error:
                errors.append(error)
                self._stopping.set()
            finally:
                endings[name].set()

        def wait() -> None:
            while not all(ending.wait(_SLICE_S) for ending in endings.values()):
                pass

        for name in jobs:
            threading.Thread(target=run_lane, args=(name,), daemon=True).start()
        try:
            wait()
        except KeyboardInterrupt:
            self._stopping.set()
            wait()
            raise
        if errors:
            raise errors[0]

    def _work_through(
        self, lane: _Lane, jobs: Sequence[_Job], work: Callable[[_Job], None]
    ) -> None:
        self._own.lane = lane
        for job in jobs:
            if self._stopping.is_set():
                return
            started, self._own.label = time.monotonic(), None
            work(job)
            lane.busy_s += time.monotonic() - started
            lane.waiting, lane.done, lane.share = lane.waiting - 1, lane.done + 1, 0.0

    def _update(self, label: str, line: str, step_share: float | None) -> None:
        self.keep_alive(label, step_share)
        with self._lock:
            # The line changes only with a lane's own news, or a log would fill with their turns.
            if label != getattr(self._own, "label", None):
                self._own.label, self._line = label, line
            behind = self._reused + sum(lane.done + lane.share for lane in self._lanes.values())
            self._show(self._line, behind / (self._total or 1), step_share)

    def _standing(self) -> str:
        lanes = [lane for lane in self._lanes.values() if lane.waiting]
        done = self._reused + sum(lane.done for lane in self._lanes.values())
        standing = f"{done:,}/{self._total:,} done"
        if not all(lane.done for lane in lanes):
            return standing
        left_s = max(lane.busy_s / lane.done * (lane.waiting - lane.share) for lane in lanes)
        return f"{standing}, {format_duration(left_s)} left"

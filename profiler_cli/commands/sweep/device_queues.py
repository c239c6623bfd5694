"""Run jobs on different devices side by side, one at a time on each unit."""

import contextvars
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from profiler_cli.core.units import format_duration

#: Receives a label, the fraction of the sweep that is done, and that of a download or a push.
Show = Callable[[str, float, float | None], None]
# Windows lets Ctrl-C through only between waits.
_SLICE_S = 0.2


class _Stopped(BaseException):
    """Raised from a queue's own progress call, so that its runner ends as on Ctrl-C."""


@dataclass(slots=True)
class _Queue:
    pending: deque[int]
    #: The jobs that are queued or running.
    waiting: int
    done: int = 0
    threads: int = 0
    busy_s: float = 0.0
    #: How far each thread's job is.
    fractions: dict[int, float] = field(default_factory=dict)

    @property
    def fraction(self) -> float:
        return sum(list(self.fractions.values()))

    @property
    def left_s(self) -> float:
        return self.busy_s / self.done * (self.waiting - self.fraction) / self.threads


class SweepProgress:
    """Runs the device queues, and joins their progress into one line with the time left."""

    def __init__(self, show: Show) -> None:
        self._show, self._lock = show, threading.Lock()
        self._stopping = threading.Event()
        self._queues: list[_Queue] = []
        self._local = threading.local()
        self._line, self._total, self._reused = "", 0, 0

    def notify(self, label: str, step_fraction: float | None) -> None:
        """Say what a slow step is doing."""
        self._update(label, label, step_fraction)

    def keep_alive(self, label: str, step_fraction: float | None) -> None:
        """Show nothing of a wait between the sweep's own queues, but end it if the sweep stops."""
        if self._stopping.is_set():
            raise _Stopped

    def report(self, label: str, fraction: float) -> None:
        """Say how far the calling queue's job is."""
        self._local.queue.fractions[threading.get_ident()] = fraction
        self._update(label, f"{self._status()}: {label}", None)

    def run(
        self,
        queues: Sequence[Sequence[int]],
        work: Callable[[int], None],
        concurrency: Callable[[int], int],
        reused: int,
    ) -> None:
        """Work through each queue's jobs. An error or an interrupt stops them all, and is raised.

        `concurrency` returns how many jobs can run at once in a job's queue. That may grow.
        """
        self._queues = [_Queue(deque(jobs), len(jobs)) for jobs in queues]
        self._total, self._reused = reused + sum(map(len, queues)), reused
        errors: list[BaseException] = []
        # Thread.join is not safe to interrupt: the thread may then count as ended while it runs.
        endings: list[threading.Event] = []

        def run_queue(queue: _Queue, ending: threading.Event) -> None:
            try:
                self._work_through(queue, work)
            except _Stopped:
                pass
            except BaseException as error:
                errors.append(error)
                self._stopping.set()
            finally:
                ending.set()

        def wait() -> None:
            while True:
                for queue, jobs in zip(self._queues, queues, strict=True):
                    while queue.threads < min(concurrency(jobs[0]), queue.waiting):
                        queue.threads, ending = queue.threads + 1, threading.Event()
                        work_in = partial(contextvars.copy_context().run, run_queue, queue, ending)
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

    def _work_through(self, queue: _Queue, work: Callable[[int], None]) -> None:
        self._local.queue = queue
        while not self._stopping.is_set():
            with self._lock:
                if not queue.pending:
                    return
                job = queue.pending.popleft()
            started, self._local.label = time.monotonic(), None
            work(job)
            with self._lock:
                queue.busy_s += time.monotonic() - started
                queue.waiting, queue.done = queue.waiting - 1, queue.done + 1
                queue.fractions.pop(threading.get_ident(), None)

    def _update(self, label: str, line: str, step_fraction: float | None) -> None:
        self.keep_alive(label, step_fraction)
        with self._lock:
            # The line changes only when a queue's own label does, or a log would fill with repeats.
            if label != getattr(self._local, "label", None):
                self._local.label, self._line = label, line
            finished = self._reused + sum(queue.done + queue.fraction for queue in self._queues)
            self._show(self._line, finished / (self._total or 1), step_fraction)

    def _status(self) -> str:
        queues = [queue for queue in self._queues if queue.waiting]
        done = self._reused + sum(queue.done for queue in self._queues)
        status = f"{done:,}/{self._total:,} done"
        if not all(queue.done for queue in queues):
            return status
        return f"{status}, {format_duration(max(queue.left_s for queue in queues))} left"

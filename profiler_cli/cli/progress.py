"""Progress on standard error: a bar on a terminal, and a line for each step in a log."""

import sys
import threading
from typing import TYPE_CHECKING, Self

from profiler_cli.cli.messages import print_stderr
from profiler_cli.core.progress import Progress, awaited, is_asking
from profiler_cli.report.document import printable

if TYPE_CHECKING:
    import rich.progress

_QUIET_S = 0.5


class ProgressDisplay:
    """Shows a bar once the work has gone on for a moment, so that quick commands stay quick."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._fraction: float | None = None
        self._logged: set[str] = set()
        self._bar: rich.progress.Progress | None = None
        self._lock = threading.Lock()
        self._is_on_terminal, self._is_yielding = sys.stderr.isatty(), False
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        self._show_soon()
        return self

    def __exit__(self, *_: object) -> None:
        self._hide()

    def _show_soon(self) -> None:
        if self._is_on_terminal and self._timer is None:
            self._timer = threading.Timer(_QUIET_S, self._start)
            self._timer.start()

    def _hide(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if self._bar:
            self._bar.stop()
        self._timer = self._bar = None

    def update(self, progress: Progress) -> None:
        """Show how far the work has come."""
        step = progress.step_fraction
        self.notify(progress.label, progress.fraction if step is None else step)

    def notify(self, label: str, fraction: float | None) -> None:
        """Show what is being done."""
        if is_asking(label):
            self._hide()
            self._is_yielding = True
            print_stderr(printable(label))
            return
        # Steps alternate, as building and timing do. A log has each once, but has every new wait.
        is_wait, label = awaited(label), printable(label)
        is_new = label != self._label and (is_wait or label not in self._logged)
        if is_new and not self._is_on_terminal:
            self._logged.add(label)
            print_stderr(label)
        with self._lock:
            if self._is_yielding:
                self._is_yielding = False
                self._show_soon()
            self._label, self._fraction = label, fraction or 0.0
            self._draw()

    def _start(self) -> None:
        from rich import progress
        from rich.console import Console
        from rich.table import Column

        label_column = Column(no_wrap=True, ratio=1)
        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=label_column),
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            expand=True,
            transient=True,
            refresh_per_second=2,  # drawing takes time on the CPU that is being measured
            redirect_stdout=False,
        )
        with self._lock:
            self._bar = bar
            bar.add_task(self._label, total=None)
            self._draw()
        bar.start()

    def _draw(self) -> None:
        if self._bar and self._fraction is not None:
            task = self._bar.task_ids[0]
            # rich stops the clock of a task that reaches its total, as a push does.
            completed = min(self._fraction, 0.999)
            self._bar.update(task, description=self._label, total=1, completed=completed)

"""Run a model on any number of inputs, with only a few of them on hand at a time."""

import contextlib
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from profiler_cli.devices.protocol import RunReport, Schedule
from profiler_cli.evaluation.outputs import RunError, read_tensor
from profiler_cli.measure.generated import Array
from profiler_cli.measure.lock import device_lock
from profiler_cli.measure.processes import Operator, Task, Visit
from profiler_cli.measure.workload import write_elements
from profiler_cli.scratch import scratch_folder

#: What one process is given. Its inputs and outputs lie in files, here and on a phone.
_MOST_BYTES, _MOST_SETS = 128 << 20, 8192
#: The agent frees nothing of a model that it loads anew.
_MOST_RELOADS = 32
_TELL_EVERY_S = 0.1


class Stream:
    """One model on one device."""

    def __init__(self, operator: Operator, task: Task, schedule: Schedule, set_bytes: int) -> None:
        """`set_bytes` are those of one inference's inputs and outputs."""
        self._operator, self._task, self._schedule = operator, task, schedule
        self._is_local = operator.device.info.kind == "local"
        is_leaking = task.workload.has_state and not self._is_local
        most = _MOST_RELOADS if is_leaking else _MOST_SETS
        self._most = max(1, min(most, _MOST_BYTES // max(1, set_bytes)))
        #: What the last process said.
        self.report = RunReport()

    def outputs(
        self, sets: Iterator[Sequence[Array]], on_progress: Callable[[float], None]
    ) -> Generator[list[Array], None, None]:
        """Yield each set's outputs, or raise DeviceError. Progress is told in sets."""
        info, notify = self._operator.device.info, self._operator.access.notify
        with contextlib.ExitStack() as stack:
            if not self._is_local:  # a board holds the model between processes
                stack.enter_context(device_lock(info, notify))
            visit = stack.enter_context(contextlib.closing(Visit(self._operator)))
            folder = stack.enter_context(scratch_folder())
            done, due, width = 0, 0.0, len(self._task.workload.output_shapes) or 1

            def tell(written: int, run: float = 0) -> None:
                nonlocal due
                if time.monotonic() >= due:
                    due = time.monotonic() + _TELL_EVERY_S
                    on_progress(done + (written + run) / 2)

            def tell_run(report: RunReport) -> None:
                tell(count, len(report.outputs) / width)

            while count := self._write(islice(sets, self._most), folder, tell):
                schedule = replace(self._schedule, outputs=folder, sets=count)
                with device_lock(info, notify):
                    self.report = visit.run(self._task, schedule, tell_run).report
                if self.report.status != "ok":
                    raise RunError(self.report)
                yield from self._read(folder, count)
                done += count

    def _write(
        self, sets: Iterator[Sequence[Array]], folder: Path, tell: Callable[[int], None]
    ) -> int:
        feeds, count = self._task.workload.feeds, 0
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context((folder / feed.path.name).open("wb")) for feed in feeds]
            for count, arrays in enumerate(sets, 1):
                for feed, file, array in zip(feeds, files, arrays, strict=True):
                    write_elements(file, feed.dtype, array)
                tell(count)
        return count

    def _read(self, folder: Path, count: int) -> Iterator[list[Array]]:
        described = self.report.outputs
        width = len(described) // count
        with contextlib.ExitStack() as stack:
            paths = (folder / f"output_{index}.bin" for index in range(width))
            files = [stack.enter_context(path.open("rb")) for path in paths]
            for first in range(0, count * width, width):
                kinds = described[first : first + width]
                yield [read_tensor(file, *kind) for file, kind in zip(files, kinds, strict=True)]

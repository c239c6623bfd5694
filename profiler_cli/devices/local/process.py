"""Start a runner on this machine, follow its output, and make sure that it ends."""

import contextlib
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import psutil

from profiler_cli.devices import watchdog
from profiler_cli.devices.local.machine import runner_environment
from profiler_cli.devices.protocol import OnReport, RunReport
from profiler_cli.devices.scenarios import Scenario, TurnScenario

_EXIT_GRACE_S = 5.0
_MAX_LOG_BYTES = 1 << 20
# A process can touch a few GB a second, so it overshoots a limit by about 100 MB at most.
_MEMORY_SLICE_S = 0.025


class RunnerCommand(NamedTuple):
    """How to start a runner."""

    words: Sequence[str]
    folder: Path
    scenario: Scenario
    #: Environment variables, beside those that every runner gets.
    variables: Mapping[str, str] = {}


class RunnerProcess:
    """A runner that has been started."""

    def __init__(self, process: subprocess.Popen[bytes], scenario: Scenario) -> None:
        self.process, self.report = process, RunReport()
        self.deadline, self._max_bytes = watchdog.Deadline(scenario), scenario.max_memory_bytes
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._has_spoken = self._has_ended = False
        self._known: list[psutil.Process] = []
        self._known_at: tuple[bool, bool] | None = None
        reading = process.stdout, self._lines
        threading.Thread(target=_read_lines, args=reading, daemon=True).start()

    def follow(self, on_progress: OnReport) -> None:
        """Read the runner's lines until it waits for a turn, or has ended."""
        report, max_bytes = self.report, self._max_bytes
        while report.status is None and report.waiting is None:
            with contextlib.suppress(queue.Empty):
                line = self._lines.get(timeout=_MEMORY_SLICE_S if max_bytes else watchdog.SLICE_S)
                if not line.endswith(b"\n"):  # the end of the output, perhaps in mid-line
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        self.process.wait(_EXIT_GRACE_S)
                    self._has_ended = True
                    return
                self._has_spoken = True
                self.deadline.note_progress()
                report.read(line.decode(errors="replace"))
            on_progress(report)
            self.deadline.enforce(report)
            if max_bytes and (used := _resident_bytes(self._processes)) > max_bytes:
                report.fail("out_of_memory", watchdog.over_memory_limit(used, max_bytes))

    @property
    def _processes(self) -> list[psutil.Process]:
        """The runner and its descendants, which are looked for only when there may be new ones.

        In a virtual environment on Windows, the interpreter is a child of what was started. A
        runner that watches a program has started it by the time that it passes on a line.
        """
        stage = self._has_spoken, bool(self.report.lines)
        if stage != self._known_at:
            self._known_at = stage
            with contextlib.suppress(psutil.Error):
                runner = psutil.Process(self.process.pid)
                self._known = [runner, *runner.children(recursive=True)]
        return self._known

    def stop(self, log: IO[bytes]) -> None:
        """Kill the runner, and complete its report. One that was still at work gets no status."""
        code = self.process.returncode
        children = self._processes[1:] if code is None else self._known[1:]
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
        self.process.kill()
        self.process.wait()
        if sys.platform == "win32":  # until they have gone, their files cannot be deleted
            psutil.wait_procs(children, _EXIT_GRACE_S)
        self.report.log = _log_tail(log)
        if self._has_ended:
            watchdog.explain_exit(self.report, code, self.report.log.rpartition("\n")[2][-2000:])


@contextlib.contextmanager
def start_runner(command: RunnerCommand) -> Iterator[RunnerProcess]:
    """Start a runner, which is killed when the block ends."""
    is_pausable = isinstance(command.scenario, TurnScenario)
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command.words,
            cwd=command.folder,
            env={**command.variables, **runner_environment()},
            stdin=subprocess.PIPE,  # the runner exits when it closes
            stdout=subprocess.PIPE,
            stderr=log,
            # Only mprof gets Ctrl-C, so that it cannot look like a crash. If mprof is killed, POSIX
            # hangs up on a paused process group, but only on one of the same session.
            start_new_session=not is_pausable,
            process_group=0 if is_pausable else None,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        ) as process,
        contextlib.ExitStack() as stack,
    ):
        stack.callback(process.kill)
        _volunteer_for_oom_killer(process.pid)
        runner = RunnerProcess(process, command.scenario)
        stack.callback(runner.stop, log)
        yield runner


def run_process(command: RunnerCommand, on_progress: OnReport) -> RunReport:
    """Run a runner to its end. A crash or a hang becomes the report's status."""
    with start_runner(command) as runner:
        runner.follow(on_progress)
    return runner.report


def _resident_bytes(processes: Sequence[psutil.Process]) -> int:
    try:
        return max((int(process.memory_info().rss) for process in processes), default=0)
    except psutil.Error:
        return 0


def _read_lines(stream: IO[bytes], lines: queue.SimpleQueue[bytes]) -> None:
    with contextlib.suppress(ValueError):  # the pipe is closed under us when the run is cut short
        for line in stream:
            lines.put(line)
    lines.put(b"")


def _volunteer_for_oom_killer(pid: int) -> None:
    """When memory runs out, have Linux kill the runner and not mprof or another program."""
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def _log_tail(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _MAX_LOG_BYTES))
    return watchdog.without_colour(log.read().decode(errors="replace")).strip()

"""Run one runner process on this machine, and make sure that it ends."""

import contextlib
import os
import queue
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import Scenario
from profiler_cli.devices.watchdog import (
    SLICE_S,
    Deadline,
    explain_exit,
    over_memory_limit,
    without_colour,
)

_EXIT_GRACE_S = 5.0
_MOST_LOG_BYTES = 1 << 20
# A process can touch a few GB a second, so it overshoots a limit by about 100 MB at most.
_MEMORY_SLICE_S = 0.025


def runner_environment() -> dict[str, str]:
    """Return the environment of a program in `runners`."""
    # NumPy's BLAS would start threads that the runner has no use for.
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("PYTHONSAFEPATH", None)  # it would keep Python from looking in its folder
    return environment


def run_process(
    command: Sequence[str],
    folder: Path,
    scenario: Scenario,
    on_progress: Callable[[RunReport], None],
    variables: Mapping[str, str] | None = None,
) -> RunReport:
    """Follow a runner to its end. A crash or a hang becomes the report's status."""
    report, environment = RunReport(), {**(variables or {}), **runner_environment()}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,  # never written: the runner exits when it closes
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C comes to us alone, and cannot pass for a crash
        ) as process,
    ):
        try:
            _volunteer_for_oom_killer(process.pid)
            _follow(process, report, scenario, on_progress)
            if report.status is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_EXIT_GRACE_S)
            code = process.returncode
        finally:
            process.kill()
            process.wait()
        report.log = _end_of(log)
    explain_exit(report, code, report.log.rpartition("\n")[2][-2000:])
    return report


def _follow(
    process: "subprocess.Popen[bytes]",
    report: RunReport,
    scenario: Scenario,
    on_progress: Callable[[RunReport], None],
) -> None:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_pump, args=(process.stdout, lines), daemon=True).start()
    deadline, most_bytes = Deadline(scenario), scenario.max_memory_bytes
    while report.status is None:
        with contextlib.suppress(queue.Empty):
            line = lines.get(timeout=_MEMORY_SLICE_S if most_bytes else SLICE_S)
            if not line.endswith(b"\n"):  # the end of the output, perhaps in mid-line
                return
            deadline.note_progress()
            report.read(line.decode(errors="replace"))
        on_progress(report)
        deadline.enforce(report)
        if most_bytes and (taken := _resident_bytes(process.pid)) > most_bytes:
            report.fail("out_of_memory", over_memory_limit(taken, most_bytes))


def _resident_bytes(pid: int) -> int:
    import psutil

    try:
        return int(psutil.Process(pid).memory_info().rss)
    except psutil.Error:
        return 0


def _pump(stream: IO[bytes], lines: "queue.SimpleQueue[bytes]") -> None:
    with contextlib.suppress(ValueError):  # the pipe is closed under us when the run is cut short
        for line in stream:
            lines.put(line)
    lines.put(b"")


def _volunteer_for_oom_killer(pid: int) -> None:
    """When memory runs out, have Linux end the runner and not mprof or a bystander."""
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def _end_of(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _MOST_LOG_BYTES))
    return without_colour(log.read().decode(errors="replace")).strip()

"""What a lab adds to each point: 1,000 on a device that takes no time, here and on a worker."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

import profiler_cli
from benchmarks import Row, models
from benchmarks.sweep_scale import install_instant

_POINTS = 1_000
#: The shortest point at the default method: 5 processes of 1.5 s.
_POINT_MS = 7_500
_IDLE_S = 15


def run(folder: Path) -> Iterator[Row]:
    """Yield the cost of dispatch, and that of a worker that only waits."""
    install_instant(folder)
    models.dense_stack(folder / "model.onnx", 2, 8)
    config = folder / "sweep.yaml"
    axes = f"threads: {list(range(1, 101))}\nseed: {list(range(_POINTS // 100))}"
    config.write_text(f"models: model.onnx\ndevices: instant\n{axes}\n")
    with contextlib.ExitStack() as stack:
        _, address = stack.enter_context(_server(folder, r"at (\S+)", "scheduler", "127.0.0.1:0"))
        words = "worker", address, "--device", "instant"
        worker, _ = stack.enter_context(_server(folder, "(Offering)", *words))
        times_ms = []
        for scheduler in (None, address):
            started = time.perf_counter()
            record = profiler_cli.sweep(config, folder / f"{bool(scheduler)}", scheduler=scheduler)
            times_ms.append(1000 * (time.perf_counter() - started) / _POINTS)
            assert [result.status for result in record.results] == ["ok"] * _POINTS
        idle = worker.cpu_percent(_IDLE_S)
    here, there = times_ms
    share = (there - here) / _POINT_MS
    times = f"{there:.3g} ms", f"{here:.3g} ms with no lab", f"+{there - here:.3g} ms"
    yield Row(f"a point of {_POINTS:,}", *times, "1% of a real point: 75 ms", share <= 0.01)
    yield Row("an idle worker", f"{idle:.1f}% of a core", "-", "-", "2%", idle <= 2)


@contextlib.contextmanager
def _server(folder: Path, pattern: str, *words: str) -> Iterator[tuple[psutil.Process, str]]:
    """Yield a process once its log has a pattern, and what that matched."""
    log = folder / f"{words[0]}.log"
    paths = os.pathsep.join(map(str, (folder, Path(__file__).parents[1])))
    variables = os.environ | {"PYTHONPATH": paths, "MPROF_CACHE": str(folder / "cache")}
    command = [sys.executable, "-m", "profiler_cli", *words]
    with log.open("w") as file, subprocess.Popen(command, stderr=file, env=variables) as process:
        try:
            while not (match := re.search(pattern, log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.1)
            yield psutil.Process(process.pid), match[1]
        finally:
            process.terminate()

"""A conversion that the cache holds, against `inspect` of its result."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import Row, models

_ROUNDS = 9


def run(folder: Path) -> Iterator[Row]:
    """Yield a row for a small model, and one for a large one."""

    def seconds(*arguments: str | Path) -> float:
        command = [sys.executable, "-m", "profiler_cli", *map(str, arguments)]
        variables, started = os.environ | {"MPROF_CACHE": str(folder)}, time.perf_counter()
        subprocess.run(command, env=variables, check=True, capture_output=True)
        return time.perf_counter() - started

    for case, width in (("1 MiB", 128), ("256 MiB", 2048)):
        source, result = models.dense_stack(folder / "source.onnx", 16, width), folder / "out.onnx"
        command = ("convert", source, "--quantize", "dynamic", "-o", result)
        seconds(*command)
        rounds = [(seconds(*command), seconds("inspect", result)) for _ in range(_ROUNDS)]
        hit, plain = map(median, zip(*rounds, strict=True))
        times = f"{hit:.2f} s", f"{plain:.2f} s"
        yield Row(case, *times, f"{hit / plain:.1f}x", "2x at most", hit <= 2 * plain)

"""`mprof --help`, against a Python that only imports click."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import Row

_ROUNDS = 21
_MOST_S = 0.2


def run(folder: Path) -> Iterator[Row]:
    """Yield the one row."""

    def seconds(*arguments: str) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
        return time.perf_counter() - started

    rounds = [
        (seconds("-m", "profiler_cli", "--help"), seconds("-c", "import click"))
        for _ in range(_ROUNDS)
    ]
    ours, bare = map(median, zip(*rounds, strict=True))
    times = f"{ours:.3f} s", f"{bare:.3f} s"
    yield Row("--help", *times, f"{ours / bare:.1f}x", f"under {_MOST_S} s", ours < _MOST_S)

"""Each limit from both sides, and how time and memory grow on the way to it.

Every figure is of a whole command. Time is CPU time, which other work disturbs the least. Growth
leaves out what the same command takes for a job of next to nothing.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import Row, large_models
from benchmarks.large_models import Wiring, braid, chain, fan
from bootstrap import PROGRAMS

#: Writes a job of some size into a folder, and returns the command's words.
_Job = Callable[[Path, int], list[str]]

_MOST_GROWTH = 15
_MOST_REFUSAL_S = 10
_TINY = 10
# A child's peak memory starts from its parent's, so a small process of its own asks for it.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
unit = 1 if sys.platform == "darwin" else 1024
print(status, used.ru_utime + used.ru_stime, used.ru_maxrss * unit / 2**20)
"""


class _Cost(NamedTuple):
    status: int
    seconds: float
    mib: float
    errors: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.mib:,.0f} MiB"


def run(folder: Path) -> Iterator[Row]:
    """Yield every row. Those of a million nodes take minutes, and 3 GiB of memory."""
    yield from _growth(folder)
    yield from _limits(folder)


def _growth(folder: Path) -> Iterator[Row]:
    """Yield a row for each job, at ten times a usual size. The peer is that usual size."""
    quick = "--time-limit 0"
    jobs: dict[str, tuple[_Job, int]] = {
        "inspect, ONNX, nodes": (partial(_model, "inspect", chain, "onnx"), 10_000),
        "inspect, TFLite, nodes": (partial(_model, "inspect", chain, "tflite"), 10_000),
        "memory, nodes of a fan": (partial(_model, f"memory {quick}", fan, "onnx"), 10_000),
        "the same, reordered and in place": (
            partial(_model, f"memory {quick} --reorder --in-place", fan, "onnx"),
            10_000,
        ),
        "memory --parallel, nodes of two chains": (
            partial(_model, f"memory {quick} --parallel", braid, "onnx"),
            5_000,
        ),
        "report, layers": (_record, 10_000),
        "config, values": (_values, 10_000),
        "sweep plan, points": (_points, 10_000),
        "the same, with an exclusion for every 100": (partial(_points, excludes=True), 10_000),
    }
    for case, (job, usual) in jobs.items():
        tiny, small, large = (_cost(job(folder, size)) for size in (_TINY, usual, 10 * usual))
        time = (large.seconds - tiny.seconds) / (small.seconds - tiny.seconds)
        memory = (large.mib - tiny.mib) / (small.mib - tiny.mib)
        met = max(time, memory) <= _MOST_GROWTH and not (small.status or large.status)
        result = f"{time:.1f}x the time, {memory:.1f}x the memory"
        sizes = f"{case}: {10 * usual:,}", str(large), f"{small} for {usual:,}"
        yield Row(*sizes, result, f"linear: {_MOST_GROWTH}x", met)


def _limits(folder: Path) -> Iterator[Row]:
    """Yield a row for each limit. The peer is the job that is one larger."""
    limits: dict[str, tuple[_Job, int]] = {
        "config, bytes": (_comment, 2**20),
        "config, values": (_values, 100_000),
        "sweep plan, points": (_points, 100_000),
        "inspect, ONNX, nodes": (partial(_model, "inspect", chain, "onnx"), 1_000_000),
        "inspect, TFLite, nodes": (partial(_model, "inspect", chain, "tflite"), 1_000_000),
    }
    for case, (job, most) in limits.items():
        at, over = (_cost(job(folder, size)) for size in (most, most + 1))
        is_named = over.status == 2 and ("1 MiB" if most == 2**20 else f"{most:,}") in over.errors
        result = "one more is refused" if is_named else "one more is NOT refused by name"
        met = not at.status and is_named and over.seconds < _MOST_REFUSAL_S
        target = f"refused in {_MOST_REFUSAL_S} s"
        yield Row(f"{case}: {most:,}, the limit", str(at), str(over), result, target, met)


def _cost(words: list[str]) -> _Cost:
    command = [sys.executable, "-c", _LAUNCHER, str(PROGRAMS / "mprof"), *words]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    status, seconds, mib = done.stdout.split()
    return _Cost(int(status), float(seconds), float(mib), done.stderr)


def _model(
    command: str, wiring: Callable[[int], Wiring], form: str, folder: Path, nodes: int
) -> list[str]:
    return [*command.split(), str(large_models.write(folder / f"model.{form}", wiring(nodes)))]


def _record(folder: Path, layers: int) -> list[str]:
    path = str(folder / "record.json")
    _cost([*_model("inspect", chain, "onnx", folder, layers), "-o", path])
    return ["report", path]


def _sweep(folder: Path, text: str, least_bytes: int = 0) -> list[str]:
    large_models.write(folder / "small.onnx", chain(_TINY))
    path = folder / "sweep.yaml"
    path.write_bytes(f"models: small.onnx\n{text}\n".encode().ljust(least_bytes, b"#"))
    return ["sweep", str(path), "--dry-run"]


def _comment(folder: Path, size: int) -> list[str]:
    return _sweep(folder, "", size)


def _values(folder: Path, count: int) -> list[str]:
    """The model and the list itself are two of them. Repeats make one point."""
    return _sweep(folder, f"seed: {[1] * (count - 2)}")


def _points(folder: Path, count: int, excludes: bool = False) -> list[str]:
    threads = next(n for n in range(100, 0, -1) if count % n == 0)
    seeds = range(count // threads)
    entries = "".join(f"\n- {{threads: 1, seed: {seed}}}" for seed in seeds if excludes)
    axes = f"threads: {list(range(1, threads + 1))}\nseed: {list(seeds)}"
    return _sweep(folder, f"{axes}\nexclude:{entries}")

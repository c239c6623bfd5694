"""`mprof inspect` against onnx-tool, as whole commands that take turns."""

import compileall
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from benchmarks import Row, models
from bootstrap import PROGRAMS, ROOT

_PEER = """
import sys, numpy, onnx_tool
inputs = {name: numpy.ones((1, 128), "int64") for name in sys.argv[2:]}
onnx_tool.model_profile(sys.argv[1], inputs or None)
"""
# A child's peak memory starts from its parent's, so a small process of its own asks for it.
_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
unit = 1 if sys.platform == "darwin" else 1024
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
"""


def run(folder: Path) -> Iterator[Row]:
    """Yield a row for each target."""
    compileall.compile_dir(ROOT / "profiler_cli", quiet=1)  # as pip has done for the peer

    large = models.dense_stack(folder / "large.onnx", layers=64, width=2048)
    yield _race("1 GiB model", _ours(large), _peer(large), speed_up=10)
    ours, peer = (peak_mb(command) for command in (_ours(large), _peer(large)))
    yield Row(
        "1 GiB model, peak memory",
        f"{ours:.0f} MB",
        f"{peer:,.0f} MB",
        "",
        "under 150 MB",
        ours < 150,
    )
    large.unlink()

    short, long = (models.dense_stack(folder / f"{n}.onnx", n // 2, 8) for n in (20_000, 200_000))
    yield _race("Chain of 20,000 nodes", _ours(short), _peer(short), speed_up=5, rounds=3)
    base, tenfold = times([_ours(short), _ours(long)], rounds=3)
    growth = f"{tenfold / base:.1f}x the time of 20,000"
    yield Row(
        "Chain of 200,000 nodes",
        f"{tenfold:.2f} s",
        "",
        growth,
        "linear: 12x at most",
        tenfold <= 12 * base,
    )

    resnet, minilm = models.light("resnet50"), models.minilm()
    yield _race("ResNet-50", _ours(resnet), _peer(resnet), speed_up=1 / 1.5)
    inputs = ("input_ids", "attention_mask", "token_type_ids")
    flags = ("--dim", "sequence_length=128")
    yield _race("MiniLM", _ours(minilm, *flags), _peer(minilm, *inputs), speed_up=1 / 3)


def _ours(model: Path, *flags: str) -> list[str]:
    return [str(PROGRAMS / "mprof"), "inspect", str(model), *flags]


def _peer(model: Path, *inputs: str) -> list[str]:
    return [sys.executable, "-c", _PEER, str(model), *inputs]


def _race(case: str, ours: list[str], peer: list[str], speed_up: float, rounds: int = 7) -> Row:
    our_s, peer_s = times([ours, peer], rounds)
    target = f"{speed_up:g}x faster" if speed_up > 1 else f"{1 / speed_up:g}x slower at most"
    ratio = peer_s / our_s
    result = f"{ratio:.1f}x faster" if ratio >= 1 else f"{1 / ratio:.1f}x slower"
    return Row(case, f"{our_s:.2f} s", f"{peer_s:.2f} s", result, target, ratio >= speed_up)


def times(commands: Sequence[list[str]], rounds: int) -> list[float]:
    """Return the median seconds of each command. They take turns."""
    seconds: list[list[float]] = [[] for _ in commands]
    for _ in range(rounds):
        for command, samples in zip(commands, seconds, strict=True):
            start = time.perf_counter()
            subprocess.run(
                command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
            samples.append(time.perf_counter() - start)
    return [median(samples) for samples in seconds]


def peak_mb(command: list[str]) -> float:
    """Return a command's peak memory."""
    return int(subprocess.check_output([sys.executable, "-c", _PEAK, *command])) / 1e6

"""The 5% gate as a script calls it, on a machine that changes speed as a shared CI runner does."""

import contextlib
import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest import mock

import profiler_cli
from benchmarks import Row, models, simulation
from bootstrap import ROOT
from profiler_cli.core.record import Comparison, LatencyRatio
from stand_in_phone.phone import Phone

_SIMULATED, _TRIALS, _FEWER_TRIALS = 2000, 20, 5
#: Runs a command beside bursts of load on every core. It takes --seed N before the command.
_NOISE = Path(os.environ.get("MPROF_BENCH_NOISE", ROOT.parent / "shared/noisy-neighbour"))
#: The image size and the channels with which 20 convolutions take so long on one thread.
_SIZES = {"0.4 ms": (10, 32), "20 ms": (36, 64)}
_SUFFIXES = (".onnx", ".tflite")
_MAX_MEDIAN_S = 20


class _Trial(NamedTuple):
    comparison: Comparison
    seconds: float


def run(folder: Path) -> Iterator[Row]:
    """Yield every row. It takes a little over an hour."""
    if not _NOISE.exists():
        sys.exit("The gate's benchmark needs a source of noise. Name one in MPROF_BENCH_NOISE.")
    for part in (simulated, one_thread, two_threads, on_a_phone, resolution, agreement, blame):
        yield from part(folder)


def simulated(folder: Path) -> Iterator[Row]:
    """Whole processes in turn, which is the method where models cannot take turns."""
    for drift in simulation.DRIFTS:
        for ratio in (1, 1.1):
            verdicts = list(simulation.verdicts(ratio, drift, _SIMULATED))
            yield _row(f"simulated whole processes, {drift} drift", ratio > 1, verdicts)


def one_thread(folder: Path) -> Iterator[Row]:
    """Both sizes in both formats, with a target for the time to a verdict."""
    for size in _SIZES:
        for suffix in _SUFFIXES:
            yield from _gates(
                folder, size, suffix, "1 thread", ["--threads=1"], _TRIALS, _MAX_MEDIAN_S
            )


def two_threads(folder: Path) -> Iterator[Row]:
    """One size in each format."""
    for size, suffix in zip(_SIZES, _SUFFIXES, strict=True):
        yield from _gates(folder, size, suffix, "2 threads", ["--threads=2"], _FEWER_TRIALS)


def on_a_phone(folder: Path) -> Iterator[Row]:
    """The agent gives the turns. The stand-in runs it on this machine, under the same noise."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, HOME=str(folder), MPROF_ADB="direct"))
        device = f"--device=adb:{stack.enter_context(Phone()).address}"
        flags = [device, "--threads=1", "--accept=unmeasured"]
        for size, suffix in zip(_SIZES, reversed(_SUFFIXES), strict=True):
            yield from _gates(folder, size, suffix, "stand-in phone", flags, _FEWER_TRIALS)


def resolution(folder: Path) -> Iterator[Row]:
    """The smallest slowdown that a minute resolves: half the interval's width for equal models."""
    for threads in (1, 2):
        for size, suffix in zip(_SIZES, _SUFFIXES, strict=True):
            model = _stack(folder, size, suffix, 20)
            flags = [f"--threads={threads}", "--target-ci=0.001%"]
            latency = _trial(folder, model, model, flags, seed=0).comparison.latency
            assert latency is not None
            low, high = latency.interval or (0, 0)
            result = f"±{(high - low) / 2:.2%}, around {latency.ratio - 1:+.2%}"
            yield Row(f"{size} {suffix}, {threads} thread(s), one minute", "", "", result, "", True)


def agreement(folder: Path) -> Iterator[Row]:
    """With no noise, turns must give the ratio that whole processes give."""
    pairs = {
        f"{size} {suffix}": [_stack(folder, size, suffix, layers) for layers in (20, 22)]
        for size, suffix in zip(_SIZES, _SUFFIXES, strict=True)
    }
    # Each of these fits a last-level cache of 32 MiB, and two together do not.
    dense = [models.dense_stack(folder / f"dense{n}.onnx", n, 512) for n in (20, 22)]
    wide = [models.conv_stack(folder / f"wide{n}.tflite", [3] * n, 7, 160) for n in (20, 22)]
    pairs |= {"20 and 22 MiB, dense": dense, "18 and 19 MiB, convolutions": wide}
    pairs["0.7 and 22 MiB"] = [_stack(folder, "0.4 ms", ".onnx", 20), dense[1]]
    for case, (a, b) in pairs.items():
        ours, whole = (_ratio(a, b, interleave) for interleave in (True, False))
        error = ours.ratio / whole.ratio - 1
        ratios = _with_interval(ours), _with_interval(whole)
        yield Row(f"quiet, {case}", *ratios, f"{error:+.1%}", "2%", abs(error) <= 0.02)


def blame(folder: Path) -> Iterator[Row]:
    """One convolution of twenty grows from 3x3 to 5x5, under noise."""
    for size in _SIZES:
        for suffix in _SUFFIXES:
            old, firsts = _stack(folder, size, suffix, 20), []
            for seed, grown in enumerate((0, 7, 19)):
                windows = [5 if n == grown else 3 for n in range(20)]
                new = models.conv_stack(folder / f"grown{suffix}", windows, *_SIZES[size])
                trial = _trial(folder, old, new, ["--threads=1", "--per-op", "--processes=2"], seed)
                firsts += [x.name == f"conv{grown}" for x in (trial.comparison.layers or ())[:1]]
            result = f"first in {sum(firsts)} of 3"
            yield Row(
                f"{size} {suffix}, one larger kernel", "", "", result, "first", sum(firsts) == 3
            )


def _stack(folder: Path, size: str, suffix: str, layers: int) -> Path:
    path = folder / f"{size.split()[0]}-{layers}{suffix}"
    return models.conv_stack(path, [3] * layers, *_SIZES[size])


def _ratio(a: Path, b: Path, interleave: bool) -> LatencyRatio:
    """A check to 2% needs ratios that are more precise than the default six pairs give."""
    record = profiler_cli.compare(
        a, b, threads=1, interleave=interleave, target_ci=0.01, time_limit_s=600
    )
    (comparison,) = record.comparisons or ()
    assert comparison.latency
    return comparison.latency


def _with_interval(latency: LatencyRatio) -> str:
    assert latency.interval
    low, high = latency.interval
    return f"{latency.ratio:.3f} ± {(high - low) / 2:.3f}"


def _gates(
    folder: Path,
    size: str,
    suffix: str,
    setting: str,
    flags: Sequence[str],
    count: int,
    max_median_s: float | None = None,
) -> Iterator[Row]:
    """Yield a row for identical models, and one for 22 equal layers in place of 20."""
    old = _stack(folder, size, suffix, 20)
    for layers in (20, 22):
        new, gate = _stack(folder, size, suffix, layers), [*flags, "--max-slowdown=5%"]
        trials = [_trial(folder, old, new, gate, 100 * layers + seed) for seed in range(count)]
        verdicts = [t.comparison.gate.verdict if t.comparison.gate else "error" for t in trials]
        row = _row(f"{size} {suffix}, {setting}", layers > 20, verdicts)
        seconds = [trial.seconds for trial in trials]
        ms = median(t.comparison.latency.a_ms for t in trials if t.comparison.latency)
        took = f"median {median(seconds):.1f} s, longest {max(seconds):.0f} s"
        ours = f"{row.ours} of {ms:.3g} ms, {took}"
        if max_median_s:
            is_quick = median(seconds) < max_median_s
            row = row._replace(target=f"{row.target}, {max_median_s} s", met=row.met and is_quick)
        yield row._replace(ours=ours)


def _trial(folder: Path, a: Path, b: Path, flags: Sequence[str], seed: int) -> _Trial:
    record = folder / "trial.json"
    record.unlink(missing_ok=True)
    if any(flag.startswith(("--max-slowdown", "--target-ci")) for flag in flags):
        flags = [*flags, "--time-limit=60s"]
    noise = sys.executable, _NOISE, "--seed", seed
    command = sys.executable, "-m", "profiler_cli", "compare", a, b, *flags, "-o", record
    started = time.monotonic()
    subprocess.run(list(map(str, (*noise, *command))), capture_output=True)
    (comparison,) = profiler_cli.load_record(record).comparisons or ()
    return _Trial(comparison, time.monotonic() - started)


def _row(case: str, is_slower: bool, verdicts: Sequence[str]) -> Row:
    counts = Counter(verdicts)
    result = ", ".join(f"{count:,} {verdict}" for verdict, count in counts.most_common())
    met = counts["fail" if is_slower else "pass"] >= 0.95 * len(verdicts)
    if is_slower:
        return Row(f"{case}, 10% slower", f"{len(verdicts):,} trials", "", result, "95% fail", met)
    target, met = "95% pass, none fail", met and not counts["fail"]
    return Row(f"{case}, identical", f"{len(verdicts):,} trials", "", result, target, met)

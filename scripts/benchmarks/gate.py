"""The 5% gate in at most 30 pairs, on simulated processes and on real ones."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import profiler_cli
from benchmarks import Row, models, simulation

_SIMULATED, _REAL = 2000, 20
# About a quarter of a second a process, which keeps the whole suite to half an hour.
_RUNS, _WARMUP = 6 * 1000, 300


def run(folder: Path) -> Iterator[Row]:
    """Yield a row for identical models, and one for a 10% slowdown, under each kind of machine."""
    for drift in simulation.DRIFTS:
        for ratio in (1, 1.1):
            yield _row(
                f"simulated, {drift} drift", ratio, simulation.verdicts(ratio, drift, _SIMULATED)
            )
    # Eleven equal layers for every ten. All the weights stay in the cache.
    old, slower = (models.dense_stack(folder / f"{n}.onnx", n, 64, rows=64) for n in (50, 55))
    for ratio, new in ((1, old), (1.1, slower)):
        yield _row("real runs", ratio, (_verdict(old, new) for _ in range(_REAL)))


def _verdict(old: Path, new: Path) -> str:
    record = profiler_cli.compare(
        old, new, max_slowdown=0.05, processes=30, threads=1, runs=_RUNS, warmup=_WARMUP
    )
    (comparison,) = record.comparisons or ()
    return comparison.gate.verdict if comparison.gate else "error"


def _row(machine: str, ratio: float, verdicts: Iterable[str]) -> Row:
    counts = Counter(verdicts)
    shares = {each: counts[each] / counts.total() for each in ("pass", "fail", "inconclusive")}
    result = ", ".join(f"{share:.1%} {verdict}" for verdict, share in shares.items())
    if ratio == 1:
        case, target = "identical", "95% pass, 1% fail"
        met = shares["pass"] >= 0.95 and shares["fail"] <= 0.01
    else:
        case, target, met = "10% slower", "95% fail", shares["fail"] >= 0.95
    return Row(f"{machine}, {case}", f"{counts.total():,} trials", "", result, target, met)

"""Memory plans against greedy placement by size, and `fit` against TFLite Micro's own planner."""

import csv
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

import profiler_cli
from benchmarks import Row, models
from bootstrap import ROOT
from profiler_cli.analysis.memory.lifetimes import Buffer
from profiler_cli.analysis.memory.packing import PackingProblem, promotions
from profiler_cli.core.record import Memory, PlacedBuffer

_SHARED = ROOT.parent / "shared"
_CAPACITY = 1_048_576


def run_plans(folder: Path) -> Iterator[Row]:
    """Yield a row for the public models, one for a long graph, and one for each hard problem."""
    with (_SHARED / "reference.tsv").open() as file:
        names = [row["model"] for row in csv.DictReader(file, delimiter="\t")]
    light = Path(onnx.__file__).parent / "backend/test/data/light"
    paths = [light / name.removeprefix("onnx:") for name in names if name.startswith("onnx:")]
    plans = [
        _plan(path) for path in (*paths, *(_SHARED / "models" / n for n in names if ":" not in n))
    ]
    ours = max(plan.arena_bytes / plan.lower_bound_bytes for plan in plans)
    peer = max(_greedy(plan.buffers) / plan.lower_bound_bytes for plan in plans)
    seconds = max(plan.planning_s or 0 for plan in plans)
    case, target = f"worst of {len(plans)} models, over the bound", "1% at most, in 2 s"
    met = ours <= 1.01 and seconds < 2
    yield Row(case, f"{ours - 1:.1%}", f"{peer - 1:.1%}", f"{seconds:.3f} s", target, met)

    started = time.perf_counter()
    plan = _plan(models.dense_stack(folder / "chain.onnx", 10_000, 4))
    seconds = time.perf_counter() - started
    sizes = f"{plan.arena_bytes:,}", f"{_greedy(plan.buffers):,}"
    yield Row("20,000 nodes", *sizes, f"{seconds:.1f} s in all", "seconds", seconds < 10)

    within = 0
    for path in sorted(_SHARED.glob("packing/*.csv")):
        plan = _plan(path, 30)
        within += plan.arena_bytes <= _CAPACITY
        sizes = f"{plan.arena_bytes:,}", f"{_greedy(plan.buffers):,}"
        result = f"{plan.planning_s:.1f} s" + ", optimal" * plan.optimal
        yield Row(path.name[0], *sizes, result, "1.10x", plan.arena_bytes <= 1.1 * _CAPACITY)
    yield Row(f"within {_CAPACITY:,}", str(within), "", "", "5 at least", within >= 5)


def run_fits(folder: Path) -> Iterator[Row]:
    """Yield a row for each target. The sizes are TFLite Micro's head, and then its total."""
    cases = [("vww_int8", None), *(("mobilenet_v2_int8", kib) for kib in (320, 256, 224, 200))]
    for name, kib in cases:
        started, source = time.perf_counter(), _SHARED / "models" / f"{name}.tflite"
        record = profiler_cli.fit(
            source, folder / "out.tflite", activation_bytes=kib and kib * 1024
        )
        seconds, fit = time.perf_counter() - started, record.results[0].fit
        assert fit
        assert fit.before.tflm
        assert fit.after.tflm
        sizes = (
            f"{m.head_bytes:,} of {m.arena_bytes:,}" for m in (fit.after.tflm, fit.before.tflm)
        )
        extra = (fit.after.macs or 0) / (fit.before.macs or 1) - 1
        result = f"{extra:+.1%} MACs, {fit.after.operators:,} operators, {seconds:.0f} s"
        most_bytes = kib * 1024 if kib else 55_296
        met = (fit.after.tflm.head_bytes or 0) <= most_bytes and extra <= 0.2
        met &= fit.written and all(check.error == 0 for check in fit.checks)
        is_timed = kib == 320
        target = f"{most_bytes:,}, +20%" + ", 60 s" * is_timed
        yield Row(
            name, next(sizes), next(sizes), result, target, met and (seconds <= 60 or not is_timed)
        )
    for name, kib in (("vww_int8", 80), ("mobilenet_v2_int8", 600)):
        started, source = time.perf_counter(), _SHARED / "models" / f"{name}.tflite"
        fit = profiler_cli.fit(source, folder / "out.tflite", ram_bytes=kib * 1024).results[0].fit
        assert fit
        after, before = (
            f"{m.head_bytes:,} of {m.arena_bytes:,}" if m else ""
            for m in (fit.after.tflm, fit.before.tflm)
        )
        extra = (fit.after.macs or 0) / (fit.before.macs or 1) - 1
        seconds = time.perf_counter() - started
        result = f"{extra:+.1%} MACs, {fit.after.operators:,} operators, {seconds:.0f} s"
        yield Row(name, after, before, result, f"{kib} KiB in all", fit.written)


def _plan(path: Path, time_limit_s: float | None = None) -> Memory:
    memory = profiler_cli.plan_memory(path, time_limit_s=time_limit_s).results[0].memory
    assert memory
    return memory


def _greedy(placed: Sequence[PlacedBuffer]) -> int:
    problem = PackingProblem.of([Buffer(b.name, b.bytes, b.first, b.last) for b in placed])
    return next(promotions(problem, (-b.nbytes for b in problem.buffers))).arena_bytes

"""Compare two results' times and outputs. Each side is stored, or is timed here in turns."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from profiler_cli.commands.pipeline.job import (
    Job,
    has_failed,
    with_caveats,
    with_quality,
    with_timed_counts,
)
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.metrics import COMPARED, read_field
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import (
    Comparison,
    Gate,
    LatencyRatio,
    Method,
    OutputDifference,
    Result,
)
from profiler_cli.devices.driver import RequestedBackend
from profiler_cli.devices.protocol import ModelWithInputs, RunReport
from profiler_cli.measure.accuracy import io_matching
from profiler_cli.measure.accuracy.io_matching import Port
from profiler_cli.measure.accuracy.outputs import difference, read_inputs, run_once
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.timing.executor import Deployment, DeviceLease, Process, this_machine
from profiler_cli.measure.timing.run import conclude, latency_scenarios
from profiler_cli.measure.timing.statistics import (
    FIRST_LOOK,
    InterimAnalyses,
    Ratio,
    compare_times,
    plan_looks,
)
from profiler_cli.measure.timing.warnings import non_finite_outputs
from profiler_cli.report.labels import label
from profiler_cli.report.quality import why_incomparable

_TIME_LIMIT_S = 300
_MAX_PAIRS = 100
# A record's own spread stays, so more processes on the other side soon stop helping.
_MAX_AGAINST_A_RECORD = 20
_MAX_NAN_GROWTH = 0.1
_DRIFT = (
    "The two sides were not timed in turn, so the machine's drift between them is not cancelled."
)
_Statistic = Literal["median", "mean"]


@dataclass(frozen=True, slots=True)
class GateOptions:
    """When a comparison stops adding processes, and what its gate allows."""

    max_slowdown: float | None
    time_limit_s: float | None
    #: The number of processes for each model. With a gate, this is the maximum.
    processes: int | None
    allow_mismatch: bool
    #: How many comparisons share the time limit and the gate's chance of a false alarm.
    count: int = 1


@dataclass(frozen=True, slots=True)
class Pair:
    """Two results and their comparison. The comparison's positions are 0 and 1."""

    a: Result
    b: Result
    comparison: Comparison


class _FailedError(Exception):
    """One side has failed, so the timing stops. That side's result has the cause."""


class LiveSide:
    """A model that is timed for a comparison, one process a call."""

    def __init__(self, job: Job, workload: ModelWithInputs, method: Method) -> None:
        self.job, self._method = job, method
        self.deployment = Deployment(workload, job.backend)
        self.planned = latency_scenarios(method, job.threads)
        self.processes: list[Process] = []
        self.error: str | None = None
        self.scored: Result | None = None

    def run(self, lease: DeviceLease, on_progress: Callable[[RunReport], None]) -> Result:
        """Run one more process, and return a result of it alone."""
        if self.scored and has_failed(self.scored):
            raise _FailedError
        scenario = self.planned[len(self.processes) % len(self.planned)]
        try:
            self.processes.append(lease.run(self.deployment, scenario, on_progress))
        except DeviceError as error:
            self.error = str(error)
            raise _FailedError from error
        result = self._concluded(self.processes[-1:])
        if result.latency is None:
            raise _FailedError
        return result

    def result(self) -> Result:
        """Return the result of all this side's processes."""
        if self.scored and has_failed(self.scored):
            return self.scored
        if self.error or not self.processes:
            error = self.error or "This model was not timed, because the other model failed."
            return replace(self.job.unmeasured(self._method), status="failed", error=error)
        timed, _ = with_timed_counts(
            self._concluded(self.processes), self.job, self.deployment.workload, self._method
        )
        timed = with_caveats(timed, self.job.executor, set())
        return with_quality(timed, self.scored)

    def _concluded(self, processes: list[Process]) -> Result:
        turns = (self.planned[n % len(self.planned)].runs or 0 for n in range(len(processes)))
        method = replace(self._method, processes=len(processes), runs=sum(turns) or None)
        info = self.job.executor.device.info
        return conclude(self.job.unmeasured(method), method, processes, info)


def first_processes(gate: GateOptions, runs: int | None) -> int:
    """Return the processes among which `--runs` is shared. An even number completes ABBA."""
    first = gate.processes or FIRST_LOOK
    first = first if gate.max_slowdown is None else min(first, FIRST_LOOK)
    return min(first, runs or first)


def compare_sides(
    sides: tuple[Result | LiveSide, Result | LiveSide],
    gate: GateOptions,
    on_progress: OnProgress,
    check: Callable[[Result], object] = lambda result: None,
) -> Pair:
    """Time the live sides in turn. `check` sees each process's result, and may raise."""
    live = [side for side in sides if isinstance(side, LiveSide)]
    stored = [side for side in sides if isinstance(side, Result)]
    statistic = _statistic(sides)
    has_spread = all(len(_times(side, statistic)) > 1 for side in stored)
    looks = _looks(live, gate, has_spread)
    deadline = time.monotonic() + (gate.time_limit_s or _TIME_LIMIT_S) / gate.count

    def time_is_up() -> bool:
        return gate.max_slowdown is not None and time.monotonic() >= deadline

    def times(side: Result | LiveSide) -> list[float] | Callable[[], float]:
        if isinstance(side, Result):
            return _times(side, statistic)

        def run() -> float:
            done = len(side.processes)
            goal = next(count for count in looks.counts if count > done)
            names = " and ".join(label(each.job.unmeasured(Method(1))) for each in live)
            doing = f"Timing {names}, {goal} processes{' each' if len(live) > 1 else ''}"
            result = side.run(lease, lambda report: on_progress(doing, done / goal))
            check(result)
            return _times(result, statistic)[0]

        return run

    ratio = None
    with contextlib.ExitStack() as stack, contextlib.suppress(_FailedError):
        if live:
            lease = stack.enter_context(live[0].job.executor.lease())
        if all(_times(side, statistic) for side in stored):
            ratio = compare_times(times(sides[0]), times(sides[1]), looks, time_is_up)
    a, b = (side.result() if isinstance(side, LiveSide) else side for side in sides)
    return Pair(a, b, _comparison(a, b, ratio, looks, not stored, statistic))


def _looks(live: list[LiveSide], gate: GateOptions, can_decide: bool) -> InterimAnalyses:
    if not live:
        max_processes = 1
    elif gate.max_slowdown is None or not can_decide:
        max_processes = len(live[0].planned)
    else:
        max_processes = gate.processes or (_MAX_PAIRS if len(live) == 2 else _MAX_AGAINST_A_RECORD)
    return plan_looks(max_processes, gate.max_slowdown, gate.count)


def _statistic(sides: tuple[Result | LiveSide, ...]) -> _Statistic:
    """Prefer each process's median, which a stall does not move. Vendors' tools may lack it."""
    for side in sides:
        if isinstance(side, LiveSide) and side.job.backend.runner not in (None, "agent"):
            return "mean"
        if isinstance(side, Result) and side.latency and not _times(side, "median"):
            return "mean"
    return "median"


def _times(result: Result, statistic: _Statistic) -> list[float]:
    processes = result.latency.processes if result.latency else ()
    times = [getattr(process, f"{statistic}_ms") for process in processes]
    return [max(each, 1e-9) for each in times] if None not in times else []


def _comparison(
    a: Result,
    b: Result,
    ratio: Ratio | None,
    looks: InterimAnalyses,
    paired: bool,
    statistic: _Statistic,
) -> Comparison:
    ratios = {metric.field: _ratio(a, b, metric.paths[-1]) for metric in COMPARED}
    if a.estimate:
        ratios["expected_ms"] = _ratio(a, b, "estimate.expected_ms")
    if a.training:
        ratios["step_ms"] = _ratio(a, b, "training.step_ms")
    notes = tuple(filter(None, [why_incomparable(a, b)]))
    for name, first in (a.quality or {}).items():
        second = None if notes else (b.quality or {}).get(name)
        ratios[f"quality.{name}"] = second / first if first and second is not None else None
    if ratio is None:
        return Comparison(0, 1, ratios, warnings=notes)
    limit = looks.max_slowdown
    return Comparison(
        a=0,
        b=1,
        ratios=ratios,
        latency=LatencyRatio(*ratio, looks.confidence, "paired" if paired else "welch", statistic),
        gate=None if limit is None else _gate(a, b, ratio, limit),
        warnings=notes if paired else (_DRIFT, *notes),
    )


def _gate(a: Result, b: Result, ratio: Ratio, limit: float) -> Gate:
    """Return the verdict. A model that computes NaN where A does not fails, however fast."""
    if b.latency and _has_more_nan(a, b):
        return Gate(limit, "fail", f"B is broken where A is not. {non_finite_outputs(b.latency)}")
    return Gate(limit, ratio.verdict(limit))


def _has_more_nan(a: Result, b: Result) -> bool:
    """Allow for as much as A has, as in masked logits. Outputs pair by name, or else in order."""
    before, after = (r.latency.non_finite_outputs if r.latency else {} for r in (a, b))
    ours, theirs = ([tensor.name for tensor in r.model.outputs] for r in (b, a))
    in_order = dict(zip(ours, theirs, strict=False))
    for name, fraction in after.items():
        earlier = before.get(name if name in theirs else in_order.get(name, name), 0)
        if fraction > earlier + min(earlier, _MAX_NAN_GROWTH):
            return True
    return False


def _ratio(a: Result, b: Result, path: str) -> float | None:
    is_partial = any(r.static and r.static.totals == "partial" for r in (a, b))
    if is_partial and path.startswith("static."):
        return None
    first, second = read_field(a, path), read_field(b, path)
    return second / first if first and second is not None else None


def compare_outputs(a: LiveSide, b: LiveSide) -> tuple[tuple[OutputDifference, ...], list[str]]:
    """Return the differences between A's and B's outputs, or a warning if none are known."""
    models = [side.job.loaded.model for side in (a, b)]
    order = _order(*map(io_matching.input_ports, models))
    if order is None:
        return (), ["A and B take different inputs, so their outputs are not compared."]
    try:
        inputs = _shared_inputs(a, b, order)
        expected, found = _outputs(a, inputs[0]), _outputs(b, inputs[1])
    except (DeviceError, ValueError) as error:
        return (), [f"The outputs are not compared. {error}"]
    first, second = (
        [
            port._replace(shape=x.shape)
            for port, x in zip(io_matching.output_ports(model), arrays, strict=True)
        ]
        for model, arrays in zip(models, (expected, found), strict=True)
    )
    order = _order(first, second)
    if order is None:
        return (), ["The outputs have different shapes, so they are not compared."]
    differences = []
    for port, x, i in zip(first, expected, order, strict=True):
        real = _as_for(port, second[i], found[i])
        differences.append(difference(port.names[-1], port.scaled_like(second[i]).real(x), real))
    if any(model.has_random_ranges for model in models) and not a.job.loaded.variant.arrays:
        differences = [replace(each, top1_agreement=None) for each in differences]
    return tuple(differences), []


def _order(first: Sequence[Port], second: Sequence[Port]) -> list[int] | None:
    return io_matching.counterparts(first, second) if len(first) == len(second) else None


def _as_for(target: Port, source: Port, array: Array) -> Array:
    """Return the real values of one port's array, in the other's layout."""
    layout = next(io_matching.layouts(source.shape, target.shape))
    return source.scaled_like(target).real(io_matching.moved(array, layout))


def _shared_inputs(a: LiveSide, b: LiveSide, order: Sequence[int]) -> list[list[Array]]:
    """Give both the same real values, taken from the side whose type holds fewer of them."""
    sides = [io_matching.input_ports(side.job.loaded.model) for side in (a, b)]
    inputs = [read_inputs(side.deployment.workload) for side in (a, b)]
    for places in enumerate(order):
        pair = [side[i] for side, i in zip(sides, places, strict=True)]
        arrays = [given[i] for given, i in zip(inputs, places, strict=True)]
        source = int(arrays[1].itemsize < arrays[0].itemsize)
        target = 1 - source
        is_real = [x.dtype.kind == "f" or bool(p.scale) for p, x in zip(pair, arrays, strict=True)]
        if any(is_real) and not all(is_real) and pair[0].dtype != pair[1].dtype:
            raise ValueError(f"One takes {pair[0].dtype} and the other {pair[1].dtype}.")
        real = _as_for(pair[target], pair[source], arrays[source])
        inputs[target][places[target]] = pair[target].scaled_like(pair[source]).stored(real)
    return inputs


def _outputs(side: LiveSide, inputs: Sequence[Array]) -> list[Array]:
    executor, backend = side.job.executor, side.job.backend
    if backend.runner not in (None, "agent"):  # a vendor's tool returns no outputs
        executor = this_machine(executor.connection.notify)
        backend = executor.device.place(side.deployment.workload.runtime, RequestedBackend())
    return run_once(executor, side.deployment.workload, backend, inputs)

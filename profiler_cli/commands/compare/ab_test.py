"""Compare the times of two sides. Each is stored, or is timed here until the ratio is settled."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Literal

from profiler_cli.commands.compare import metrics
from profiler_cli.commands.compare.layer_changes import layer_changes
from profiler_cli.commands.compare.live_side import LiveSide
from profiler_cli.core import intervals
from profiler_cli.core.intervals import Ratio
from profiler_cli.core.progress import OnProgress, progress_of_part
from profiler_cli.core.record import Comparison, LatencyRatio, Result
from profiler_cli.core.units import MAX_PROCESSES
from profiler_cli.measure.timing.group import DEFAULT_TIME_LIMIT_S, TimeLimit, TimingGroup
from profiler_cli.measure.timing.sequential import (
    FIRST_LOOK,
    InterimAnalyses,
    plan_gate,
    sample_until_settled,
)
from profiler_cli.measure.timing.warnings import with_noise_warning
from profiler_cli.report.labels import label
from profiler_cli.report.operators import joined_rows
from profiler_cli.report.quality import why_incomparable

_DEFAULT_PAIRS, _MAX_PAIRS = 6, 100
# A record's own spread stays, so more processes on the other side soon stop helping.
_MAX_AGAINST_A_RECORD = 20
_DRIFT = (
    "The two sides were not timed in turn, so the machine's drift between them is not cancelled."
)
_Statistic = Literal["median", "mean"]
Side = Result | LiveSide


@dataclass(frozen=True, slots=True)
class GateOptions:
    """When a comparison stops adding processes, and what its gate allows."""

    max_slowdown: float | None
    time_limit_s: float | None
    #: The number of processes for each model. With a gate, this is the maximum.
    processes: int | None
    allow_mismatch: bool
    target_ci: float | None = None
    #: Whether to find the layers that changed, even if no gate fails.
    per_op: bool = False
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


def first_processes(gate: GateOptions, runs: int | None) -> int:
    """Return the processes among which `--runs` is shared. An even number completes ABBA."""
    first = gate.processes or _DEFAULT_PAIRS
    first = first if gate.max_slowdown is None else min(first, FIRST_LOOK)
    return min(first, runs or first)


def compare_sides(
    sides: tuple[Side, Side],
    gate: GateOptions,
    on_progress: OnProgress,
    check: Callable[[Result], object] = lambda result: None,
) -> Pair:
    """Time the live sides. `check` sees each process's result, and may raise."""
    test = _LatencyTest(sides, gate, check)
    ratio = test.run(on_progress)
    limit, stored = gate.max_slowdown, [side for side in sides if isinstance(side, Result)]
    is_slower = bool(ratio and limit is not None and ratio.verdict(limit) == "fail")
    first_token = test.first_token_ratio() if ratio else None
    explains = is_slower and all(map(_can_time_layers, sides))
    a, b = (s.result(explains, on_progress) if isinstance(s, LiveSide) else s for s in sides)
    if test.in_turns:  # the ratio has an interval of its own, which the drift does not widen
        a, b = with_noise_warning(a, None), with_noise_warning(b, None)
    notes = tuple(filter(None, [why_incomparable(a, b)]))
    comparison = Comparison(0, 1, metrics.ratios(a, b), warnings=notes)
    if ratio is None:
        return Pair(a, b, comparison)
    kind: Literal["paired", "welch"] = "welch" if stored else "paired"
    latency = LatencyRatio(*ratio, test.looks.confidence, kind, test.statistic, test.in_turns)
    comparison = replace(
        comparison,
        latency=replace(latency, misses_target=bool(test.missed_target(ratio))),
        ttft=first_token and LatencyRatio(*first_token, test.looks.confidence, kind, "mean", False),
        gate=None if limit is None else metrics.gate_outcome(a, b, ratio, first_token, limit),
        warnings=(*test.warnings(ratio), *notes),
        layers=layer_changes(a, b, latency) if gate.per_op or is_slower else None,
    )
    return Pair(a, b, comparison)


def _can_time_layers(side: Side) -> bool:
    if isinstance(side, Result):
        return bool(joined_rows(side))
    return side.job.executor.device.info.capabilities.writes_profiles and side.uses_own_runner


class _LatencyTest:
    """Collects each side's log times, one for each process, and tests their ratio."""

    def __init__(
        self, sides: Sequence[Side], gate: GateOptions, check: Callable[[Result], object]
    ) -> None:
        self._sides, self._gate, self._check = sides, gate, check
        self._live = [side for side in sides if isinstance(side, LiveSide)]
        self.statistic = _statistic(sides)
        self._logs = {
            id(side): _log_times(side, self.statistic) if isinstance(side, Result) else []
            for side in sides
        }
        self._stored = [self._logs[id(side)] for side in sides if isinstance(side, Result)]
        results = [side if isinstance(side, Result) else side.timing.unmeasured for side in sides]
        #: Each process's log time to the first token, if both sides generate.
        self._ttft_logs: dict[int, list[float]] = {}
        if all(result.decoder for result in results):
            self._ttft_logs = {id(s): _log_ttfts(r) for s, r in zip(sides, results, strict=True)}
        self.looks = self._plan_looks()
        self.in_turns, self._obstacle = False, ""

    def run(self, on_progress: OnProgress) -> Ratio | None:
        """Return the ratio, or None if a side has no times."""
        if not all(self._stored) or any(side.has_failed for side in self._live):
            return None
        if not self._live:
            return self._ratio(self._logs)
        gate, first = self._gate, self._live[0]
        is_open_ended = gate.max_slowdown is not None or gate.target_ci is not None
        with first.job.executor.lease() as lease, contextlib.suppress(_FailedError):
            limit = TimeLimit((gate.time_limit_s or DEFAULT_TIME_LIMIT_S) / gate.count)
            timings = [side.timing for side in self._live]
            group = TimingGroup(timings, lease, is_brief=gate.max_slowdown is not None)
            sample_until_settled(
                lambda: self._add_processes(group, on_progress),
                self.looks,
                lambda: is_open_ended and limit.is_up(len(first.timing.processes)),
            )
            return self._ratio(self._logs)
        return None

    def first_token_ratio(self) -> Ratio | None:
        """Return the ratio of the times to the first token, if both sides have them."""
        has_times = self._ttft_logs and all(self._ttft_logs.values())
        return self._ratio(self._ttft_logs) if has_times else None

    def missed_target(self, ratio: Ratio) -> float | None:
        """Return `--target-ci`, if the ratio's interval is wider."""
        target = self._gate.target_ci
        return target if target and ratio.margin > target else None

    def warnings(self, ratio: Ratio) -> list[str]:
        """Say what keeps the ratio from being as good as it could be."""
        notes = [_DRIFT] if self._stored else []
        if self._obstacle and not self._live[0].job.executor.device.info.capabilities.is_bare_metal:
            notes.append(
                f"A and B ran one whole process at a time, so more drift remains: {self._obstacle}"
            )
        if target := self.missed_target(ratio):
            remedy = "Save the record with more processes" if self._stored else "Raise --time-limit"
            notes.append(f"The ratio's 95% CI is wider than ±{100 * target:g}%. {remedy}.")
        return notes

    def _add_processes(self, group: TimingGroup, on_progress: OnProgress) -> Ratio:
        done, sets = len(self._live[0].timing.processes), len(group.sets)
        goal = next(count for count in self.looks.counts if count > done)
        names = " and ".join(label(side.timing.unmeasured) for side in self._live)
        doing = f"Timing {names}"
        if self._gate.target_ci is None:
            doing += f", {goal} processes{' each' if len(self._live) > 1 else ''}"
        group.add_processes(partial(progress_of_part(on_progress, done, goal), doing))
        if any(side.has_failed for side in self._live):
            raise _FailedError
        self.in_turns, self._obstacle = len(group.sets) == done + 1, group.obstacle or ""
        for side in self._live:
            self._check(last := side.timing.result(last=1))
            took_turns = len(group.sets) > sets
            logs = [group.sets[-1][side.timing]] if took_turns else _log_times(last, self.statistic)
            self._logs[id(side)] += logs
            if self._ttft_logs:
                self._ttft_logs[id(side)] += _log_ttfts(last)
        ratio, limit = self._ratio(self._logs), self._gate.max_slowdown
        return ratio if limit is None else metrics.deciding(ratio, self.first_token_ratio(), limit)

    def _ratio(self, logs: Mapping[int, Sequence[float]]) -> Ratio:
        a, b = (logs[id(side)] for side in self._sides)
        return (intervals.welch if self._stored else intervals.paired)(a, b, self.looks.confidence)

    def _plan_looks(self) -> InterimAnalyses:
        gate, live = self._gate, self._live
        planned = len(live[0].timing.planned) if live else 1
        can_grow = bool(live) and all(len(logs) > 1 for logs in self._stored)
        if gate.max_slowdown is not None:
            most = gate.processes or (_MAX_AGAINST_A_RECORD if self._stored else _MAX_PAIRS)
            tests = gate.count * (2 if self._ttft_logs else 1)
            return plan_gate(most if can_grow else planned, gate.max_slowdown, tests)
        if gate.target_ci is None or not can_grow:
            return InterimAnalyses((planned,))
        first = max(planned, _DEFAULT_PAIRS)
        last = max(first, _MAX_AGAINST_A_RECORD if self._stored else MAX_PROCESSES)
        return InterimAnalyses(tuple(range(first, last + 1)), target_ci=gate.target_ci)


def _statistic(sides: Sequence[Side]) -> _Statistic:
    """Prefer each process's median, which a stall does not move. Vendors' tools may lack it."""
    for side in sides:
        if isinstance(side, LiveSide) and not side.uses_own_runner:
            return "mean"
        if isinstance(side, Result) and side.latency and not _log_times(side, "median"):
            return "mean"
    return "median"


def _log_times(result: Result, statistic: _Statistic) -> list[float]:
    return result.latency.log_times(statistic) if result.latency else []


def _log_ttfts(result: Result) -> list[float]:
    by_process = (result.generation and result.generation.ttft_samples_ms) or ()
    return [math.log(fmean(times)) for times in by_process]

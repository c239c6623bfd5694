"""Time several models on one device, so that the machine's drift falls on all of them alike.

A shared machine changes speed from one second to the next, which is less than a process lasts. So
a process of each model stays loaded, and they take turns of 20 ms. One set of such processes is one
observation, since a process's memory layout alone can move its time by 2%.
"""

import contextlib
import math
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from statistics import geometric_mean

import msgspec
import numpy as np

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.record import Latency, Method, Paired, Result
from profiler_cli.core.units import MAX_PROCESSES, format_bytes
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import LatencyScenario, TurnScenario
from profiler_cli.measure.timing.executor import DeviceLease, Process
from profiler_cli.measure.timing.run import Measurement, Timing, fraction_done
from profiler_cli.measure.timing.sections import footprint
from profiler_cli.measure.timing.statistics import relative_margin

DEFAULT_TIME_LIMIT_S = 300.0
#: The most of the free memory that the loaded processes may take. Swapping would spoil the times.
_MAX_MEMORY_FRACTION = 0.8
#: The fewest rounds over which an exact count of runs is spread.
_MIN_ROUNDS = 20
#: Fewer processes too often agree by chance, and would end --target-ci too early.
_MIN_FOR_TARGET = 5
#: A gate needs only the ratio, and gains more from another pair than from a longer one.
_BRIEF = {"min_s": 0.5, "min_runs": 10, "warmup_min_s": 0.2}
_OnFraction = Callable[[float], None]


class MeasurementInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the result so far of each model that has one."""

    def __init__(self, results: Sequence[Result | None]) -> None:
        super().__init__()
        self.results = results


def allows_turns(method: Method) -> bool:
    """Return whether a method allows turns. A paced or sustained run needs the whole device."""
    return method.interleave and not (method.interval_ms or method.duration_s)


def why_no_turns(measurement: Measurement) -> str | None:
    """Say why a model cannot take turns with others, if it cannot."""
    device, backend = measurement.executor.device, measurement.deployment.backend
    if not measurement.method.interleave:
        return "--no-interleave was given."
    if not allows_turns(measurement.method):
        return "--interval and --duration need the device to themselves."
    if measurement.deployment.workload.decoder:
        return "a generation is timed whole."
    if not device.takes_turns(backend):
        return f"{backend.runner or device.info.name} cannot pause a model between turns."
    return None


class TimingGroup:
    """Adds a fresh process to each of some timings: in turns if it can, and else one by one."""

    def __init__(
        self, timings: Sequence[Timing], lease: DeviceLease, is_brief: bool = False
    ) -> None:
        self._timings, self._lease, self._is_brief = timings, lease, is_brief
        reasons = (why_no_turns(each.measurement) for each in timings if len(timings) > 1)
        #: Why the models take no turns.
        self.obstacle = next(filter(None, reasons), None)
        #: For each set that took turns, each timing's log time in ms, with the drift taken out.
        self.sets: list[dict[Timing, float]] = []
        self._trials: dict[Timing, RunReport] = {}

    @property
    def active(self) -> list[Timing]:
        """The timings that have not failed."""
        return [timing for timing in self._timings if not timing.has_failed]

    def add_processes(self, on_progress: _OnFraction) -> None:
        """Add a process to each timing. If one fails while they take turns, the others get none."""
        timings = self.active
        # The order ABBA gives each the same share of a steady drift, and of being loaded first.
        timings = timings[::-1] if len(timings[0].processes) % 2 else timings
        if len(timings) > 1 and not (self.obstacle or self._trials):
            self._try_each_alone(timings, on_progress)
            timings = self.active
        if len(timings) > 1 and not self.obstacle:
            with _failing(*timings):
                self._run_in_turns(timings, on_progress)
        if len(timings) == 1 or self.obstacle:
            for done, timing in enumerate(timings):
                with _failing(timing):
                    timing.run(self._lease, partial(_report_part, on_progress, done, len(timings)))

    def _try_each_alone(self, timings: Sequence[Timing], on_progress: _OnFraction) -> None:
        """Find each model's memory, and its own faults, before all are loaded at once."""
        for timing in timings:
            trial = msgspec.structs.replace(timing.next_scenario, runs=1, warmup_runs=0)
            with _failing(timing):
                deployment = timing.measurement.deployment
                process = self._lease.run(deployment, trial, lambda _: on_progress(0))
                if timing.accepts(process):
                    self._trials[timing] = process.report
                else:
                    timing.add(process)
        self._lease.reset_clock()
        needed = sum(footprint([report]).peak_rss_bytes or 0 for report in self._trials.values())
        with contextlib.suppress(DeviceError):  # the next process waits for a device that is away
            free = timings[0].measurement.executor.device.free_memory_bytes()
            if free is not None and needed > _MAX_MEMORY_FRACTION * free:
                sizes = f"{format_bytes(needed)} of memory, and {format_bytes(free)} is free"
                self.obstacle = f"together they need {sizes}."

    def _run_in_turns(self, timings: Sequence[Timing], on_progress: _OnFraction) -> None:
        first, most_done = timings[0].next_scenario, 0.0

        def report_progress(report: RunReport) -> None:
            nonlocal most_done
            most_done = max(most_done, fraction_done(report, first))
            on_progress(most_done)

        slowest_s = max(self._trials[timing].samples_ns[0] for timing in timings) / 1e9
        scenarios = [self._in_turns(t.next_scenario, len(timings), slowest_s) for t in timings]
        deployments = [timing.measurement.deployment for timing in timings]
        processes = self._lease.run_in_turns(deployments, scenarios, report_progress)
        ran = dict(zip(timings, processes, strict=True))
        if failed := [timing for timing in timings if ran[timing].report.error]:
            self._blame(failed[0], ran[failed[0]])
            return
        for timing, process in ran.items():
            timing.add(process)
        logs = drift_free_logs([process.report for process in processes])
        self.sets.append(dict(zip(timings, logs, strict=True)))

    def _blame(self, timing: Timing, process: Process) -> None:
        """A model that ran alone may lack memory, or an accelerator that another one holds."""
        report = process.report
        is_starting = report.first_ns is None and report.status != "timeout"
        if is_starting or report.status == "out_of_memory":
            self.obstacle = f"one failed while the others were loaded. {report.error}"
        else:
            timing.add(process)

    def _in_turns(self, alone: LatencyScenario, count: int, slowest_s: float) -> TurnScenario:
        """Give each of `count` models about the time, or exactly the runs, that it has alone."""
        settings = msgspec.structs.asdict(alone)
        settings.update(_BRIEF if self._is_brief else {})
        del settings["time_layers"]
        settings |= {limit: count * settings[limit] for limit in ("min_s", "max_s")}
        # The slowest may use nearly all of that time, and runs each inference twice.
        settings["timeout_s"] = alone.timeout_s and 2 * count * alone.timeout_s
        scenario = TurnScenario(**settings)
        if not alone.runs:
            return scenario
        turn_runs = min(scenario.turn_s / max(slowest_s, 1e-9), alone.runs / _MIN_ROUNDS)
        return msgspec.structs.replace(scenario, turn_runs=max(1, int(turn_runs)))

    def results(self) -> list[Result]:
        """Return each timing's result. Those that took turns get their `paired` section."""
        results = [timing.result() for timing in self._timings]
        timed = {t: r.latency for t, r in zip(self._timings, results, strict=True) if r.latency}
        if len(timed) < 2 or (len(self.sets) < 2 and not self.obstacle):
            return results
        if self.obstacle:
            note = no_turns_warning(self.obstacle)
            return [replace(r, warnings=(*r.warnings, note)) if r.latency else r for r in results]
        logs = [[each[timing] for each in self.sets] for timing in timed]
        paired = dict(zip(timed, pair_logs(logs, list(timed.values())), strict=True))
        return [
            replace(r, paired=paired.get(t)) for t, r in zip(self._timings, results, strict=True)
        ]


def pair_logs(logs: Sequence[Sequence[float]], latencies: Sequence[Latency]) -> list[Paired]:
    """Return each model's `paired` section, given its log time in each set of processes."""
    ratios = np.exp(logs - np.mean(logs, axis=0)).tolist()
    group_ms = geometric_mean(max(each.median_ms or each.mean_ms, 1e-9) for each in latencies)
    group = secrets.token_hex(4)
    return [Paired(group, tuple(each), group_ms) for each in ratios]


@contextlib.contextmanager
def _failing(*timings: Timing) -> Iterator[None]:
    """Make a device's error the failure of some timings."""
    try:
        yield
    except DeviceError as error:
        for timing in timings:
            timing.fail(str(error))


def no_turns_warning(obstacle: str) -> str:
    """Say that drift is not cancelled, and why."""
    return f"The models took no turns, so the machine's drift can favour one of them: {obstacle}"


def drift_free_logs(reports: Sequence[RunReport]) -> list[float]:
    """Return the log of each process's time in ms. Two differ by the median of their rounds."""
    rounds = min(len(report.turn_sizes) for report in reports)
    turns = (np.split(r.samples_ns, np.cumsum(r.turn_sizes))[:rounds] for r in reports)
    logs = np.log([[max(np.median(turn), 1) / 1e6 for turn in each] for each in turns])
    by_round = logs.mean(axis=0)
    return list((np.median(logs - by_round, axis=1) + np.median(by_round)).tolist())


class TimeLimit:
    """Says when another set of processes, as long as the average so far, would end too late."""

    def __init__(self, limit_s: float) -> None:
        self._started_s, self._limit_s = time.monotonic(), limit_s

    def is_up(self, sets_done: int) -> bool:
        """Return whether to stop."""
        return (time.monotonic() - self._started_s) * (1 + 1 / sets_done) > self._limit_s


def measure(timings: Sequence[Timing], on_progress: _OnFraction) -> list[Result]:
    """Time some models that share a device and a method. A failure becomes a result's status."""
    method = timings[0].measurement.method
    try:
        with timings[0].measurement.executor.lease() as lease:
            group, limit = TimingGroup(timings, lease), method.time_limit_s or DEFAULT_TIME_LIMIT_S
            _run_plan(group, method, TimeLimit(limit), on_progress)
    except KeyboardInterrupt as interrupt:
        if len(timings) == 1 and not (method.duration_s or method.target_ci):
            raise
        if not any(results := [timing.interrupted_result() for timing in timings]):
            raise KeyboardInterrupt("No inference had been timed yet.") from interrupt
        raise MeasurementInterrupted(results) from interrupt
    except DeviceError as error:
        for timing in timings:
            timing.fail(str(error))
        return [timing.result() for timing in timings]
    return group.results()


def _run_plan(
    group: TimingGroup, method: Method, limit: TimeLimit, on_progress: _OnFraction
) -> None:
    while group.active:
        done = len(group.active[0].processes)
        if done >= method.processes:
            is_precise = not method.target_ci or max(map(_margin, group.active)) <= method.target_ci
            if is_precise or done >= MAX_PROCESSES or limit.is_up(done):
                return
        total = max(method.processes, done + 1)
        group.add_processes(partial(_report_part, on_progress, done, total))


def _margin(timing: Timing) -> float:
    means = [process.mean_ms for process in timing.processes]
    return relative_margin(means) if len(means) >= _MIN_FOR_TARGET else math.inf


def _report_part(on_progress: _OnFraction, done: int, total: int, fraction: float) -> None:
    on_progress((done + fraction) / total)

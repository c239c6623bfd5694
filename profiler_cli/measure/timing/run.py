"""The timing of one model on one device, which grows by one fresh process at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from profiler_cli.core.record import Method, Result
from profiler_cli.core.units import format_duration
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import LatencyScenario
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor, DeviceLease, Process
from profiler_cli.measure.timing.sections import conclude, with_status


def latency_scenarios(method: Method, threads: int) -> list[LatencyScenario]:
    """Return each process's scenario. A count of runs, or a duration, is divided evenly."""
    per_process, spare = divmod(method.runs or 0, method.processes)
    return [
        LatencyScenario(
            threads=threads,
            runs=None if method.runs is None else per_process + (index < spare),
            duration_s=method.duration_s and method.duration_s / method.processes,
            warmup_runs=method.warmup,
            interval_s=(method.interval_ms or 0) / 1000,
            timeout_s=method.timeout_s,
            max_memory_bytes=method.max_memory_bytes,
            time_layers=method.per_op and index == method.processes - 1,
        )
        for index in range(method.processes)
    ]


@dataclass(frozen=True, slots=True)
class Measurement:
    """What the passes over one model on one device share: timing, energy and per-operator time."""

    executor: DeviceExecutor
    deployment: Deployment
    method: Method
    threads: int


class Timing:
    """The processes that a measurement has run so far."""

    def __init__(self, result: Result, measurement: Measurement) -> None:
        """`result` has its target, and no timings yet."""
        self.measurement, self.unmeasured = measurement, result
        self.planned = latency_scenarios(measurement.method, measurement.threads)
        self.processes: list[Process] = []
        self._error: str | None = None
        self.has_failed = False

    @property
    def next_scenario(self) -> LatencyScenario:
        """The next process's scenario. Those beyond the plan repeat it."""
        return self.planned[len(self.processes) % len(self.planned)]

    def run(self, lease: DeviceLease, on_progress: Callable[[float], None]) -> None:
        """Run one more process, alone on the device."""
        scenario, reconnections = self.next_scenario, lease.reconnections
        try:
            process = lease.run(
                self.measurement.deployment,
                scenario,
                lambda report: on_progress(fraction_done(report, scenario)),
            )
        except KeyboardInterrupt:
            self.processes += lease.unfinished() if scenario.duration_s else ()
            raise
        if self.processes and scenario.duration_s and lease.reconnections > reconnections:
            gap = f"The device reconnected after process {len(self.processes)}, so it had a rest."
            self.processes[-1].report.flaws.append(gap)
        self.add(process)

    def add(self, process: Process) -> None:
        """Count a process, which may have failed."""
        self.processes.append(process)
        self.has_failed = not self.accepts(process)

    def accepts(self, process: Process) -> bool:
        """Return whether a process succeeded, within the method's limits."""
        checked = with_status(self.unmeasured, self.measurement.method, [process.report])
        return checked.status == "ok"

    def fail(self, error: str) -> None:
        """Give up for a reason that no process reported."""
        self._error, self.has_failed = error, True

    def result(self, last: int | None = None) -> Result:
        """Return the result of all the processes, or of the last few."""
        if self._error:
            return replace(self.unmeasured, status="failed", error=self._error)
        result, method = self.unmeasured, self.measurement.method
        processes = self.processes[-last:] if last else self.processes
        if not self.has_failed and len(processes) != method.processes:
            method = self._as_run(method, processes)
            result = replace(result, method=self._as_run(result.method or method, processes))
        return conclude(result, method, processes, self.measurement.executor.device.info)

    def interrupted_result(self) -> Result | None:
        """Return the result so far, marked so that it cannot pass for a full run."""
        if self.has_failed or not self.processes:
            return self.result() if self.has_failed else None
        result, method = self.result(), self.measurement.method
        done = f"{len(self.processes):,} of {method.processes:,} processes"
        if method.target_ci:
            done = f"{len(self.processes):,} processes"
        elif method.duration_s and result.method:
            timed_s = self._sustained_s(method.duration_s / method.processes)
            done = f"{format_duration(timed_s)} of {format_duration(method.duration_s)}"
            result = replace(result, method=replace(result.method, duration_s=round(timed_s, 3)))
        return replace(result, warnings=(f"Interrupted after {done}.", *result.warnings))

    def _sustained_s(self, slice_s: float) -> float:
        samples_ns = self.processes[-1].report.samples_ns
        last_s = max(sum(samples_ns) / 1e9, len(samples_ns) * self.planned[0].interval_s)
        return slice_s * (len(self.processes) - 1) + min(last_s or slice_s, slice_s)

    def _as_run(self, method: Method, processes: Sequence[Process]) -> Method:
        runs = (self.planned[n % len(self.planned)].runs or 0 for n in range(len(processes)))
        return replace(method, processes=len(processes), runs=sum(runs) or None)


def fraction_done(report: RunReport, scenario: LatencyScenario) -> float:
    """Estimate a process's progress, counting loading and warm-up as the first 40%."""
    if not report.samples_ns:
        return 0.0 if report.first_ns is None else 0.2
    count = len(report.prefills_ns) or len(report.samples_ns)
    timed = count / (scenario.runs or scenario.min_runs)
    if scenario.runs is None:
        spent_s = max(sum(report.samples_ns) / 1e9, count * scenario.interval_s)
        timed = min(timed, spent_s / (scenario.duration_s or scenario.min_s))
    return 0.4 + 0.6 * min(timed, 1.0)

"""Measure one model on one device at one setting."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.record import Method, Result
from profiler_cli.core.units import format_duration
from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import LatencyScenario
from profiler_cli.devices.watchdog import over_memory_limit
from profiler_cli.measure.timing.executor import (
    Deployment,
    DeviceExecutor,
    Process,
    RunsInterrupted,
)
from profiler_cli.measure.timing.facts import footprint, stored_precision, told_latency, told_target
from profiler_cli.measure.timing.statistics import summarise
from profiler_cli.measure.timing.warnings import accelerator_shortfall, cautions


def latency_scenarios(method: Method, threads: int) -> list[LatencyScenario]:
    """Return each process's schedule. A count of runs, or a duration, is shared out evenly."""
    share, spare = divmod(method.runs or 0, method.processes)
    return [
        LatencyScenario(
            threads=threads,
            runs=None if method.runs is None else share + (index < spare),
            duration_s=method.duration_s and method.duration_s / method.processes,
            warmup_runs=method.warmup,
            interval_s=(method.interval_ms or 0) / 1000,
            timeout_s=method.timeout_s,
            max_memory_bytes=method.max_memory_bytes,
            time_layers=method.per_op and index == method.processes - 1,
        )
        for index in range(method.processes)
    ]


class MeasurementInterrupted(KeyboardInterrupt):
    """Ctrl-C during a sustained run, with the result of the part that was done."""

    def __init__(self, result: Result) -> None:
        super().__init__()
        self.result = result


@dataclass(frozen=True, slots=True)
class Measurement:
    """What the passes over one model on one device share: timing, energy and per-operator time."""

    executor: DeviceExecutor
    deployment: Deployment
    method: Method
    threads: int


def measure(
    result: Result, measurement: Measurement, on_progress: Callable[[float], None]
) -> Result:
    """Add timings to a result that has its target. A failure becomes its status."""
    executor, method = measurement.executor, measurement.method
    info, planned = executor.device.info, latency_scenarios(method, measurement.threads)

    def report_progress(index: int, report: RunReport) -> None:
        on_progress((index + _share_done(report, planned[index])) / len(planned))

    try:
        processes = executor.run_all(measurement.deployment, planned, report_progress)
    except RunsInterrupted as interrupt:
        if not method.duration_s:
            raise
        if not interrupt.processes:
            raise KeyboardInterrupt("No inference had been timed yet.") from interrupt
        part = _shortened(result, method, interrupt.processes)
        raise MeasurementInterrupted(
            conclude(part, method, interrupt.processes, info)
        ) from interrupt
    except DeviceError as error:
        return replace(result, status="failed", error=str(error))
    return conclude(result, method, processes, info)


def _shortened(result: Result, method: Method, processes: Sequence[Process]) -> Result:
    """Make the method say what ran, so that the result cannot pass for the whole run."""
    assert method.duration_s is not None
    slice_s = method.duration_s / method.processes
    last_s = max(
        sum(samples := processes[-1].report.samples_ns) / 1e9,
        len(samples) * (method.interval_ms or 0) / 1000,
    )
    timed_s = slice_s * (len(processes) - 1) + min(last_s or slice_s, slice_s)
    planned = format_duration(method.duration_s)
    return replace(
        result,
        method=replace(method, duration_s=round(timed_s, 3), processes=len(processes)),
        warnings=(*result.warnings, f"Interrupted after {format_duration(timed_s)} of {planned}."),
    )


def conclude(
    result: Result, method: Method, processes: Sequence[Process], info: DeviceInfo
) -> Result:
    """Add what some processes found to a result. Only the last of them may have failed."""
    reports = [process.report for process in processes]
    result = _with_ending(result, method, reports)
    target = result.target
    assert target is not None
    if result.status != "ok":  # timings from the processes that survived would flatter the model
        return result
    memory, most = footprint(reports), method.max_memory_bytes
    if most and (memory.peak_rss_bytes or 0) > most:
        error = over_memory_limit(memory.peak_rss_bytes or 0, most)
        return replace(result, status="out_of_memory", error=error)
    source = "emulated" if any("emulated" in each.facts for each in reports) else info.source
    latency = told_latency(
        summarise(processes, source, target.batch), reports, result.model.outputs
    )
    return replace(
        result,
        warnings=(*result.warnings, *cautions(latency, reports, method, target, info)),
        latency=latency,
        footprint=memory,
    )


def concluded_untimed(result: Result, method: Method, report: RunReport) -> Result:
    """Add what a process that timed nothing tells: how it ended, and what it ran on."""
    result = _with_ending(result, method, [report])
    assert result.target is not None
    notes = filter(None, (*report.warnings, accelerator_shortfall(result.target)))
    return replace(result, warnings=(*result.warnings, *notes)) if result.status == "ok" else result


def _with_ending(result: Result, method: Method, reports: Sequence[RunReport]) -> Result:
    assert result.target is not None
    target = told_target(result.target, reports[0], stored_precision(result.static))
    if (last := reports[-1]).status != "ok":
        image = footprint([last]) if "flash_bytes" in last.facts else None
        status = last.status or "failed"
        return replace(result, status=status, error=last.error, target=target, footprint=image)
    if method.require_accelerator and (shortfall := accelerator_shortfall(target)):
        refusal = f"{shortfall} --require-accelerator forbids that."
        return replace(result, status="failed", error=refusal, target=target)
    return replace(result, target=target)


def _share_done(report: RunReport, scenario: LatencyScenario) -> float:
    """Guess how far a process is, taking loading and warm-up for its first two fifths."""
    if not report.samples_ns:
        return 0.0 if report.first_ns is None else 0.2
    count = len(report.samples_ns)
    timed = count / (scenario.runs or scenario.min_runs)
    if scenario.runs is None:
        spent_s = max(sum(report.samples_ns) / 1e9, count * scenario.interval_s)
        timed = min(timed, spent_s / (scenario.duration_s or scenario.min_s))
    return 0.4 + 0.6 * min(timed, 1.0)

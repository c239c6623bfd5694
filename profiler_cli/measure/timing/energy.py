"""Measure the energy of an inference: read a meter over one process and two idle periods.

The host reads the meters, and the runners know nothing of energy. One pass then serves every
device, and a timed loop contains nothing else.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Protocol, runtime_checkable

import numpy as np

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.intervals import welch_margin
from profiler_cli.core.record import Energy, Method, Result
from profiler_cli.devices.driver import Meter, MeterReading
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import LatencyScenario
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor
from profiler_cli.measure.timing.run import Measurement

#: The fraction of a window that is skipped first, while the clocks and the meter catch up.
_SETTLING_FRACTION = 0.5
#: The smallest ratio of busy to idle power that counts, however steady the meter is.
_MIN_RISE = 1.02
#: A rise must be this many times its margin, since a meter's errors are not quite independent.
_MIN_RISE_IN_MARGINS = 2
_BLOCKS = 4


@dataclass(frozen=True, slots=True)
class Span:
    """An interval of `time.monotonic`."""

    start_s: float
    end_s: float


@runtime_checkable
class _LabDevice(Protocol):
    """A lab's device, whose worker runs `measure_energy`."""

    def energy(self, deployment: Deployment, method: Method, threads: int) -> Energy | None: ...


def with_energy(result: Result, measurement: Measurement) -> Result:
    """Add energy to a timed result, if its device has a meter. A failure becomes a warning."""
    executor, device = measurement.executor, measurement.executor.device
    run = device.energy if isinstance(device, _LabDevice) else partial(measure_energy, executor)
    try:
        energy = run(measurement.deployment, measurement.method, measurement.threads)
        return replace(result, energy=energy)
    except DeviceError as error:
        return replace(result, warnings=(*result.warnings, f"Energy is left out. {error}"))


def measure_energy(
    executor: DeviceExecutor, deployment: Deployment, method: Method, threads: int
) -> Energy | None:
    """Run the pass on a device of this machine, or raise DeviceError."""
    with executor.lock():
        meter = executor.device.meter(deployment.backend)
        if meter is None:
            return None
        executor.connection.notify(f"Measuring the energy on {executor.device.info.name}", None)
        return _measure(meter, executor, deployment, method, threads)


def compute_energy(
    source: str,
    readings: Sequence[MeterReading],
    idle_spans: Sequence[Span],
    work: Span,
    period_s: float,
) -> Energy:
    """Return the energy above idle of one inference per `period_s`, or raise DeviceError."""
    idle = [_block_powers(readings, span, _BLOCKS) for span in idle_spans]
    # A block of whole periods cuts no inference.
    periods = round((work.end_s - work.start_s) / period_s)
    busy = _block_powers(readings, work, _block_count(periods))
    idle_w, busy_w = fmean(map(fmean, idle)), fmean(busy)
    # Blocks show fast noise. Slow drift shows between the idle spans, and may be as large under
    # load.
    blocks = [watts for span in idle for watts in span]
    scatter_w = welch_margin(blocks, busy if len(busy) > 1 else [busy_w] * 2, 0.95)
    margin_w = scatter_w + max(map(fmean, idle)) - min(map(fmean, idle))
    if busy_w <= _MIN_RISE * idle_w or busy_w - idle_w <= _MIN_RISE_IN_MARGINS * margin_w:
        raise DeviceError(
            f"The power hardly rose above the meter's noise: from {idle_w:.3g} W to {busy_w:.3g} "
            f"W (±{margin_w:.2g} W). Close other programs, and try again."
        )
    mj, margin_mj = 1000 * period_s * (busy_w - idle_w), 1000 * period_s * margin_w
    window_s = work.end_s - work.start_s
    return Energy(source, mj, idle_w, busy_w, window_s, (mj - margin_mj, mj + margin_mj))


def whole_periods(
    first_end_s: float, count: int, period_s: float, busy_s: float, settling_s: float
) -> Span:
    """Return a span that starts and ends midway between two inferences, and so cuts none."""
    middle_s = first_end_s + max(0, period_s - busy_s) / 2
    skipped = min(math.ceil(settling_s / period_s), count - 2)
    return Span(middle_s + skipped * period_s, middle_s + (count - 1) * period_s)


def _measure(
    meter: Meter, executor: DeviceExecutor, deployment: Deployment, method: Method, threads: int
) -> Energy:
    settling_s = _SETTLING_FRACTION * meter.window_s
    duration_s = settling_s + meter.window_s
    scenario = LatencyScenario(
        threads=threads,
        duration_s=duration_s,
        warmup_runs=0,
        repeat="decode" if deployment.workload.decoder else None,
        interval_s=(method.interval_ms or 0) / 1000,
        timeout_s=method.timeout_s and method.timeout_s + duration_s,
        max_memory_bytes=method.max_memory_bytes,
    )
    # When the runner reported each count of inferences after the first.
    reported_s: dict[int, float] = {}

    def note(report: RunReport) -> None:
        if report.first_ns is None:
            reported_s.clear()  # a process that lost its connection starts again
        else:
            reported_s.setdefault(len(report.samples_ns), time.monotonic())

    with meter.record() as readings:
        before = _idle(settling_s, duration_s)
        report = executor.run(deployment, scenario, note)
        after = _idle(settling_s, duration_s)
    if report.status != "ok":
        raise DeviceError(report.error)
    count = len(report.samples_ns)
    if count < 2 or 0 not in reported_s:
        raise DeviceError("The runner does not report when its inferences start.")
    period_s = max((reported_s[count] - reported_s[0]) / count, scenario.interval_s)
    busy_s = fmean(report.samples_ns) / 1e9
    work = whole_periods(reported_s[0], count, period_s, busy_s, settling_s)
    return compute_energy(meter.source, readings, (before, after), work, period_s)


def _idle(settling_s: float, duration_s: float) -> Span:
    start_s = time.monotonic()
    time.sleep(duration_s)
    return Span(start_s + settling_s, start_s + duration_s)


def _block_count(periods: int) -> int:
    """Split few periods evenly. Among many, a cut inference does not matter."""
    if periods >= _BLOCKS**3:
        return _BLOCKS
    divisors = [count for count in range(1, periods + 1) if periods % count == 0] or [1]
    return next((count for count in divisors if count >= _BLOCKS), divisors[-1])


def _block_powers(readings: Sequence[MeterReading], span: Span, count: int) -> list[float]:
    """Return the mean power in equal parts of a span, each with a reading or more."""
    inside = sum(span.start_s <= reading.time_s <= span.end_s for reading in readings)
    if inside < 2:
        raise DeviceError("The energy counter did not move.")
    times_s, joules = zip(*readings, strict=True)
    start_s, end_s = max(span.start_s, times_s[0]), min(span.end_s, times_s[-1])
    edges_s = np.linspace(start_s, end_s, min(count, inside) + 1)
    return list(map(float, np.diff(np.interp(edges_s, times_s, joules)) / np.diff(edges_s)))

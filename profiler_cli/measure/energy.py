"""The energy of an inference: a rest, then one more process, with a meter watched throughout."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Protocol, runtime_checkable

import numpy as np

from profiler_cli.devices.driver import Meter, Reading
from profiler_cli.devices.protocol import RunReport, Schedule
from profiler_cli.errors import DeviceError
from profiler_cli.measure.lock import device_lock
from profiler_cli.measure.processes import Operator, Task
from profiler_cli.record import Energy, Method, Result

#: The share of a window that is passed over first, while clocks and the meter catch up.
_SETTLING = 0.5
#: The least rise in power that stands out from a meter's scatter.
_LEAST_RISE = 1.02


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of `time.monotonic`."""

    start_s: float
    end_s: float


@runtime_checkable
class _Distant(Protocol):
    """A device whose own machine runs `energy_on`."""

    def energy(self, task: Task, method: Method, threads: int) -> Energy | None: ...


def with_energy(result: Result, operator: Operator, task: Task) -> Result:
    """Add energy to a timed result, if its device has a meter. A failure becomes a warning."""
    assert result.latency
    assert result.method
    assert result.target
    device, threads = operator.device, result.target.threads or task.placement.default_threads
    if result.latency.source != "measured":
        return result
    try:
        run = device.energy if isinstance(device, _Distant) else partial(energy_on, operator)
        return replace(result, energy=run(task, result.method, threads))
    except DeviceError as error:
        return replace(result, warnings=(*result.warnings, f"Energy is left out. {error}"))


def energy_on(operator: Operator, task: Task, method: Method, threads: int) -> Energy | None:
    """Run the pass on a device of this machine, or raise DeviceError."""
    info, notify = operator.device.info, operator.access.notify
    with device_lock(info, notify):
        meter = operator.device.meter(task.placement)
        if meter is None:
            return None
        notify(f"Measuring the energy on {info.name}", None)
        return _measure(meter, operator, task, method, threads)


def energy_of(
    source: str, readings: Sequence[Reading], rest: Span, work: Span, period_s: float
) -> Energy:
    """Return what an inference every `period_s` adds to idle power, or raise DeviceError."""
    idle_w, busy_w = _mean_power(readings, rest), _mean_power(readings, work)
    if busy_w <= _LEAST_RISE * idle_w:
        raise DeviceError(
            f"The power hardly rose, from {idle_w:.3g} W to {busy_w:.3g} W. Stop other work first."
        )
    return Energy(
        source, 1000 * (busy_w - idle_w) * period_s, idle_w, busy_w, work.end_s - work.start_s
    )


def whole_periods(
    first_end_s: float, count: int, period_s: float, busy_s: float, settling_s: float
) -> Span:
    """Return a span that starts and ends midway between two inferences, and so cuts none."""
    middle_s = first_end_s + max(0, period_s - busy_s) / 2
    skipped = min(math.ceil(settling_s / period_s), count - 2)
    return Span(middle_s + skipped * period_s, middle_s + (count - 1) * period_s)


def _measure(meter: Meter, operator: Operator, task: Task, method: Method, threads: int) -> Energy:
    settling_s = _SETTLING * meter.window_s
    duration_s = settling_s + meter.window_s
    schedule = Schedule(
        threads=threads,
        duration_s=duration_s,
        warmup_runs=0,
        interval_s=(method.interval_ms or 0) / 1000,
        timeout_s=method.timeout_s and method.timeout_s + duration_s,
        max_memory_bytes=method.max_memory_bytes,
    )
    # When the host heard that so many inferences, after the first, were done.
    heard_s: dict[int, float] = {}

    def note(_: int, report: RunReport) -> None:
        if report.first_ns is None:
            heard_s.clear()  # a process that lost its link starts again
        else:
            heard_s.setdefault(len(report.samples_ns), time.monotonic())

    with meter.record() as readings:
        rest = Span(time.monotonic() + settling_s, time.monotonic() + duration_s)
        time.sleep(duration_s)
        (process,) = operator.run_all(task, [schedule], note)
    if process.report.status != "ok":
        raise DeviceError(process.report.error)
    count = len(process.report.samples_ns)
    if count < 2 or 0 not in heard_s:
        raise DeviceError("The runner does not tell when its inferences start.")
    period_s = max((heard_s[count] - heard_s[0]) / count, schedule.interval_s)
    busy_s = fmean(process.report.samples_ns) / 1e9
    work = whole_periods(heard_s[0], count, period_s, busy_s, settling_s)
    return energy_of(meter.source, readings, rest, work, period_s)


def _mean_power(readings: Sequence[Reading], span: Span) -> float:
    if sum(span.start_s <= each.time_s <= span.end_s for each in readings) < 2:
        raise DeviceError("Its counter did not move.")
    times_s, joules = zip(*readings, strict=True)
    ends_s = max(span.start_s, times_s[0]), min(span.end_s, times_s[-1])
    start_j, end_j = np.interp(ends_s, times_s, joules)
    return float((end_j - start_j) / (ends_s[1] - ends_s[0]))

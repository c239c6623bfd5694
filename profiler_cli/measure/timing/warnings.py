"""The warnings that a reader should see before trusting a measurement."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean

from profiler_cli.core.errors import listing
from profiler_cli.core.record import UNDER_VOLTAGE, Latency, Method, Result, Target
from profiler_cli.core.units import format_hertz, format_number
from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.devices.protocol import RunReport
from profiler_cli.measure.timing.statistics import NOISY_INTERVAL, processes_needed

NOISY = "The timings are noisy. Close other programs, or use more --processes."


def timing_warnings(
    latency: Latency, reports: Sequence[RunReport], method: Method, target: Target, info: DeviceInfo
) -> Iterator[str]:
    """Yield a measurement's warnings."""
    yield from dict.fromkeys(warning for report in reports for warning in report.warnings)
    yield from latency.flaws
    if broken := non_finite_outputs(latency):
        yield broken
    if shortfall := accelerator_shortfall(target):
        yield shortfall
    cores = len(target.cores or ()) or info.cores
    if cores and (target.threads or 0) > cores:
        yield f"{target.threads} threads share {cores} cores, so they wait for each other."
    yield from _about_heat(latency, method, info)
    used = reports[0].facts.get("threads_used")
    if used and used != str(target.threads):
        yield f"{target.runtime} used {used} of the {target.threads} threads."
    if any(report.warmup_state == "unsettled" for report in reports):
        yield "The timings had not settled when warm-up ended. Check for other load, or for heat."
    yield from _about_samples(latency, method)


def non_finite_outputs(latency: Latency) -> str | None:
    """Name the outputs that hold NaN or infinity, if any do."""
    found = [
        f'{"all" if fraction == 1 else format_number(100 * fraction) + "%"} of "{name}"'
        for name, fraction in latency.non_finite_outputs.items()
    ]
    return f"The outputs hold NaN or infinity: {listing(found, 3)}." if found else None


def _imprecision(latency: Latency, method: Method) -> str | None:
    """Say that the timings are noisy or missed `--target-ci`, and how many processes would do."""
    means, goal = [p.mean_ms for p in latency.processes], method.target_ci or NOISY_INTERVAL
    if method.duration_s and latency.throttled:
        return None
    if method.target_ci and len(means) < 2:
        return "One process gives no interval, which misses --target-ci. Raise --time-limit."
    if len(means) < 2 or (margin := latency.margin) <= goal:
        return NOISY if latency.noisy else None
    count, reach = processes_needed(means, goal), f"would reach ±{100 * goal:g}%"
    if method.target_ci:
        return (
            f"The 95% CI is ±{margin:.1%}, which misses --target-ci. About {count:,} processes "
            f"{reach}. Close other programs, or raise --time-limit."
        )
    margin *= fmean(means) / latency.mean_ms  # as the table shows it, over the pooled mean
    return (
        f"The timings are noisy (95% CI ±{margin:.1%}). About {count:,} processes {reach}. "
        f"Close other programs, or try --processes {count}."
    )


def with_noise_warning(result: Result, wording: str | None) -> Result:
    """Reword or drop the warning that a result is noisy. One about `--target-ci` stays."""
    if not (result.latency and result.method) or result.method.target_ci:
        return result
    own = _imprecision(result.latency, result.method)
    warnings = (wording if each == own else each for each in result.warnings)
    return replace(result, warnings=tuple(filter(None, warnings)))


def accelerator_shortfall(target: Target) -> str | None:
    """Say what an accelerator left to the CPU, unless it is known to have taken everything."""
    name = target.accelerator
    if name == "cpu" or target.accelerated == "all":
        return None
    if target.nodes_on_cpu and target.nodes is None:
        return f"{name} left {target.nodes_on_cpu:,} of the nodes to the CPU."
    if target.accelerated is None:
        return f"It is unknown how much of the model {name} took, so this may be the CPU's time."
    if target.accelerated == "none":
        what = "time" if target.timed else "result"
        return f"{name} took no node of the model, so this is the CPU's {what}."
    if target.nodes is None:
        return f"{name} left some nodes to the CPU. The runtime does not report how many."
    which = f": {listing(target.cpu_nodes, 3)}" if target.cpu_nodes else ""
    return f"{name} left {target.nodes_on_cpu:,} of {target.nodes:,} nodes to the CPU{which}."


def _about_heat(latency: Latency, method: Method, info: DeviceInfo) -> Iterator[str]:
    processes = latency.processes
    readings = [each for process in processes for each in (process.before, process.after) if each]
    if any(reading.throttle_counts.get(UNDER_VOLTAGE) for reading in readings):
        yield (
            "The device has had under-voltage since it booted, which lowers its clock for as long "
            "as it lasts. Use a stronger power supply."
        )
    if throttled := sum(bool(process.throttled) for process in processes):
        lacks_power = any(UNDER_VOLTAGE in (each.throttle_causes or ()) for each in readings)
        advice = " Let it cool, or give it longer with --wait."
        advice = "" if method.duration_s or lacks_power else advice
        yield f"The device was throttled in {throttled} of {len(processes)} processes.{advice}"
        return
    limits = processes[0].before.clock_limit_hz if processes[0].before else ()
    for cluster, limit_hz in zip(info.clusters, limits, strict=False):
        if limit_hz and limit_hz < 0.9 * (cluster.clock_hz or 0):
            yield (
                f"The {cluster.name} cores are limited to {format_hertz(limit_hz)} of their "
                f"{format_hertz(cluster.clock_hz or 0)}. Check for heat, or a battery saver."
            )


def _about_samples(latency: Latency, method: Method) -> Iterator[str]:
    samples = [sample for process in latency.samples_ms or () for sample in process]
    if imprecise := _imprecision(latency, method):
        yield imprecise
    if latency.outliers and latency.mean_ms > 1.05 * (latency.median_ms or 0):
        yield (
            f"{latency.outliers:,} of {len(samples):,} samples are outliers, up to "
            f"{format_number(latency.max_ms or 0)} ms. They raise the mean, so prefer the median."
        )
    late = sum(sample > method.interval_ms for sample in samples) if method.interval_ms else 0
    if late:
        yield (
            f"{late:,} of {len(samples):,} inferences took longer than the interval of "
            f"{method.interval_ms:g} ms, so the next one started late."
        )

"""Time one model on one device, and turn the runners' reports into the sections of a result."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import get_args
from urllib.parse import unquote

from profiler_cli.core import record
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.record import Footprint, Latency, Method, Result, Target, TensorInfo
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
from profiler_cli.measure.timing.statistics import summarise
from profiler_cli.measure.timing.warnings import accelerator_shortfall, timing_warnings

_SIZES = (
    *("peak_rss_bytes", "baseline_rss_bytes", "load_growth_bytes", "total_growth_bytes"),
    *("flash_bytes", "ram_bytes", "stack_bytes", "flash_over_bytes", "ram_over_bytes"),
    "peak_device_bytes",
)


def reported_target(target: Target, report: RunReport, stored: str | None = None) -> Target:
    """Add the runtime that really ran, and how it ran a model whose precision is `stored`."""
    nodes, on_cpu = _count(report, "nodes"), _count(report, "nodes_on_cpu")
    copies = report.facts.get("copies")
    accelerated: record.Share | None = None
    if on_cpu == 0:
        accelerated = "all"
    elif on_cpu and nodes:
        accelerated = "none" if on_cpu == nodes else "some"
    elif on_cpu is None and "nodes_on_cpu" in report.facts:
        accelerated = "none" if report.facts["nodes_on_cpu"] == "all" else "some"
    return replace(
        target,
        runtime=report.facts.get("runtime", target.runtime),
        runtime_version=report.facts.get("runtime_version"),
        accelerated=accelerated,
        nodes=nodes,
        nodes_on_cpu=on_cpu,
        output_error_steps=_count(report, "output_error_steps"),
        adapter=report.facts.get("adapter", target.adapter),
        driver=report.facts.get("driver", target.driver),
        precision=stored if accelerated == "none" else _precision(target, report, stored),
        providers=_providers(target, report),
        cpu_nodes=_cpu_nodes(report),
        copies=next((kind for kind in get_args(record.Copies) if kind == copies), None),
    )


def stored_precision(static: record.Static | None) -> str | None:
    """Return the type of a model's convolutions and matrix products, if the file determines it."""
    layers = [layer for layer in static.layers if layer.macs and layer.outputs] if static else []
    types = {layer.outputs[0].dtype for layer in layers}
    if static is None or len(types) != 1:
        return None
    (dtype,) = types
    if dtype in ("int8", "uint8"):
        return "int8"
    # Where weights are quantized under float layers, each runtime chooses the kernels.
    has_narrow_weights = (static.weight_bytes or 0) < 2 * (static.parameters or 0)
    is_quantized = has_narrow_weights or any("quantize" in x.op.lower() for x in static.layers)
    return dtype if "float" in (dtype or "") and not is_quantized else None


def reported_latency(
    latency: Latency, reports: Sequence[RunReport], outputs: Sequence[TensorInfo]
) -> Latency:
    """Add a board's instruction or cycle counts, its layer times, and any non-finite outputs."""
    instructions, cycles = (
        round(fmean(counts)) if (counts := [n for r in reports if (n := _count(r, key))]) else None
        for key in ("instructions", "cycles")
    )
    layers, basis = tuple(reports[-1].layers) or None, reports[-1].facts.get("basis")
    return replace(
        latency, instructions=instructions, cycles=cycles, basis=basis, layers=layers,
        non_finite_outputs=_non_finite_outputs(reports, outputs),
    )  # fmt: skip


def _non_finite_outputs(
    reports: Sequence[RunReport], outputs: Sequence[TensorInfo]
) -> dict[str, float]:
    fractions = {}
    for report in reports:
        for key, counts in report.facts.items():
            if found := re.fullmatch(r"non_finite\.(\d+) (\d+) ([1-9]\d*)", f"{key} {counts}"):
                index, count, total = map(int, found.groups())
                name = outputs[index].name if index < len(outputs) else str(index)
                fractions[name] = count / total
    return fractions


def footprint(reports: Sequence[RunReport]) -> Footprint:
    """Return the memory of the process that took the most."""
    largest = max(reports, key=lambda report: _count(report, "peak_rss_bytes") or 0)
    return Footprint(**{key: _count(largest, key) for key in _SIZES})


def _precision(target: Target, report: RunReport, stored: str | None) -> str | None:
    facts = report.facts
    if "precision" in facts or report.status != "ok":
        return facts.get("precision")
    if "float32_as" in facts:
        return {"float32": facts["float32_as"], "float16": "float16"}.get(stored or "")
    # Most CPUs widen float16, and the runtimes do not report that.
    return stored if target.accelerator == "cpu" and stored != "float16" else None


def _providers(target: Target, report: RunReport) -> dict[str, int] | None:
    nodes, on_cpu = _count(report, "nodes"), _count(report, "nodes_on_cpu")
    if nodes is None or on_cpu is None:
        return None
    keys = [key for key in report.facts if key.startswith("provider.")]
    reported = {key.removeprefix("provider."): _count(report, key) or 0 for key in keys}
    return (reported or {target.accelerator: nodes - on_cpu}) | {"cpu": on_cpu}


def _cpu_nodes(report: RunReport) -> tuple[str, ...] | None:
    names = report.facts.get("cpu_nodes")
    return None if names is None else tuple(map(unquote, names.split()))


def _count(report: RunReport, key: str) -> int | None:
    return int(report.facts[key]) if report.facts.get(key, "").isdecimal() else None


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
    info, scenarios = executor.device.info, latency_scenarios(method, measurement.threads)

    def report_progress(index: int, report: RunReport) -> None:
        on_progress((index + _fraction_done(report, scenarios[index])) / len(scenarios))

    try:
        processes = executor.run_all(measurement.deployment, scenarios, report_progress)
    except RunsInterrupted as interrupt:
        if not method.duration_s:
            raise
        if not interrupt.processes:
            raise KeyboardInterrupt("No inference had been timed yet.") from interrupt
        shortened = _shortened(result, method, interrupt.processes)
        partial = conclude(shortened, method, interrupt.processes, info)
        raise MeasurementInterrupted(partial) from interrupt
    except DeviceError as error:
        return replace(result, status="failed", error=str(error))
    return conclude(result, method, processes, info)


def _shortened(result: Result, method: Method, processes: Sequence[Process]) -> Result:
    """Make the method show what really ran, so that the result cannot pass for a full run."""
    assert method.duration_s is not None
    slice_s = method.duration_s / method.processes
    samples_ns = processes[-1].report.samples_ns
    last_s = max(sum(samples_ns) / 1e9, len(samples_ns) * (method.interval_ms or 0) / 1000)
    timed_s = slice_s * (len(processes) - 1) + min(last_s or slice_s, slice_s)
    timed, planned = format_duration(timed_s), format_duration(method.duration_s)
    method = replace(method, duration_s=round(timed_s, 3), processes=len(processes))
    warnings = *result.warnings, f"Interrupted after {timed} of {planned}."
    return replace(result, method=method, warnings=warnings)


def conclude(
    result: Result, method: Method, processes: Sequence[Process], info: DeviceInfo
) -> Result:
    """Add what some processes found to a result. Only the last of them may have failed."""
    reports = [process.report for process in processes]
    result = _with_status(result, method, reports)
    target = result.target
    assert target is not None
    if result.status != "ok":  # timings from the processes that survived would flatter the model
        return result
    memory, max_bytes = footprint(reports), method.max_memory_bytes
    if max_bytes and (memory.peak_rss_bytes or 0) > max_bytes:
        error = over_memory_limit(memory.peak_rss_bytes or 0, max_bytes)
        return replace(result, status="out_of_memory", error=error)
    source = "emulated" if any("emulated" in r.facts for r in reports) else info.source
    latency = summarise(processes, source, target.batch)
    latency = reported_latency(latency, reports, result.model.outputs)
    return replace(
        result,
        warnings=(*result.warnings, *timing_warnings(latency, reports, method, target, info)),
        latency=latency,
        footprint=memory,
    )


def conclude_untimed(result: Result, method: Method, report: RunReport) -> Result:
    """Add what a process that timed nothing reported: how it ended, and what it ran on."""
    result = _with_status(result, method, [report])
    assert result.target is not None
    notes = filter(None, (*report.warnings, accelerator_shortfall(result.target)))
    return replace(result, warnings=(*result.warnings, *notes)) if result.status == "ok" else result


def _with_status(result: Result, method: Method, reports: Sequence[RunReport]) -> Result:
    assert result.target is not None
    target = reported_target(result.target, reports[0], stored_precision(result.static))
    if (last := reports[-1]).status != "ok":
        image = footprint([last]) if "flash_bytes" in last.facts else None
        status = last.status or "failed"
        return replace(result, status=status, error=last.error, target=target, footprint=image)
    if method.require_accelerator and (shortfall := accelerator_shortfall(target)):
        rejection = f"{shortfall} --require-accelerator forbids that."
        return replace(result, status="failed", error=rejection, target=target)
    return replace(result, target=target)


def _fraction_done(report: RunReport, scenario: LatencyScenario) -> float:
    """Estimate a process's progress, counting loading and warm-up as the first 40%."""
    if not report.samples_ns:
        return 0.0 if report.first_ns is None else 0.2
    count = len(report.samples_ns)
    timed = count / (scenario.runs or scenario.min_runs)
    if scenario.runs is None:
        spent_s = max(sum(report.samples_ns) / 1e9, count * scenario.interval_s)
        timed = min(timed, spent_s / (scenario.duration_s or scenario.min_s))
    return 0.4 + 0.6 * min(timed, 1.0)

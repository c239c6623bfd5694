"""Turn the runners' reports into the sections of a result."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import get_args
from urllib.parse import unquote

from profiler_cli.core import record
from profiler_cli.core.errors import listing
from profiler_cli.core.record import (
    Footprint,
    Latency,
    Method,
    ModelInfo,
    Result,
    Target,
    TensorInfo,
)
from profiler_cli.devices.driver import DeviceInfo
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.watchdog import over_memory_limit
from profiler_cli.measure.timing.audio import with_real_time_factor
from profiler_cli.measure.timing.executor import Process
from profiler_cli.measure.timing.generation import has_whole_generations, summarise_generations
from profiler_cli.measure.timing.statistics import summarise
from profiler_cli.measure.timing.warnings import accelerator_shortfall, timing_warnings

_SIZES = (
    *("peak_rss_bytes", "baseline_rss_bytes", "load_growth_bytes", "total_growth_bytes"),
    *("flash_bytes", "ram_bytes", "stack_bytes", "flash_over_bytes", "ram_over_bytes"),
    *("peak_device_bytes", "required_ram_bytes"),
)
#: An output's position, how many of its elements are not finite, and how many it has.
_NON_FINITE = re.compile(r"non_finite\.(\d{1,19}) (\d{1,19}) ([1-9]\d{0,18})")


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
        partitions=_count(report, "partitions"),
        cpu_reasons=_cpu_reasons(report),
        copies=next((kind for kind in get_args(record.Copies) if kind == copies), None),
    )


def reported_source(reports: Sequence[RunReport], info: DeviceInfo) -> record.Source:
    """Return whether some processes ran on the device itself, or on an emulator."""
    return "emulated" if any("emulated" in report.facts for report in reports) else info.source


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
    instructions, cycles, stalls, waits = (
        round(fmean(n))
        if (n := [c for r in reports if (c := _count(r, key)) is not None])
        else None
        for key in ("instructions", "cycles", "stall_cycles", "flash_wait_cycles")
    )
    ratios = [reports[-1].facts.get(f"time_{end}_ratio") for end in ("low", "high")]
    low, high = (float(ratio or 0) * latency.mean_ms for ratio in ratios)
    layers = next((tuple(r.layers) for r in reversed(reports) if r.layers), None)
    basis = reports[-1].facts.get("basis")
    return replace(
        latency, instructions=instructions, cycles=cycles, basis=basis, layers=layers,
        stall_cycles=stalls, flash_wait_cycles=waits, range_ms=(low, high) if high else None,
        non_finite_outputs=_non_finite_outputs(reports, outputs),
    )  # fmt: skip


def _non_finite_outputs(
    reports: Sequence[RunReport], outputs: Sequence[TensorInfo]
) -> dict[str, float]:
    fractions = {}
    for report in reports:
        for key, counts in report.facts.items():
            if found := _NON_FINITE.fullmatch(f"{key} {counts}"):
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


def _cpu_reasons(report: RunReport) -> dict[str, str] | None:
    if "cpu_reasons" not in report.facts:
        return None
    pairs = (word.partition("=") for word in report.facts["cpu_reasons"].split())
    return {unquote(node): unquote(reason) for node, _, reason in pairs}


def _count(report: RunReport, key: str) -> int | None:
    return int(report.facts[key]) if report.facts.get(key, "").isdecimal() else None


def conclude(
    result: Result, method: Method, processes: Sequence[Process], info: DeviceInfo
) -> Result:
    """Add what some processes found to a result. Only the last of them may have failed."""
    reports = [process.report for process in processes]
    result = with_status(result, method, reports)
    target = result.target
    assert target is not None
    if result.status != "ok":  # timings from the processes that survived would flatter the model
        return result
    if result.decoder and not all(has_whole_generations(r, result.decoder) for r in reports):
        return replace(result, status="failed", error="The runner sent no whole generation.")
    latency = summarise(processes, reported_source(reports, info), target.batch)
    outputs = result.model.outputs
    if result.decoder:  # a runner checks a decoder's logits alone
        outputs = (TensorInfo("logits", None, None),)
    latency = reported_latency(latency, reports, outputs)
    result = replace(
        result,
        warnings=(*result.warnings, *timing_warnings(latency, reports, method, target, info)),
        latency=latency,
        footprint=footprint(reports),
        generation=summarise_generations(reports, result.decoder, latency)
        if result.decoder
        else None,
    )
    return with_real_time_factor(result, reports)


def conclude_untimed(result: Result, method: Method, report: RunReport) -> Result:
    """Add what a process that timed nothing reported: how it ended, and what it ran on."""
    result = with_status(result, method, [report])
    assert result.target is not None
    notes = filter(None, (*report.warnings, accelerator_shortfall(result.target)))
    return replace(result, warnings=(*result.warnings, *notes)) if result.status == "ok" else result


def with_status(result: Result, method: Method, reports: Sequence[RunReport]) -> Result:
    """Add how some processes ended, and what they ran on."""
    assert result.target is not None
    target = reported_target(result.target, reports[0], stored_precision(result.static))
    if (last := reports[-1]).status != "ok":
        image = footprint([last]) if "flash_bytes" in last.facts else None
        status = last.status or "failed"
        return replace(result, status=status, error=last.error, target=target, footprint=image)
    if method.require_accelerator and (shortfall := accelerator_shortfall(target)):
        rejection = f"{shortfall} --require-accelerator forbids that."
        return replace(result, status="failed", error=rejection, target=target)
    if method.require_accelerator and "fixed_dims" in last.facts and result.model.defaulted_dims:
        return replace(result, status="failed", error=_open_sizes(result.model), target=target)
    peak_bytes, max_bytes = footprint(reports).peak_rss_bytes or 0, method.max_memory_bytes
    if max_bytes and peak_bytes > max_bytes:
        error = over_memory_limit(peak_bytes, max_bytes)
        return replace(result, status="out_of_memory", error=error, target=target)
    return replace(result, target=target)


def _open_sizes(model: ModelInfo) -> str:
    return (
        f"The accelerator takes only fixed shapes, and the file leaves "
        f"{listing(model.defaulted_dims)} open. Fix that in the file. If your app sets the sizes "
        "when it loads the model, give them with --batch, --dim or --shape."
    )

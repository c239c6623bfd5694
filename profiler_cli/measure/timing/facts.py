"""From the facts that runners send to the `target` and `footprint` sections."""

import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import get_args
from urllib.parse import unquote

from profiler_cli.core.record import Copies, Footprint, Latency, Share, Static, Target, TensorInfo
from profiler_cli.devices.protocol import RunReport

_SIZES: tuple[str, ...] = (
    "peak_rss_bytes",
    "baseline_rss_bytes",
    "load_growth_bytes",
    "total_growth_bytes",
)
_SIZES += ("flash_bytes", "ram_bytes", "stack_bytes", "flash_over_bytes", "ram_over_bytes")
_SIZES += ("peak_device_bytes",)


def told_target(target: Target, report: RunReport, stored: str | None = None) -> Target:
    """Add the runtime that really ran, and what it made of a model whose type is `stored`."""
    nodes, on_cpu = _count(report, "nodes"), _count(report, "nodes_on_cpu")
    accelerated: Share | None = None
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
        copies=next(
            (each for each in get_args(Copies) if each == report.facts.get("copies")), None
        ),
    )


def stored_precision(static: Static | None) -> str | None:
    """Return the one type of a model's convolutions and matrix products, if the file settles it."""
    layers = [layer for layer in static.layers if layer.macs and layer.outputs] if static else []
    types = {layer.outputs[0].dtype for layer in layers}
    if static is None or len(types) != 1:
        return None
    (own,) = types
    if own in ("int8", "uint8"):
        return "int8"
    # Where weights are quantized under float layers, each runtime chooses the kernels.
    has_narrow_weights = (static.weight_bytes or 0) < 2 * (static.parameters or 0)
    is_quantized = has_narrow_weights or any("quantize" in x.op.lower() for x in static.layers)
    return own if "float" in (own or "") and not is_quantized else None


def told_latency(
    latency: Latency, reports: Sequence[RunReport], outputs: Sequence[TensorInfo]
) -> Latency:
    """Add what a microcontroller counted, each operator's time, and which outputs are broken."""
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


def _precision(target: Target, report: RunReport, own: str | None) -> str | None:
    facts = report.facts
    if "precision" in facts or report.status != "ok":
        return facts.get("precision")
    if "float32_as" in facts:
        return facts["float32_as"] if own == "float32" else own if own == "float16" else None
    # Most CPUs widen float16, and the runtimes do not tell.
    return own if target.accelerator == "cpu" and own != "float16" else None


def _providers(target: Target, report: RunReport) -> dict[str, int] | None:
    nodes, on_cpu = _count(report, "nodes"), _count(report, "nodes_on_cpu")
    if nodes is None or on_cpu is None:
        return None
    keys = [key for key in report.facts if key.startswith("provider.")]
    told = {key.removeprefix("provider."): _count(report, key) or 0 for key in keys}
    return (told or {target.accelerator: nodes - on_cpu}) | {"cpu": on_cpu}


def _cpu_nodes(report: RunReport) -> tuple[str, ...] | None:
    names = report.facts.get("cpu_nodes")
    return None if names is None else tuple(map(unquote, names.split()))


def _count(report: RunReport, key: str) -> int | None:
    return int(report.facts[key]) if report.facts.get(key, "").isdecimal() else None

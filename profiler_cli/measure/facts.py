"""From the facts that runners send to the `target` and `footprint` sections."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from profiler_cli.devices.protocol import RunReport
from profiler_cli.record import Footprint, Latency, Share, Target

_SIZES: tuple[str, ...] = (
    "peak_rss_bytes",
    "baseline_rss_bytes",
    "load_growth_bytes",
    "total_growth_bytes",
)
_SIZES += ("flash_bytes", "ram_bytes", "stack_bytes", "flash_over_bytes", "ram_over_bytes")


def told_target(target: Target, report: RunReport) -> Target:
    """Add the runtime that really ran, and what its accelerator took."""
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
    )


def told_latency(latency: Latency, reports: Sequence[RunReport]) -> Latency:
    """Add what a microcontroller counted, and each operator's time."""
    instructions, cycles = (
        round(fmean(counts)) if (counts := [n for r in reports if (n := _count(r, key))]) else None
        for key in ("instructions", "cycles")
    )
    layers, basis = tuple(reports[-1].layers) or None, reports[-1].facts.get("basis")
    return replace(latency, instructions=instructions, cycles=cycles, basis=basis, layers=layers)


def footprint(reports: Sequence[RunReport]) -> Footprint:
    """Return the memory of the process that took the most."""
    largest = max(reports, key=lambda report: _count(report, "peak_rss_bytes") or 0)
    return Footprint(**{key: _count(largest, key) for key in _SIZES})


def _count(report: RunReport, key: str) -> int | None:
    return int(report.facts[key]) if report.facts.get(key, "").isdecimal() else None

"""The JSON that github-action-benchmark and Bencher read, to track figures from commit to commit.

Neither has a place for how a figure came about. So a partial count is left out, and a time that
was not measured, or an upper bound, gets a name of its own.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from profiler_cli.core.record import Record, Result
from profiler_cli.report.document import printable
from profiler_cli.report.labels import is_partly_estimated, series_names, time_source

_NS_IN_MS = 1e6


class _Metric(NamedTuple):
    #: Bencher's slug, where it has the measure built in.
    name: str
    unit: str
    value: float
    bounds: tuple[float, float] | None = None
    higher_is_better: bool = False


def render_github_benchmark(record: Record) -> str:
    """Return the input of the tool `customSmallerIsBetter`, which leaves out what should be big."""
    entries = []
    for name, result in _subjects(record):
        target = result.target
        facts = (
            [target.adapter or target.processor, target.runtime, target.runtime_version]
            if target
            else []
        )
        if result.point and result.point.reused:
            facts.append("(reused)")
        for metric in (each for each in _metrics(result) if not each.higher_is_better):
            entry = {"name": f"{name}: {metric.name}", "unit": metric.unit, "value": metric.value}
            if metric.bounds:
                entry["range"] = f"± {(metric.bounds[1] - metric.bounds[0]) / 2:.3g}"
            if target:
                entry["extra"] = printable(" ".join(filter(None, facts)))
            entries.append(entry)
    return json.dumps(entries, indent=2) + "\n"


def render_bencher(record: Record) -> str:
    """Return the Bencher Metric Format, whose latency is in nanoseconds."""
    benchmarks: dict[str, dict[str, dict[str, float]]] = {}
    for name, result in _subjects(record):
        for metric in _metrics(result):
            scale = _NS_IN_MS if metric.unit == "ms" else 1
            values = dict(zip(("lower_value", "upper_value"), metric.bounds or (), strict=False))
            values = {"value": metric.value, **values}
            benchmarks.setdefault(name, {})[metric.name] = {k: v * scale for k, v in values.items()}
    return json.dumps(benchmarks, indent=2) + "\n"


def _subjects(record: Record) -> Iterator[tuple[str, Result]]:
    """Of a comparison, only B is the commit's own."""
    results = [record.results[each.b] for each in record.comparisons or ()] or record.results
    for name, result in zip(series_names(results), results, strict=True):
        if result.status == "ok":
            source = (time_source(result) or "measured") + ", partial" * is_partly_estimated(result)
            yield printable(name if source == "measured" else f"{name} ({source})"), result


def _metrics(result: Result) -> Iterator[_Metric]:
    if latency := result.latency:
        # The mean, since the interval is the mean's.
        yield _Metric("latency", "ms", latency.mean_ms, latency.ci95_ms)
        if latency.throughput_per_s:
            yield _Metric("throughput", "items/s", latency.throughput_per_s, higher_is_better=True)
    if result.training:
        yield _Metric("training-step", "ms", result.training.step_ms)
    if result.energy:
        yield _Metric("energy", "mJ", result.energy.inference_mj, result.energy.ci95_mj)
    for metric in result.evaluation.metrics if result.evaluation else ():
        if (score := (result.quality or {}).get(metric.name)) is not None:
            is_noise = result.evaluation and result.evaluation.is_generated
            name = f"{'generated-inputs' if is_noise else 'quality'}-{printable(metric.name)}"
            yield _Metric(name, metric.unit, score, metric.ci95, metric.better == "higher")
    figures = [
        ("file-size", "bytes", result.model.file_bytes),
        ("peak-rss", "bytes", result.footprint.peak_rss_bytes if result.footprint else None),
    ]
    if (static := result.static) and static.totals != "partial":
        bound = "" if static.exact else f"-{static.totals.replace('_', '-')}"
        figures += [
            (f"macs{bound}", "MACs", static.macs),
            (f"arena{bound}", "bytes", static.arena_bytes),
        ]
    if image := result.footprint:
        figures += [("flash", "bytes", image.flash_bytes), ("ram", "bytes", image.ram_bytes)]
    figures.append(("instructions", "instructions", latency.instructions if latency else None))
    if memory := result.memory:
        figures.append(("planned-arena", "bytes", memory.arena_bytes))
        figures.append(("tflm-arena", "bytes", memory.tflm.arena_bytes if memory.tflm else None))
    yield from (_Metric(name, unit, value) for name, unit, value in figures if value is not None)

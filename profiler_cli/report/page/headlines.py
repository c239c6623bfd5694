"""The few figures that answer a command's question."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from profiler_cli.core.record import Record, Result, Source
from profiler_cli.report import cells, verdicts
from profiler_cli.report.cells import counted, mark
from profiler_cli.report.labels import have_same_sizes, sized_name
from profiler_cli.report.page import figures
from profiler_cli.report.page.contents import counted_models
from profiler_cli.report.quality import (
    format_score,
    main_metric,
    measured_on,
    score_of,
    share_items,
)
from profiler_cli.report.ranking import Standing, by_latency, by_throughput, leaders

_MOST_EACH = 3


class Headline(NamedTuple):
    """One figure in large type. A time has its source."""

    title: str
    value: str
    remarks: Sequence[str] = ()
    source: Source | None = None


def headlines(record: Record, names: Mapping[str, str]) -> Iterator[Headline]:
    """Yield the figures, the most telling first."""
    results = record.results
    labels = figures.brief_labels(results, names) if len(results) > 1 else [""] * len(results)
    named = list(zip(labels, results, strict=True))
    for each in (record.calibrations or ())[:_MOST_EACH]:
        remarks = [f"{each.runtime}, {each.dtype}", f"on {each.networks:,} held-out networks"]
        yield Headline("Median error", f"{each.median_error:.1%}", remarks, each.source)
    yield from _change(record)
    if record.sweep and record.sweep.chosen is not None:
        yield _goal(record.sweep.goal or "", *named[record.sweep.chosen])
    yield from _quality(named)
    is_mixed = bool(record.sweep and (len(record.sweep.rankings) > 1 or record.sweep.unranked))
    yield from _timings([pair for pair in named if pair[1].latency], is_mixed)
    for name, result in named[:_MOST_EACH]:
        yield from _training(name, result)
        yield from _memory(name, result)
    if len(results) == 1:
        yield from _footprint(results[0])
        yield from _weights(results[0])
    yield from _costs(results, names)


def _change(record: Record) -> Iterator[Headline]:
    if not record.comparisons or len(record.comparisons) > 1:
        return
    (comparison,) = record.comparisons
    timed = record.results[comparison.b].latency
    if (latency := comparison.latency) and timed:
        remark = "no interval from one process"
        if latency.interval:
            low, high = (f"{bound - 1:+.1%}" for bound in latency.interval)
            remark = f"{verdicts.confidence(latency.confidence)} interval: {low} to {high}"
        yield Headline("Change in latency", f"{latency.ratio - 1:+.1%}", [remark], timed.source)
    for title, field in (("latency", "expected_ms"), ("training step", "step_ms")):
        if (ratio := comparison.ratios.get(field)) is not None:
            yield Headline(f"Change in {title}", f"{ratio - 1:+.1%}", ["B against A"], "estimated")
    for title, field in (("file size", "file_bytes"), ("MACs", "macs")):
        if (ratio := comparison.ratios.get(field)) is not None:
            yield Headline(f"Change in {title}", f"{ratio - 1:+.1%}", ["B against A"])


def _quality(named: Sequence[tuple[str, Result]]) -> Iterator[Headline]:
    metric = main_metric([result for _, result in named])
    if metric is None:
        return
    scored = [
        (score, name, measured_on(result, metric.name))
        for name, result in named
        if result.evaluation and (score := score_of(result, metric)[0]) is not None
    ]
    title = metric.name
    results = [result for _, result in named]
    if (
        len(scored) > _MOST_EACH
        and share_items(results)
        and have_same_sizes(results, per_item=True)
    ):
        choose = max if metric.better == "higher" else min
        title, scored = f"Best {title}", [choose(scored, key=lambda each: each[0])]
    for score, name, basis in scored[:_MOST_EACH]:
        yield Headline(title, format_score(metric, score), [name, basis])


def _timings(timed: Sequence[tuple[str, Result]], is_mixed: bool) -> Iterator[Headline]:
    """Give each of a few results, and of many that did the same work, the best by kind of time."""
    results = [result for _, result in timed]
    is_ranked = len(timed) > _MOST_EACH and have_same_sizes(results) and not is_mixed
    if not is_ranked:
        yield from (_latency("", name, result) for name, result in timed[:_MOST_EACH])
    if is_mixed or not have_same_sizes(results, per_item=True):
        return
    for source in figures.sources_of(results):
        alike = [(name, r) for name, r in timed if r.latency and r.latency.source == source]
        if is_ranked:
            yield _latency("Lowest latency", *_leader(alike, by_latency))
        name, result = _leader(alike, by_throughput)
        has_batches = len({r.target.batch for _, r in alike if r.target}) > 1
        has_rate = result.latency and result.latency.throughput_per_s
        if has_rate and not figures.partial_mark(result) and (has_batches or len(timed) == 1):
            yield _throughput("Highest throughput" if has_batches else "Throughput", name, result)


def _leader(
    named: Sequence[tuple[str, Result]], standing: Callable[[Result], Standing]
) -> tuple[str, Result]:
    best, *tied = leaders({place: standing(result) for place, (_, result) in enumerate(named)})
    name, result = named[best]
    return name + f", tied with {counted(len(tied), 'other')}" * bool(tied), result


def _goal(goal: str, name: str, result: Result) -> Headline:
    best = f"best {goal}" + " within the budgets" * bool(result.budgets)
    if goal == "throughput":
        return _throughput(best.capitalize(), name, result)
    return _latency(best.capitalize() if goal == "latency" else f"At the {best}", name, result)


def _throughput(title: str, name: str, result: Result) -> Headline:
    assert result.latency
    rate = f"{cells.figure(result.latency.throughput_per_s)} items/s"
    return Headline(title, rate, [name, verdicts.budget_mark(result)], result.latency.source)


def _latency(title: str, name: str, result: Result) -> Headline:
    latency = result.latency
    assert latency
    statistic, spread = "mean", ""
    if result.estimate:
        statistic, interval = "expected", figures.mean_interval(result)
        spread = " to ".join(map(cells.figure, interval)) + " ms" if interval else "partial"
    elif latency.median_ms:
        statistic = "median"
        spread = f"p90 {cells.figure(latency.p90_ms)} ms" + ", noisy" * bool(latency.noisy)
    remarks = [name, ", ".join(filter(None, (statistic, spread))), verdicts.budget_mark(result)]
    time = figures.time_text(result, figures.typical_ms(result))
    return Headline(title or "Latency", time, remarks, latency.source)


def _training(name: str, result: Result) -> Iterator[Headline]:
    if (training := result.training) is None:
        return
    more, source = ">" * training.partial, training.source
    likely = "partial" if training.partial else "{} to {} ms"
    remarks = [
        name,
        f"batch {training.batch:,}, {likely.format(*map(cells.figure, training.range_ms))}",
    ]
    yield Headline("Training step", f"{more}{cells.figure(training.step_ms)} ms", remarks, source)
    largest = f"largest batch {cells.exact(training.largest_batch)}"
    yield Headline("Memory", more + cells.size(training.peak_bytes), [name, largest], source)
    if possible := [point for point in training.points if point.fits is not False]:
        best = max(possible, key=lambda point: point.speedup)
        how = counted(best.workers, "worker") + f", by {best.exchange}" * (best.workers > 1)
        yield Headline("Best speed-up", f"{best.speedup:,.2f}x", [name, how], source)


def _memory(name: str, result: Result) -> Iterator[Headline]:
    if fit := result.fit:
        old, new = (
            needs.exported_bytes or (needs.tflm.arena_bytes if needs.tflm else None)
            for needs in (fit.before, fit.after)
        )
        if new:
            runtime = "in mprof's C" if fit.after.exported_bytes else "in TFLite Micro"
            yield Headline("RAM", cells.size(new), [name, runtime, f"from {cells.size(old)}"])
        for title, field, write in (
            ("Activations", "arena_bytes", cells.size),
            ("File", "file_bytes", cells.size),
            ("MACs", "macs", cells.count),
        ):
            before, after = (write(getattr(needs, field)) for needs in (fit.before, fit.after))
            yield Headline(title, after, [name, f"from {before}"])
    elif memory := result.memory:
        standing = "proven optimal" if memory.optimal else "not proven optimal"
        standing += mark(result.static) if result.static else ""
        yield Headline("Arena", cells.size(memory.arena_bytes), [name, standing])
        peak = f"at step {memory.peak_step:,}"
        yield Headline("Lower bound", cells.size(memory.lower_bound_bytes), [name, peak])
        each = counted(len(memory.buffers), "tensor" if result.static else "buffer")
        yield Headline("With no reuse", cells.size(memory.no_reuse_bytes), [name, each])
    elif export := result.export:
        yield Headline("RAM", cells.size(export.arena_bytes), [name, "one static arena"])
        yield Headline("Flash", cells.size(export.weight_bytes), [name, "weights, without code"])


def _footprint(result: Result) -> Iterator[Headline]:
    if result.conversion and not result.target:
        before = f"from {cells.size(result.conversion.source.file_bytes)}"
        yield Headline("Converted file", cells.size(result.model.file_bytes), [before])
    if used := result.footprint:
        sizes = {"Peak RSS": used.peak_rss_bytes, "Flash": used.flash_bytes, "RAM": used.ram_bytes}
        yield from (Headline(title, cells.size(size)) for title, size in sizes.items() if size)
    if result.energy:
        used_mj = f"{cells.figure(result.energy.inference_mj)} mJ"
        bounds = " to ".join(map(cells.figure, result.energy.ci95_mj or ()))
        remarks = ["an inference", bounds and f"95% interval: {bounds}"]
        yield Headline("Energy", used_mj, remarks, "measured")


def _weights(result: Result) -> Iterator[Headline]:
    if weights := result.weights:
        if weights.values:
            zeros = cells.share(weights.zeros, weights.values)
            yield Headline("Sparsity", zeros, ["of kernels and tables"])
        before = f"from {cells.size(weights.weight_bytes)}"
        yield Headline("Compressed weights", cells.size(weights.compressed_bytes), [before])


def _costs(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Headline]:
    if any(result.fit or result.memory or result.export for result in results):
        return
    models = [(r, r.static) for r in counted_models(results, names).values() if r.static]
    if len(models) == 1:
        ((result, static),) = models
        weights = f"in {cells.size(static.weight_bytes)}"
        yield Headline("Parameters", cells.count(static.parameters), [weights])
        flops = f"{cells.count(static.flops)} FLOPs{mark(static)}"
        yield Headline("MACs" + mark(static), cells.count(static.macs), [flops])
        if not result.target:
            peak = f"{cells.size(static.peak_live_bytes)} alive at the peak"
            yield Headline("Arena" + mark(static), cells.size(static.arena_bytes), [peak])
            kinds = f"of {counted(len(static.operators), 'kind')}" * bool(static.operators)
            yield Headline("Layers", f"{len(static.layers):,}", [kinds])
    elif not any(result.target for result in results) and have_same_sizes(results):
        exact = [(sized_name(result, names), static) for result, static in models if static.exact]
        among = "of those with exact totals" * (len(exact) < len(models))
        for title, field, write in (
            ("Fewest MACs", "macs", cells.count),
            ("Smallest weights", "weight_bytes", cells.size),
            ("Smallest arena", "arena_bytes", cells.size),
        ):
            known = [(v, name) for name, s in exact if (v := getattr(s, field)) is not None]
            if known:
                yield Headline(title, write(min(known)[0]), [min(known)[1], among])

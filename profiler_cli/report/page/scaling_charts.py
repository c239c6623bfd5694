"""Curves over batch sizes, thread counts and the workers of a training run."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from profiler_cli.core.record import Result, Source, Training
from profiler_cli.report import cells
from profiler_cli.report.document import Heading
from profiler_cli.report.labels import LabelParts, label, label_parts, titled, without
from profiler_cli.report.page import figures
from profiler_cli.report.page.contents import MAX_CHOICES
from profiler_cli.report.page.figures import Bar, ChartPoint, Figure, LegendEntry, Series

_Curve = tuple[str, Source, list[Result]]


def charts(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[list[Figure]]:
    """Yield a chart for each setting that the results vary."""
    for setting in ("batch", "threads"):
        curves = _curves(results, names, setting)
        # A chart has as many curves as there are colours.
        starts = range(0, len(curves), len(figures.COLOURS))[: MAX_CHOICES + 1]
        pages = [curves[start : start + len(figures.COLOURS)] for start in starts]
        yield [_over(setting, page, "Latency", "Mean, ms", _latency) for page in pages]
        if setting == "batch":
            yield [_over(setting, page, "Throughput", "Items/s", _throughput) for page in pages]
    yield list(_searches(results, names))
    trained = titled((result for result in results if result.training), names)
    runs = [(title, result.training) for title, result in trained if result.training]
    yield [_speedup(title, training) for title, training in runs if training.points]
    yield [_step(title, training) for title, training in runs]


def _curves(results: Sequence[Result], names: Mapping[str, str], setting: str) -> list[_Curve]:
    """Gather the results that differ in nothing but one setting."""
    groups: dict[tuple[LabelParts, Source], list[Result]] = {}
    for result in results:
        if result.latency and result.target and getattr(result.target, setting):
            *parts, (joint, last) = label_parts(without(result, setting), names)
            title = *parts, (joint, last + figures.partial_mark(result))
            groups.setdefault((title, result.latency.source), []).append(result)
    varied = {
        key: sorted(group, key=lambda result: getattr(result.target, setting))
        for key, group in groups.items()
        if len({getattr(result.target, setting) for result in group}) > 1
    }
    titles = figures.briefly([parts for parts, _ in varied])
    return [(title, key[1], varied[key]) for title, key in zip(titles, varied, strict=True)]


def _latency(result: Result, x: int, name: str) -> ChartPoint | None:
    assert result.latency
    ms = result.latency.mean_ms
    return ChartPoint(x, ms, [name, figures.time_text(result, ms)], figures.mean_interval(result))


def _throughput(result: Result, x: int, name: str) -> ChartPoint | None:
    assert result.latency
    rate, interval = result.latency.throughput_per_s, figures.mean_interval(result)
    if rate is None:
        return None
    # An interval of times that reaches zero puts no limit on the rate.
    work = rate * result.latency.mean_ms
    rates = (work / interval[1], work / interval[0]) if interval and min(interval) > 0 else None
    return ChartPoint(x, rate, [name, f"{cells.number(rate)} items/s"], rates)


def _over(
    setting: str,
    curves: Sequence[_Curve],
    metric: str,
    unit: str,
    point: Callable[[Result, int, str], ChartPoint | None],
) -> Figure:
    series, counts = [], []
    for title, source, results in curves:
        xs = [getattr(result.target, setting) for result in results]
        points = map(point, results, xs, (f"{title}, {setting} {x}" for x in xs))
        series.append(Series(title, source, list(filter(None, points))))
        counts += xs
    traces, keys = figures.plotted(series, joined=True)
    sources = list(dict.fromkeys(curve.source for curve in series))
    layout = {
        "xaxis": figures.count_axis(setting.title(), counts),
        "yaxis": figures.axis(unit, (point.y for curve in series for point in curve.points)),
    }
    span = " to ".join(dict.fromkeys((curves[0][0], curves[-1][0])))
    drawn = [result for *_, results in curves for result in results]
    partial = max(map(figures.partial_mark, drawn))
    heading = Heading(f"{metric} by {setting}", ", ".join(sources) + partial)
    return Figure(heading, traces, layout, figures.whiskers_text(drawn), keys, choice=span)


def _searches(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Figure]:
    searches = {
        (label(without(r, "batch"), names), r.batch_search): t.source
        for r in results
        if r.batch_search and r.target and (t := r.latency)
    }
    for (title, search), source in searches.items():
        points = [
            ChartPoint(t.batch, held / 2**20, [f"Batch {t.batch:,}: {cells.size(held)}", t.status])
            for t in sorted(search.trials, key=lambda trial: trial.batch)
            if t.status == "ok" and (held := t.peak_rss_bytes)
        ]
        if not points:
            continue
        batches, limit_mib = [point.x for point in points], search.max_memory_bytes / 2**20
        traces, keys = figures.plotted([Series("Trials that ran", source, points)], joined=True)
        traces.append(figures.guide([batches[0], batches[-1]], [limit_mib] * 2))
        limit = f"Limit: {cells.size(search.max_memory_bytes)}"
        keys.append(LegendEntry(limit, figures.INK, "line"))
        layout = {
            "xaxis": figures.axis("Batch", batches, log_from=8),
            "yaxis": figures.axis("Peak RSS, MiB"),
        }
        heading = Heading("Search for the largest batch", f"{title}, {source}")
        yield Figure(heading, traces, layout, search.limited_by, keys)


def _training_remark(title: str, training: Training) -> str:
    return f"{title}, {training.source}" + (", partial" if training.partial else "")


def _speedup(title: str, training: Training) -> Figure:
    by_exchange: dict[str, list[ChartPoint]] = {}
    for step in sorted(training.points, key=lambda step: step.workers):
        lines = [f"{step.exchange} on {step.workers:,}: {step.speedup:,.2f}x"]
        lines.append(f"{cells.number(step.step_ms)} ms per step")
        if step.fits is False:
            lines.append("The batch does not fit in a worker's memory.")
        point = ChartPoint(step.workers, step.speedup, lines)
        by_exchange.setdefault(step.exchange, []).append(point)
    series = [Series(name, training.source, points) for name, points in by_exchange.items()]
    traces, keys = figures.plotted(series, joined=True)
    workers = sorted({step.workers for step in training.points})
    xaxis = figures.count_axis("Workers", workers)
    speedups = [*workers, *(step.speedup for step in training.points)]
    # On like axes, perfect scaling is a straight line.
    yaxis = figures.axis("Speed-up", speedups if xaxis["type"] == "log" else (), log_from=1)
    caption = f"Throughput over that of one worker, under {training.scaling} scaling."
    if too_big := sorted({step.workers for step in training.points if step.fits is False}):
        caption += f" The batch does not fit in memory with {', '.join(map(str, too_big))}."
    return Figure(
        Heading("Training speed-up", _training_remark(title, training)),
        [figures.guide(workers, workers, color=figures.QUIET), *traces],
        {"xaxis": xaxis, "yaxis": yaxis},
        caption,
        [*keys, LegendEntry("perfect", figures.QUIET, "line")],
    )


def _step(title: str, training: Training) -> Figure:
    parts = {
        "Forward": training.forward_ms,
        "Backward, for data": training.backward_data_ms,
        "Backward, for weights": training.backward_weights_ms,
        "Update": training.update_ms,
        "Transfers": training.transfer_ms,
    }
    rows = [
        Bar(name, ms, f"{cells.number(ms)} ms", training.source) for name, ms in parts.items() if ms
    ]
    return figures.bars(Heading("One training step", _training_remark(title, training)), rows, "ms")

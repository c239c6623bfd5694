"""Charts of trade-offs: quality or throughput against latency, and B against A."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from profiler_cli.core.record import (
    Metric,
    Optimization,
    Record,
    Result,
    Source,
    SweepSummary,
    TriedCandidate,
)
from profiler_cli.core.record.quality import IDENTICAL_DB
from profiler_cli.report import cells, quality, verdicts
from profiler_cli.report.document import Heading
from profiler_cli.report.labels import label, label_parts, model_name, model_on_device, without
from profiler_cli.report.optimization import outcome_text
from profiler_cli.report.page import figures
from profiler_cli.report.page.figures import (
    Bar,
    ChartPoint,
    Figure,
    Interval,
    LegendEntry,
    Series,
    Spec,
)
from profiler_cli.report.ranking import typical_ms


def charts(record: Record, names: Mapping[str, str]) -> Iterator[list[Figure]]:
    """Yield the charts that set results against each other."""
    if record.optimization:
        yield list(_candidates(record.optimization))
    elif metric := quality.main_metric(record.results):
        yield list(_quality(record.results, metric, names))
    if record.sweep:
        yield list(_throughput(record.results, record.sweep, names))
    yield list(_changes(record, names))


def _candidates(found: Optimization) -> Iterator[Figure]:
    """Yield a search's scores against its goal, and then against the other of time and size."""
    axes: dict[str, tuple[str, Callable[[TriedCandidate], float]]] = {
        "latency": ("Median latency, ms", lambda row: row.latency_ms or 0),
        "size": ("Size, MiB", lambda row: (row.file_bytes or 0) / 2**20),
    }
    metric, rows = found.metric, [row for row in found.candidates if row.score is not None]
    for name in sorted(axes, key=lambda name: name != found.goal) if len(rows) > 1 else ():
        (title, read), points = axes[name], {}
        groups: dict[tuple[str, Source], list[ChartPoint]] = {}
        for row in rows:
            lines = [row.name, f"{cells.number(row.latency_ms)} ms, {row.source}"]
            lines += [
                cells.size(row.file_bytes),
                f"{metric.name} {quality.format_score(metric, row.score)}",
            ]
            points[row] = ChartPoint(read(row), row.score or 0, [*lines, outcome_text(row)])
            kind = row.outcome if row.outcome in ("chosen", "passed") else "misses a budget"
            groups.setdefault((kind, row.source or "measured"), []).append(points[row])
        traces, keys = figures.plotted([Series(*key, group) for key, group in groups.items()])
        if name == found.goal:
            _add_front(traces, keys, [points[row] for row in rows if row.on_front])
        layout = {
            "xaxis": figures.axis(title, map(read, rows), 8),
            "yaxis": figures.axis(metric.name),
        }
        layout["yaxis"] |= {"rangemode": "normal"}
        caption = f"Each candidate was timed briefly, and scored on {found.search_items:,} items."
        heading = Heading(f"Candidates: {metric.name} against {name}")
        yield Figure(heading, traces, layout, caption, keys, 360, is_wide=True, choice=name)


def _add_front(traces: list[Spec], keys: list[LegendEntry], best: Sequence[ChartPoint]) -> None:
    # Between two points of the front, only the faster one is available, hence the steps.
    line = figures.guide([p.x for p in best], [p.y for p in best], shape="hv")
    ring = {"symbol": "circle-open", "size": 16, "color": figures.INK}
    traces.insert(0, {**line, "mode": "lines+markers", "marker": ring})
    keys.append(LegendEntry("Pareto front", figures.INK, "line"))


def _quality(
    results: Sequence[Result], metric: Metric, names: Mapping[str, str]
) -> Iterator[Figure]:
    points, rows = {}, []
    for place, name in enumerate(figures.brief_labels(results, names)):
        score, interval = quality.score_with_interval(result := results[place], metric)
        if result.evaluation:
            text = cells.UNKNOWN if score is None else quality.format_score(metric, score)
            rows.append(Bar(name, score, text, None, interval))
        if score is not None and result.latency:
            score_text = f"{metric.name} {quality.format_score(metric, score)}"
            points[place] = _point(result, names, score, score_text, interval)
    caption = f"{metric.better.title()} is better."
    if any(result.evaluation and result.evaluation.is_generated for result in results):
        caption += " The inputs were generated, so this does not measure quality."
    if any(row.interval for row in rows):
        caption += " Whiskers are 95% intervals."
    if metric.unit == "db" and any(row.value == IDENTICAL_DB for row in rows):
        caption += f" Identical outputs count as {IDENTICAL_DB:g} dB."
    if not quality.have_same_items(results):
        caption += (
            " The scores are from different items. Only those from the same items are ranked."
        )
    if len(points) > 1:
        front = quality.quality_front(results)
        figure = _against_latency(results, names, points, front, "Quality", metric.name, caption)
        figure.layout["yaxis"] |= {"rangemode": "normal"}
        yield figure
    elif len(rows) > 1:
        yield figures.bars(Heading("Quality"), rows, metric.name, caption, overflow="first")


def _throughput(
    results: Sequence[Result], sweep: SweepSummary, names: Mapping[str, str]
) -> Iterator[Figure]:
    points = {
        place: _point(result, names, rate, f"{cells.number(rate)} items/s")
        for place, result in enumerate(results)
        if result.latency and (rate := result.latency.throughput_per_s)
    }
    # At one batch size, throughput is only latency over again.
    if len({target.batch for place in points if (target := results[place].target)}) > 1:
        figure = _against_latency(results, names, points, sweep.pareto, "Throughput", "Items/s")
        figure.layout["yaxis"] = figures.axis("Items/s", (point.y for point in points.values()))
        yield figure


def _point(
    result: Result, names: Mapping[str, str], y: float, y_text: str, interval: Interval = None
) -> ChartPoint:
    assert result.latency
    ms = typical_ms(result)
    time = f"{figures.time_text(result, ms)}, {result.latency.source}"
    lines = [label(result, names), time, y_text]
    if mark := verdicts.budget_mark(result):
        lines.append(mark.capitalize())
    return ChartPoint(ms, y, lines, interval)


def _against_latency(
    results: Sequence[Result],
    names: Mapping[str, str],
    points: Mapping[int, ChartPoint],
    front: Sequence[int],
    title: str,
    unit: str,
    caption: str = "",
) -> Figure:
    shown = [results[place] for place in points]
    groups: dict[tuple[str, Source], list[ChartPoint]] = {}
    for name, result, point in zip(_kinds(shown, names), shown, points.values(), strict=True):
        assert result.latency
        groups.setdefault((name, result.latency.source), []).append(point)
    traces, keys = figures.plotted([Series(*key, group) for key, group in groups.items()])
    if best := [points[place] for place in front if place in points]:
        _add_front(traces, keys, best)
        (source,) = figures.time_sources([results[front[0]]])
        caption += f" No other {source} point clearly beats a ringed one on both."
    layout = {
        "xaxis": figures.axis("Median latency, ms", (point.x for point in points.values()), 8),
        "yaxis": figures.axis(unit),
    }
    heading = Heading(f"{title} against latency", ", ".join(figures.time_sources(shown)))
    return Figure(heading, traces, layout, caption.strip(), keys, height_px=360, is_wide=True)


def _kinds(results: Sequence[Result], names: Mapping[str, str]) -> list[str]:
    """Name results as finely as there are colours to tell them apart."""
    if len(results) <= len(figures.COLOURS):
        return figures.brief_labels(results, names)
    models = [model_name(result, names) for result in results]
    devices = [result.target.device if result.target else "" for result in results]
    unbatched = [label_parts(without(result, "batch"), names) for result in results]
    pairs = list(map(model_on_device, models, devices))
    for kinds in (unbatched, pairs, [p[:1] for p in pairs], [p[1:] for p in pairs]):
        if len(distinct := list(dict.fromkeys(kinds))) <= len(figures.COLOURS):
            brief = dict(zip(distinct, figures.briefly(distinct), strict=True))
            return [brief[kind] for kind in kinds]
    return ["Results"] * len(results)


def _changes(record: Record, names: Mapping[str, str]) -> Iterator[Figure]:
    compared = [
        (comparison, comparison.latency)
        for comparison in record.comparisons or ()
        if comparison.latency
    ]
    if not compared:
        return
    compared.sort(key=lambda pair: -pair[1].ratio)
    sides = [record.results[comparison.b] for comparison, _ in compared]
    rows = [
        Bar(
            name,
            100 * (latency.ratio - 1),
            f"{latency.ratio - 1:+.1%}",
            b.latency.source if b.latency else None,
            latency.interval and (100 * (latency.interval[0] - 1), 100 * (latency.interval[1] - 1)),
        )
        for name, b, (_, latency) in zip(
            figures.brief_labels(sides, names), sides, compared, strict=True
        )
    ]
    levels = dict.fromkeys(verdicts.confidence(latency.confidence) for _, latency in compared)
    caption = f"Below zero, B is faster. Whiskers are {' or '.join(levels)} intervals."
    gate = next((comparison.gate for comparison, _ in compared if comparison.gate), None)
    if gate:
        caption += " The dashed line is the slowdown allowed."
    heading = Heading("Change in latency, B against A", ", ".join(figures.time_sources(sides)))
    figure = figures.bars(heading, rows, "Change, %", caption, overflow="worst")
    if gate:
        figure.layout["shapes"] = [figures.rule(100 * gate.max_slowdown, "var(--fail)", "dash")]
    yield replace(figure, is_wide=True)

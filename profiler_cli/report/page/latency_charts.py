"""Charts of latency: results side by side, the distribution, and the samples over time."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from profiler_cli.core.record import Latency, Result
from profiler_cli.report import cells
from profiler_cli.report.cells import counted
from profiler_cli.report.document import Heading
from profiler_cli.report.labels import titled
from profiler_cli.report.page import figures
from profiler_cli.report.page.contents import MAX_CHOICES
from profiler_cli.report.page.figures import Bar, ChartPoint, Figure, Series, Spec
from profiler_cli.report.page.text import plot_text

_MAX_OVERLAID = 4
_MAX_BINS = 80
#: A bin with less than this fraction of the tallest is too low to see.
_FAINT = 0.02
#: Samples are thinned to the extremes of this many stretches, and as many of the slowest.
_STRETCHES = 500
_MAX_BOUNDARIES = 40
_LOG_FROM = 4
#: An emulator's samples differ by a tick of its timer, which a chart would show as two modes.
_MIN_SPREAD = 1e-4


class _Run(NamedTuple):
    """One result's samples, in the order in which they were taken."""

    name: str
    latency: Latency
    samples_ms: NDArray[np.float64]


def charts(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[list[Figure]]:
    """Yield the charts that the results' timings allow."""
    timed = [result for result in results if result.latency]
    groups = list(_groups(timed, names))
    # Two or three distributions on one axis compare better than their bars.
    if len(timed) > 1 and not (len(groups) == 1 and len(groups[0]) == len(timed)):
        yield [_side_by_side(timed, names)]
    yield list(map(_distribution, groups))
    yield list(map(_over_time, groups))
    yield list(_by_process(timed, names))
    yield list(_by_position(timed, names))


def thinned(samples_ms: NDArray[np.float64]) -> list[int]:
    """Choose the samples to draw, so that the chart has the outline and the outliers of all."""
    if len(samples_ms) <= 3 * _STRETCHES:
        return list(range(len(samples_ms)))
    kept = set(np.argpartition(samples_ms, -_STRETCHES)[-_STRETCHES:].tolist())
    start = 0
    for stretch in np.array_split(samples_ms, _STRETCHES):
        kept |= {start + int(stretch.argmin()), start + int(stretch.argmax())}
        start += len(stretch)
    return sorted(kept)


def _varies(result: Result) -> bool:
    processes = (result.latency.samples_ms or ()) if result.latency else ()
    samples_ms = [ms for process in processes for ms in process]
    return bool(samples_ms) and np.ptp(samples_ms).item() > _MIN_SPREAD * abs(max(samples_ms))


def _groups(timed: Sequence[Result], names: Mapping[str, str]) -> Iterator[list[_Run]]:
    """Yield a few results together, or many one by one."""
    varied = list(itertools.islice(filter(_varies, timed), MAX_CHOICES + 1))
    runs = [
        _Run(name, result.latency, np.concatenate(result.latency.samples_ms or ()))
        for name, result in zip(figures.brief_labels(varied, names), varied, strict=True)
        if result.latency
    ]
    yield from [runs] if 0 < len(runs) <= _MAX_OVERLAID else ([run] for run in runs)


def _side_by_side(timed: Sequence[Result], names: Mapping[str, str]) -> Figure:
    rows = [
        Bar(name, t.mean_ms, figures.time_text(r, t.mean_ms), t.source, figures.mean_interval(r))
        for name, r in zip(figures.brief_labels(timed, names), timed, strict=True)
        if (t := r.latency)
    ]
    rows.sort(key=lambda row: (row.source != "measured", row.source, row.value))
    sources = figures.time_sources(timed)
    caption = figures.whiskers_text(timed)
    heading = Heading("Latency side by side", ", ".join(sources))
    unit = "Expected, ms" if sources == ["estimated"] else "Mean, ms"
    return figures.bars(heading, rows, unit, caption, overflow="fastest")


def _remark(runs: Sequence[_Run]) -> str:
    sources = ", ".join(dict.fromkeys(run.latency.source for run in runs))
    return sources if len(runs) > 1 else f"{runs[0].name}, {sources}"


def _time_axis(runs: Sequence[_Run]) -> Spec:
    ends = [float(end) for run in runs for end in (run.samples_ms.min(), run.samples_ms.max())]
    return {**figures.axis("Latency, ms", ends, _LOG_FROM), "rangemode": "normal"}


def _distribution(runs: Sequence[_Run]) -> Figure:
    xaxis = _time_axis(runs)
    pooled = np.concatenate([run.samples_ms for run in runs])
    spaced = np.geomspace if xaxis["type"] == "log" else np.linspace
    bins = min(_MAX_BINS, max(10, 3 * round(len(pooled) ** 0.5)))
    edges = spaced(pooled.min(), pooled.max(), bins + 1)
    faint, outlines, medians = [], [], []
    for place, run in enumerate(runs):
        counts = np.histogram(run.samples_ms, edges)[0].tolist()
        percents = [100 * count / len(run.samples_ms) for count in counts]
        tops = [
            ChartPoint((low + high) / 2, percent, [run.name, _bin_text(count, low, high)])
            for low, high, count, percent in zip(
                edges.tolist(), edges[1:].tolist(), counts, percents, strict=False
            )
            if count
        ]
        faint.append(Series(run.name, run.latency.source, tops))
        colour = figures.COLOURS[place]
        outline = figures.guide([edges[0].item(), *edges.tolist()], [0, *percents, 0], color=colour)
        outline["line"]["shape"] = "hv"
        outlines.append({**outline, "fill": "tozeroy", "legendgroup": str(place)})
        medians.append(figures.rule(float(np.median(run.samples_ms)), colour, "dash"))
    marks, keys = figures.plotted(faint)
    tallest = max(max(mark["y"]) for mark in marks)
    for mark in marks:  # every bin answers the pointer, but only a faint one shows its mark
        mark["marker"] |= {"size": 6, "opacity": [int(y < _FAINT * tallest) for y in mark["y"]]}
        mark["cliponaxis"] = False
    return Figure(
        Heading("Distribution of latency", _remark(runs)),
        [*outlines, *marks],
        {"xaxis": xaxis, "yaxis": figures.axis("Samples, %"), "shapes": medians},
        f"All {len(pooled):,} samples. A dashed line is a median, and a dot marks a bin that is "
        "too low to see.",
        keys if len(runs) > 1 else [],
    )


def _bin_text(count: int, low_ms: float, high_ms: float) -> str:
    return f"{counted(count, 'sample')} from {low_ms:.4g} to {high_ms:.4g} ms"


def _over_time(runs: Sequence[_Run]) -> Figure:
    series, boundaries = [], []
    for run in runs:
        ends = np.cumsum([len(process_ms) for process_ms in run.latency.samples_ms or ()])
        kept = thinned(run.samples_ms)
        processes = np.searchsorted(ends, kept, side="right").tolist()
        points = [
            ChartPoint(place + 1, ms, [f"{cells.number(ms)} ms, in process {process + 1}"])
            for place, ms, process in zip(
                kept, run.samples_ms[kept].tolist(), processes, strict=True
            )
        ]
        series.append(Series(run.name, run.latency.source, points))
        boundaries.append(ends[:-1].tolist())
    traces, keys = figures.plotted(series)
    for trace, run in zip(traces, runs, strict=True):
        trace["marker"] |= {"size": 4, "opacity": 0.8}
        trace["hovertext"] = [f"{plot_text(run.name)}<br>{text}" for text in trace["hovertext"]]
    caption = "Timed inferences in order, one process after another."
    layout: Spec = {"xaxis": figures.axis("Inference"), "yaxis": _time_axis(runs)}
    if 0 < len(boundaries[0]) <= _MAX_BOUNDARIES and all(b == boundaries[0] for b in boundaries):
        layout["shapes"] = [figures.rule(end + 0.5, figures.QUIET, "dot") for end in boundaries[0]]
        caption += " A new process starts at each dotted line."
    if any(len(s.points) < len(run.samples_ms) for s, run in zip(series, runs, strict=True)):
        caption += (
            f" The chart has the {_STRETCHES} slowest samples, and the extremes of each of "
            f"{_STRETCHES} stretches. Most samples lie between those."
        )
    heading = Heading("Latency over time", _remark(runs))
    return Figure(heading, traces, layout, caption, keys if len(runs) > 1 else [])


def _by_process(timed: Sequence[Result], names: Mapping[str, str]) -> Iterator[Figure]:
    """Follow a sustained run, or one of which only each process's summary is known."""
    chosen = [
        result
        for result in timed
        if (latency := result.latency) and len(latency.processes) > 1
        if not latency.samples_ms or (result.method and result.method.duration_s)
    ]
    for title, result in titled(chosen[: MAX_CHOICES + 1], names):
        assert result.latency
        yield _drift(title, result.latency)


def _drift(title: str, latency: Latency) -> Figure:
    has_starts = all(process.started_s is not None for process in latency.processes)
    has_medians = all(process.median_ms is not None for process in latency.processes)
    points = []
    for number, process in enumerate(latency.processes, 1):
        ms = (process.median_ms or 0) if has_medians else process.mean_ms
        lines = [f"Process {number}: {cells.number(ms)} ms"]
        if process.throttled:
            lines.append("throttled")
        points.append(ChartPoint((process.started_s or 0) if has_starts else number, ms, lines))
    traces, _ = figures.plotted([Series(title, latency.source, points)], joined=True)
    caption = "One point per process."
    if any(process.throttled for process in latency.processes):
        symbols = ["x" if process.throttled else "circle" for process in latency.processes]
        traces[0]["marker"]["symbol"] = symbols
        caption += " A cross marks a throttled process."
    layout = {
        "xaxis": figures.axis("Start, s" if has_starts else "Process"),
        "yaxis": figures.axis("Median, ms" if has_medians else "Mean, ms"),
    }
    return Figure(Heading("Drift", f"{title}, {latency.source}"), traces, layout, caption)


def _by_position(timed: Sequence[Result], names: Mapping[str, str]) -> Iterator[Figure]:
    """Yield the time of each decoded token against the tokens before it."""
    series = []
    for title, result in titled(timed, names):
        if (generation := result.generation) and generation.token_ms and result.decoder:
            first = result.decoder.cached_tokens - (len(generation.token_ms) - 1) // 2
            times = generation.token_ms
            points = [
                ChartPoint(first + n, times[n], [f"{title}: {cells.number(times[n])} ms"])
                for n in thinned(np.array(times))
            ]
            series.append(Series(title, generation.source, points))
    if series:
        traces, keys = figures.plotted(series, joined=True)
        layout = {"xaxis": figures.axis("Tokens in the cache"), "yaxis": figures.axis("Median, ms")}
        sources = ", ".join(dict.fromkeys(each.source for each in series))
        caption = "Each point is one position's median over all generations."
        yield Figure(Heading("Time of each token", sources), traces, layout, caption, keys)

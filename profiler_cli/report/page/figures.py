"""What all charts share. A figure is plotly's JSON, with page.css's variables for its colours."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from profiler_cli.core.record import Result, Source
from profiler_cli.report import cells
from profiler_cli.report.document import Heading
from profiler_cli.report.labels import LabelParts, joined, label_parts, numbered
from profiler_cli.report.page.text import plot_text

#: A part of a figure, as plotly.js's reference describes it.
Spec = dict[str, Any]
Interval = tuple[float, float] | None

COLOURS = tuple(f"var(--series-{number})" for number in range(1, 8))
INK, QUIET = "var(--ink)", "var(--series-other)"
_SYMBOLS = {"measured": "circle", "emulated": "diamond", "estimated": "circle-open"}
_DASHES = {"measured": "solid", "emulated": "dot", "estimated": "dash"}
_PATTERNS = {"measured": "", "emulated": ".", "estimated": "/"}
_MAX_BARS = 12
_MAX_BAR_NAME_LENGTH = 40
_BAR_PX = 44
#: The powers of ten around a larger value are no longer floats.
_MAX_ON_AXIS = 1e300
_MAX_TICKS = 10


class LegendEntry(NamedTuple):
    """An entry of a legend."""

    name: str
    colour: str
    #: A source, `line` or `box`.
    mark: str
    #: The `legendgroup` of the traces that a click on it hides.
    group: str | None = None


@dataclass(frozen=True, slots=True)
class Figure:
    """One chart."""

    heading: Heading
    traces: Sequence[Spec]
    layout: Spec
    caption: str = ""
    keys: Sequence[LegendEntry] = ()
    height_px: int = 300
    is_wide: bool = False
    #: Its name in a menu of alternatives, where the heading's remark is the same for all.
    choice: str = ""


class ChartPoint(NamedTuple):
    """A mark, and the lines that show when the pointer is on it."""

    x: float
    y: float
    lines: Sequence[str]
    interval: Interval = None


class Series(NamedTuple):
    """Points of one colour, whose times are all of one kind."""

    name: str
    source: Source
    points: Sequence[ChartPoint]


class Bar(NamedTuple):
    """A row of a bar chart. One whose value is unknown has only its text."""

    name: str
    value: float | None
    text: str
    source: Source | None = None
    interval: Interval = None


def plotted(series: Sequence[Series], joined: bool = False) -> tuple[list[Spec], list[LegendEntry]]:
    """Return a trace and a legend entry for each series. Mixed sources are named in the legend."""
    traces, keys = [], []
    is_mixed = len({one.source for one in series}) > 1
    for place, (name, source, points) in enumerate(series):
        colour = COLOURS[place] if place < len(COLOURS) else QUIET
        size = 9 if len(points) < 30 else 5
        traces.append(
            {
                "x": [point.x for point in points],
                "y": [point.y for point in points],
                "hovertext": [plot_text(*point.lines) for point in points],
                "hoverinfo": "text",
                "mode": "lines+markers" if joined else "markers",
                "marker": {
                    "color": colour,
                    "symbol": _SYMBOLS[source],
                    "size": size,
                    "line": {"width": 1.5 if source == "estimated" else 0},
                },
                "line": {"color": colour, "dash": _DASHES[source], "width": 2},
                "error_y": _errors([(point.y, point.interval) for point in points], colour),
                "legendgroup": str(place),
            }
        )
        text = f"{name} ({source})" if is_mixed else name
        keys.append(LegendEntry(text, colour, source, str(place)))
    return traces, keys


def guide(x: Sequence[float], y: Sequence[float], **line: str) -> Spec:
    """Return a line that points are read against."""
    style = {"color": INK, "width": 1.5, **line}
    return {"x": x, "y": y, "mode": "lines", "line": style, "hoverinfo": "skip"}


def rule(x: float, colour: str, dash: str) -> Spec:
    """Return an upright line across a chart."""
    line = {"color": colour, "dash": dash, "width": 1.2}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}


def bars(
    heading: Heading, rows: Sequence[Bar], unit: str, caption: str = "", overflow: str = ""
) -> Figure:
    """Draw bars with their names above them, where a narrow screen has room.

    With `overflow`, a long list is cut, and that word says which rows stay: "first" or "worst".
    """
    if overflow and len(rows) > _MAX_BARS:
        caption = f"{caption} These are the {overflow} {_MAX_BARS} of {len(rows):,}.".lstrip()
        rows = rows[:_MAX_BARS]
    is_mixed = len({row.source for row in rows}) > 1
    texts = [f"{row.text}, {row.source}" if is_mixed and row.source else row.text for row in rows]
    patterns = [_PATTERNS[row.source or "measured"] for row in rows]
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": [row.value for row in rows],
        "y": list(range(len(rows))),
        "width": 0.34,
        "marker": {
            "color": COLOURS[0],
            "pattern": {"shape": patterns, "fillmode": "overlay", "fgcolor": "var(--card)"},
        },
        "error_x": _errors([(row.value or 0, row.interval) for row in rows], INK),
        "hovertext": [plot_text(row.name, text) for row, text in zip(rows, texts, strict=True)],
        "hoverinfo": "text",
    }
    place = {"xref": "paper", "x": 0, "xanchor": "left", "yanchor": "bottom", "showarrow": False}
    names = [
        {
            **place,
            "y": position - 0.17,
            "text": f"<b>{plot_text(text)}</b>  {plot_text(_shortened(row.name))}",
            "font": {"color": INK},
        }
        for position, (row, text) in enumerate(zip(rows, texts, strict=True))
    ]
    layout = {
        "xaxis": {**axis(unit), "fixedrange": True},
        "yaxis": {"visible": False, "range": [len(rows) - 0.6, -0.7], "fixedrange": True},
        "annotations": names,
    }
    return Figure(heading, [trace], layout, caption, height_px=_BAR_PX * len(rows) + 64)


def axis(title: str, values: Iterable[float] = (), log_from: float = 20) -> Spec:
    """Return a linear axis from zero, or a log axis if the values span a factor of `log_from`."""
    values = [value for value in values if value < _MAX_ON_AXIS]
    spec: Spec = {"title": {"text": plot_text(title)}}
    if not values or min(values) <= 0 or max(values) < log_from * min(values):
        return {**spec, "type": "linear", "rangemode": "tozero"}
    # plotly's own labels between the powers of ten are lone digits, which get misread.
    low, high = math.log10(min(values)), math.log10(max(values))
    steps = (1,) if high - low > 2.5 else (1, 2, 5) if high - low > 0.8 else (1, 1.5, 2, 3, 5, 7)
    powers = range(math.floor(low) - 1, math.ceil(high) + 1)
    return {**spec, **_ticks([step * 10.0**power for power in powers for step in steps])}


def count_axis(title: str, counts: Iterable[float]) -> Spec:
    """Return an axis for batches, threads or workers, which mostly double."""
    values = sorted(set(counts))
    if len(values) > _MAX_TICKS:
        return axis(title, values, log_from=200)
    kind = "log" if values[0] > 0 and values[-1] >= 8 * values[0] else "linear"
    return {"title": {"text": title}, **_ticks(values), "type": kind}


def mean_interval(result: Result) -> Interval:
    """Return the 95% interval of a mean, or the range of an estimate that has an upper end."""
    if estimate := result.estimate:
        return None if estimate.partial else (estimate.low_ms, estimate.high_ms)
    interval = result.latency.ci95_ms if result.latency else None
    # Student's interval from few processes can reach below zero, which no time does.
    return interval and (max(interval[0], 0), interval[1])


def partial_mark(result: Result) -> str:
    """Say that an estimate leaves layers out, if it does."""
    return ", partial" if result.estimate and result.estimate.partial else ""


def time_text(result: Result, time_ms: float) -> str:
    """Write a result's time. That of a partial estimate is only a lower bound."""
    return f"{'>' if partial_mark(result) else ''}{cells.number(time_ms)} ms"


def whiskers_text(results: Iterable[Result]) -> str:
    """Say what `mean_interval` gives for these results."""
    meanings = dict.fromkeys(
        "an estimate's range" if result.estimate else "the 95% interval between processes"
        for result in filter(mean_interval, results)
    )
    return f"Whiskers are {', or '.join(meanings)}." if meanings else "No interval is known."


def time_sources(results: Iterable[Result]) -> list[str]:
    """Return the kinds of time that some results have."""
    return list(dict.fromkeys(result.latency.source for result in results if result.latency))


def brief_labels(results: Sequence[Result], names: Mapping[str, str]) -> list[str]:
    """Name results by the settings that differ between them, apart from the kind of time."""
    labels = [label_parts(result, names) for result in results]
    batches = [result.target.batch if result.target else None for result in results]
    if len(set(filter(None, batches))) > 1:  # a label leaves a batch of 1 unsaid
        one = ", ", "batch 1"
        labels = [
            (*parts, one) if batch == 1 and one not in parts else parts
            for parts, batch in zip(labels, batches, strict=True)
        ]
    texts = briefly(labels)
    by_source: dict[Source | None, list[str]] = {}
    sources = [result.latency.source if result.latency else None for result in results]
    for source, text in zip(sources, texts, strict=True):
        by_source.setdefault(source, []).append(text)
    distinct = {source: iter(numbered(group)) for source, group in by_source.items()}
    return [next(distinct[source]) for source in sources]


def briefly(labels: Sequence[LabelParts]) -> list[str]:
    """Join each label without the parts that all labels share."""
    shared = set.intersection(*map(set, labels)) if len(set(labels)) > 1 else set()
    return [joined(tuple(p for p in parts if p not in shared) or parts) for parts in labels]


def _ticks(values: Sequence[float]) -> Spec:
    texts = [f"{value:,.0f}" if value >= 10 else f"{value:g}" for value in values]
    return {"type": "log", "tickvals": values, "ticktext": texts}


def _errors(pairs: Sequence[tuple[float, Interval]], colour: str) -> Spec:
    return {
        "visible": any(interval for _, interval in pairs),
        "array": [interval and interval[1] - value for value, interval in pairs],
        "arrayminus": [interval and value - interval[0] for value, interval in pairs],
        "color": colour,
        "thickness": 1.2,
        "width": 3,
    }


def _shortened(name: str) -> str:
    half = _MAX_BAR_NAME_LENGTH // 2
    return name if len(name) <= _MAX_BAR_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"

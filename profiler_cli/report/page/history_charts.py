"""The chart of one model's latency over several runs."""

import math
from collections.abc import Iterator, Mapping

from profiler_cli.core.record import Record
from profiler_cli.report import cells, history
from profiler_cli.report.labels import time_source
from profiler_cli.report.page import figures
from profiler_cli.report.page.contents import MAX_CHOICES
from profiler_cli.report.page.figures import ChartPoint, Figure, Series
from profiler_cli.report.page.text import plot_text

_MAX_TICKS = 12
_MAX_TICK_LENGTH = 16


def charts(record: Record, names: Mapping[str, str]) -> Iterator[Figure]:
    """Yield a chart for each history that has two timed runs or more."""
    for each in (record.histories or ())[: MAX_CHOICES + 1]:
        results = [record.results[entry.result] for entry in each.entries]
        points, steps = [], []
        for x, (entry, result) in enumerate(zip(each.entries, results, strict=True)):
            if result.latency:
                ms, interval = history.run_time(result)
                lines = [history.run_name(result), history.when(result), f"{cells.number(ms)} ms"]
                lines = list(filter(None, dict.fromkeys([*lines, history.change_text(entry)])))
                points.append(ChartPoint(x, ms, lines, interval))
                steps += points[-1:] if entry.exceeds_noise else []
        source = next(filter(None, map(time_source, results)), None)
        if len(points) < 2 or source is None:
            continue
        traces, _ = figures.plotted([Series("", source, points)], joined=True)
        ring = {"symbol": "circle-open", "size": 18, "color": figures.INK}
        marks = figures.guide([p.x for p in steps], [p.y for p in steps])
        ticks = range(len(results))[:: math.ceil(len(results) / _MAX_TICKS)]
        texts = [plot_text(history.run_name(results[x])[:_MAX_TICK_LENGTH]) for x in ticks]
        layout = {
            "xaxis": {"tickvals": list(ticks), "ticktext": texts, "zeroline": False},
            "yaxis": figures.axis("Latency, ms"),
        }
        caption = "Whiskers are 95% intervals. A ring marks a step that exceeds the noise."
        traces.append(marks | {"mode": "markers", "marker": ring})
        yield Figure(history.heading(each, record, names), traces, layout, caption, is_wide=True)

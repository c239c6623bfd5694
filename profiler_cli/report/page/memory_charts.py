"""The memory map, and the bytes in use at each step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from profiler_cli.core.record import Memory, PlacedBuffer, Result
from profiler_cli.report import cells
from profiler_cli.report.document import Chart, Heading
from profiler_cli.report.labels import model_name
from profiler_cli.report.page import figures
from profiler_cli.report.page.figures import COLOURS, INK, Figure, LegendEntry, Spec
from profiler_cli.report.page.text import plot_text

#: With more steps than this, a step is too narrow for a border.
_MAX_BORDERED = 400
_PEAK: Spec = {"text": "Peak", "yref": "paper", "y": 1, "showarrow": False, "font": {"color": INK}}


def charts(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[list[Figure]]:
    """Yield the map of each plan."""
    yield [
        _map(model_name(result, names), result.memory)
        for result in results
        if result.memory and result.memory.buffers
    ]


def by_step(chart: Chart, heading: Heading) -> Figure:
    """Draw the outline's own chart."""
    unit, scale = _unit(max(chart.values, default=0))
    # A value holds until the next step, and the last for one more.
    steps = [*chart.steps, *(step + 1 for step in chart.steps[-1:])]
    values = [value / scale for value in (*chart.values, *chart.values[-1:])]
    line = figures.guide(steps, values, color=COLOURS[0], shape="hv")
    trace = {**line, "fill": "tozeroy", "hoverinfo": "x+y"}
    layout = {"xaxis": figures.axis("Step"), "yaxis": figures.axis(f"In use, {unit}")}
    return Figure(heading, [trace], layout, height_px=220)


def _unit(max_bytes: int) -> tuple[str, int]:
    power = min(3, max(0, (max_bytes.bit_length() - 3) // 10))
    return ("bytes", "KiB", "MiB", "GiB")[power], 1024**power


def _map(title: str, memory: Memory) -> Figure:
    buffers, peak = memory.buffers, memory.peak_step
    top_bytes = max(memory.arena_bytes, *(b.offset + b.bytes for b in buffers))
    unit, scale = _unit(top_bytes)
    first, last = min(b.first for b in buffers), max(b.last for b in buffers)
    # A pale border would hide a thin rectangle. An outline keeps it in sight, and apart in a zoom.
    is_dense = len({b.first for b in buffers}) > _MAX_BORDERED
    other_look = ("var(--wash)", COLOURS[0]) if is_dense else (COLOURS[0], "var(--card)")
    peak_look = COLOURS[1], COLOURS[5] if is_dense else "var(--card)"
    at_peak = [b for b in buffers if b.first <= peak <= b.last]
    others = [b for b in buffers if not b.first <= peak <= b.last]
    # A line of no width answers the pointer as marks do, with no element for each point.
    centres = {
        "x": [(b.first + b.last) / 2 for b in buffers],
        "y": [(b.offset + b.bytes / 2) / scale for b in buffers],
        "mode": "lines",
        "line": {"width": 0},
        "hovertext": list(map(_describe, buffers)),
        "hoverinfo": "text",
    }
    # The margin keeps a peak at either end clear of the frame.
    margin = 0.5 + (last - first) / 100
    ends = [first - margin, last + margin]
    bound = figures.guide(ends, [memory.lower_bound_bytes / scale] * 2, dash="dash")
    is_early = peak < (first + last) / 2
    layout = {
        "xaxis": {**figures.axis("Step"), "range": ends, "showgrid": False, "zeroline": False},
        "yaxis": {**figures.axis(f"Offset, {unit}"), "range": [0, 1.08 * top_bytes / scale]},
        "shapes": [
            *([_rectangles(others, scale, *other_look)] if others else []),
            *([_rectangles(at_peak, scale, *peak_look)] if at_peak else []),
            figures.rule(peak, INK, "dot"),
        ],
        "annotations": [{**_PEAK, "x": peak, "xanchor": "left" if is_early else "right"}],
        "hoverdistance": 60,
    }
    op = next((f", {step.op}" for step in memory.steps if step.step == peak and step.op), "")
    keys = [
        LegendEntry(f"Alive at the peak: step {peak:,}{op}", COLOURS[1], "box"),
        LegendEntry("Other", COLOURS[0], "box"),
        LegendEntry(f"Lower bound: {cells.size(memory.lower_bound_bytes)}", INK, "line"),
    ]
    caption = (
        f"Each of the {len(buffers):,} rectangles is a buffer: lifetime across, size upwards. "
        f"The arena is {cells.size(memory.arena_bytes)}, and the dotted line is the peak."
    )
    heading = Heading("Memory map", title)
    return Figure(heading, [centres, bound], layout, caption, keys, height_px=400, is_wide=True)


def _rectangles(buffers: Iterable[PlacedBuffer], scale: int, fill: str, edge: str) -> Spec:
    """Return one path for all, since plotly is slow with thousands of shapes."""
    path = "".join(
        f"M{b.first - 0.5},{b.offset / scale:.6f}H{b.last + 0.5}"
        f"V{(b.offset + b.bytes) / scale:.6f}H{b.first - 0.5}Z"
        for b in buffers
    )
    return {
        "type": "path",
        "path": path,
        "fillcolor": fill,
        "fillrule": "nonzero",
        "line": {"width": 0.7, "color": edge},
        "layer": "between",
    }


def _describe(buffer: PlacedBuffer) -> str:
    return plot_text(
        buffer.name,
        f"{cells.size(buffer.bytes)} at {buffer.offset:,}",
        f"steps {buffer.first:,} to {buffer.last:,}",
    )

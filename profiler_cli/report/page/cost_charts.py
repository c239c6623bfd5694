"""Charts of where work and time go: models side by side, operators, and the roofline."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from profiler_cli.core.record import Estimate, Layer, Result, Source, Static
from profiler_cli.core.record.operators import MIN_RATED_MS
from profiler_cli.report import cells, estimates, operators
from profiler_cli.report.cells import counted, mark
from profiler_cli.report.document import Heading
from profiler_cli.report.grouping import BY_OP
from profiler_cli.report.labels import titled
from profiler_cli.report.page import figures
from profiler_cli.report.page.contents import MAX_CHOICES, counted_models
from profiler_cli.report.page.figures import Bar, ChartPoint, Figure, LegendEntry, Series

_MAX_OPERATORS = 7
_MAX_MARKS = 1500
#: Marks that are this close, in powers of ten, cover each other.
_CELL = 0.04
#: The roof reaches past the outermost marks, so that it has a shape even over one.
_OVERHANG = 1.5


class _Kernel(NamedTuple):
    name: str
    op: str
    source: Source
    ms: float
    flops_per_byte: float
    gflops_per_s: float


def charts(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[list[Figure]]:
    """Yield the charts by operator, and for models that were only counted, their costs."""
    timed = titled((result for result in results if result.estimate), names)[: MAX_CHOICES + 1]
    timed += titled(filter(operators.joined_rows, results), names)[: MAX_CHOICES + 1]
    yield [figure for title, result in timed for figure in _roofline(title, result)]
    yield [figure for title, result in timed for figure in _times(title, result)]
    if any(result.target or result.memory for result in results):
        return
    models = {title: r.static for title, r in counted_models(results, names).items() if r.static}
    if len(models) > 1:
        yield [_models(models, "Arithmetic", "MACs", "macs", cells.count)]
        yield [_models(models, "Activation arena", "Bytes", "arena_bytes", cells.size)]
    for title, unit, field, write in (
        ("Arithmetic by operator", "Share of FLOPs, %", "flops", cells.count),
        ("Weights by operator", "Share of weights, %", "weight_bytes", cells.size),
    ):
        alternatives: list[Figure] = []
        for name, static in list(models.items())[: MAX_CHOICES + 1]:
            parts = {total.op: getattr(total, field) for total in static.operators}
            alternatives += _parts_chart(Heading(title, name + mark(static)), parts, unit, write)
        yield alternatives


def _models(
    models: Mapping[str, Static], title: str, unit: str, field: str, write: Callable[[int], str]
) -> Figure:
    values = {name: getattr(static, field) for name, static in models.items()}
    rows = [Bar(name, value, write(value) + mark(models[name])) for name, value in values.items()]
    figure = figures.bars(Heading(title), rows, unit, overflow="first")
    figure.layout["xaxis"] |= {"exponentformat": "SI"}
    return figure


def _times(title: str, result: Result) -> Iterator[Figure]:
    if result.latency is None:
        return
    times: dict[str, float | None]
    if estimate := result.estimate:
        times = {row.op: None for row in estimate.layers if row.expected_ms is None}
        times |= {
            total.group: total.expected_ms for total in estimates.time_totals(estimate, BY_OP)
        }
    else:
        totals = operators.time_totals(operators.joined_rows(result))
        times = {op: total.mean_ms for op, total in totals.items()}
    source = result.latency.source
    heading = Heading("Time by operator", f"{title}, {source}" + figures.partial_mark(result))
    yield from _parts_chart(heading, times, "Share, %", lambda ms: f"{cells.number(ms)} ms", source)


def _parts_chart(
    heading: Heading,
    parts: Mapping[str, float | None],
    unit: str,
    write: Callable[..., str],
    source: Source | None = None,
) -> Iterator[Figure]:
    """Draw the largest parts of a whole, and the rest as one."""
    known = [(op, part) for op, part in parts.items() if part and part > 0]
    known.sort(key=lambda pair: -pair[1])
    if not known:
        return
    whole = sum(part for _, part in known)
    if len(rest := known[_MAX_OPERATORS - 1 :]) > 1:
        known[-len(rest) :] = [(counted(len(rest), "other"), sum(part for _, part in rest))]
    rows = [
        Bar(f"{op}, {write(part)}", 100 * part / whole, f"{part / whole:.1%}", source)
        for op, part in known
    ]
    unknown = [op for op, part in parts.items() if part is None]
    caption = f"Unknown, and left out: {', '.join(unknown)}." if unknown else ""
    yield figures.bars(heading, rows, unit, caption)


def _roofline(title: str, result: Result) -> Iterator[Figure]:
    """Yield each layer's rate of arithmetic against its intensity, if any layer has a rate."""
    estimate, layers = result.estimate, result.static.layers if result.static else ()
    kernels = _estimated(estimate, layers) if estimate else _timed(result)
    rated = [kernel for kernel in kernels if all(0 < n < math.inf for n in kernel[3:])]
    if not rated:
        return
    shown = _uncovered(rated)
    series = _series(shown)
    drawn = [Series(*key, list(map(_point, group))) for key, group in series.items()]
    traces, keys = figures.plotted(drawn)
    longest_ms = max(kernel.ms for kernel in shown)
    for trace, group in zip(traces, series.values(), strict=True):
        sizes = [round(5 + 13 * math.sqrt(kernel.ms / longest_ms), 1) for kernel in group]
        trace["marker"] |= {"size": sizes, "opacity": 0.8}
    caption = "A larger mark takes more time. Layers with no known rate are left out."
    if len(shown) < len(rated):
        caption += f" So are {len(rated) - len(shown):,} marks that larger ones cover."
    if roof := _peak_roof(estimate, layers) if estimate else []:
        keys.append(LegendEntry("At the device's peak rates", figures.INK, "line"))
        caption += " The roof joins the best rates that the device's peaks allow these layers."
    else:
        # A timed layer is better evidence than an estimated one, and the two never mix.
        source = min((kernel.source for kernel in rated), key=lambda kind: kind == "estimated")
        roof = _reached_roof([kernel for kernel in rated if kernel.source == source])
        keys.append(LegendEntry(f"At the best {source} rates", figures.INK, "line"))
        caption += (
            " The roof is the highest bandwidth and the highest rate among these layers. "
            "The device's own peaks may be higher."
        )
    traces.insert(0, figures.guide([x for x, _ in roof], [y for _, y in roof]))
    rates = [*(kernel.gflops_per_s for kernel in shown), *(y for _, y in roof)]
    intensities = [*(kernel.flops_per_byte for kernel in shown), *(x for x, _ in roof)]
    layout = {
        "xaxis": figures.axis("Intensity, FLOPs per byte", intensities, 2),
        "yaxis": figures.axis("GFLOP/s", rates, 2),
    }
    sources = ", ".join(dict.fromkeys(kernel.source for kernel in rated))
    heading = Heading("Roofline", f"{title}, {sources}")
    yield Figure(heading, traces, layout, caption, keys)


def _timed(result: Result) -> Iterator[_Kernel]:
    for row in operators.joined_rows(result):
        if result.latency and row.gflops_per_s and row.flops and row.traffic_bytes:
            intensity, source = row.flops / row.traffic_bytes, result.latency.source
            yield _Kernel(row.name, row.op, source, row.mean_ms, intensity, row.gflops_per_s)


def _estimated(estimate: Estimate, layers: Sequence[Layer]) -> Iterator[_Kernel]:
    for row in estimate.layers:
        if work := _work(row.members, layers):
            times: dict[Source, float | None] = {"estimated": row.expected_ms}
            if estimate.measured_source and (row.measured_ms or 0) >= MIN_RATED_MS:
                times[estimate.measured_source] = row.measured_ms
            for source, ms in times.items():
                if ms:
                    yield _Kernel(row.name, row.op, source, ms, work[1], work[0] / ms / 1e6)


def _work(members: Sequence[int], layers: Sequence[Layer]) -> tuple[int, float] | None:
    """Return a kernel's FLOPs and its intensity, or None where it has none that is known."""
    fused = [layers[place] for place in members if 0 <= place < len(layers)]
    if any(None in (layer.flops, layer.bytes_read, layer.bytes_written) for layer in fused):
        return None
    flops = sum(layer.flops or 0 for layer in fused)
    moved = sum((layer.bytes_read or 0) + (layer.bytes_written or 0) for layer in fused)
    # What one fused layer hands to the next is neither written nor read.
    moved -= 2 * sum(layer.bytes_written or 0 for layer in fused[:-1])
    return (flops, flops / moved) if flops > 0 and moved > 0 else None


def _reached_roof(kernels: Sequence[_Kernel]) -> list[tuple[float, float]]:
    """Return the corners of the lowest roof that no layer is above."""
    top = max(kernel.gflops_per_s for kernel in kernels)
    gb_per_s = max(kernel.gflops_per_s / kernel.flops_per_byte for kernel in kernels)
    intensities = [kernel.flops_per_byte for kernel in kernels]
    ridge = top / gb_per_s if gb_per_s else max(intensities)
    corners = min(intensities) / _OVERHANG, ridge, max(intensities) * _OVERHANG
    return [(x, min(top, x * gb_per_s)) for x in corners]


def _peak_roof(estimate: Estimate, layers: Sequence[Layer]) -> list[tuple[float, float]]:
    """Return the corners of the upper hull of the layers' ideal rates, on logarithmic axes.

    The record has the time of each layer at the peak rates, and not those rates, which differ
    from one kind of operator to another.
    """
    best: dict[float, float] = {}
    for row in estimate.layers:
        if row.ideal_ms and row.ideal_ms > 0 and (work := _work(row.members, layers)):
            x, y = math.log(work[1]), math.log(work[0] / row.ideal_ms / 1e6)
            best[x] = max(y, best.get(x, y))
    hull: list[tuple[float, float]] = []
    for x, y in sorted(best.items()):
        y = max(y, hull[-1][1]) if hull else y
        while len(hull) > 1 and _is_under(hull[-2], hull[-1], (x, y)):
            hull.pop()
        hull.append((x, y))
    return [(math.exp(x), math.exp(y)) for x, y in hull] if len(hull) > 1 else []


def _is_under(*corners: tuple[float, float]) -> bool:
    """Return whether the middle of three points is no higher than the line between the others."""
    (ax, ay), (bx, by), (cx, cy) = corners
    return (by - ay) * (cx - ax) <= (cy - ay) * (bx - ax)


def _uncovered(kernels: Sequence[_Kernel]) -> Sequence[_Kernel]:
    """Of many marks, keep the largest at each spot. One that stands alone always stays."""
    if len(kernels) <= _MAX_MARKS:
        return kernels
    spots = {
        (k.source, *(math.log10(v) // _CELL for v in (k.flops_per_byte, k.gflops_per_s))): k
        for k in sorted(kernels, key=lambda kernel: kernel.ms)
    }
    return list(spots.values())


def _series(kernels: Sequence[_Kernel]) -> dict[tuple[str, Source], list[_Kernel]]:
    """Give a colour to each of the slowest operators, or to each source where there are two."""
    totals: dict[str, float] = {}
    for kernel in kernels:
        totals[kernel.op] = totals.get(kernel.op, 0) + kernel.ms
    named = sorted(totals, key=lambda op: -totals[op])[: len(figures.COLOURS) - 1]
    is_mixed = len({kernel.source for kernel in kernels}) > 1
    groups: dict[tuple[str, Source], list[_Kernel]] = {}
    for kernel in sorted(kernels, key=lambda kernel: -totals[kernel.op]):
        name = "Layers" if is_mixed else kernel.op if kernel.op in named else "Others"
        groups.setdefault((name, kernel.source), []).append(kernel)
    return groups


def _point(kernel: _Kernel) -> ChartPoint:
    ms, intensity, rate = map(cells.number, kernel[3:])
    lines = [kernel.name, f"{kernel.op}, {ms} ms, {kernel.source}"]
    lines.append(f"{rate} GFLOP/s at {intensity} FLOPs per byte")
    return ChartPoint(kernel.flops_per_byte, kernel.gflops_per_s, lines)

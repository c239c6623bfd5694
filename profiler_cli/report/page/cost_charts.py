"""Charts of where work and time go: models side by side, and the share of each operator."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from profiler_cli.core.record import Result, Source, Static
from profiler_cli.report import cells, estimates, operators
from profiler_cli.report.cells import counted, mark
from profiler_cli.report.document import Heading
from profiler_cli.report.labels import label, numbered
from profiler_cli.report.page import figures, roofline
from profiler_cli.report.page.contents import MOST_CHOICES, counted_models
from profiler_cli.report.page.figures import Bar, Figure

_MOST_OPERATORS = 7
_MOST_MODELS = 12


def charts(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[list[Figure]]:
    """Yield the charts by operator, and for models that were only counted, their costs."""
    timed = operators.titled(results, names)[: MOST_CHOICES + 1]
    estimated = [result for result in results if result.estimate][: MOST_CHOICES + 1]
    titles = numbered([label(result, names) for result in estimated])
    timed = [*zip(titles, estimated, strict=True), *timed]
    yield [figure for title, result in timed for figure in roofline.chart(title, result)]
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
        yield [
            figure
            for name, static in list(models.items())[: MOST_CHOICES + 1]
            for figure in _shares(
                Heading(title, name + mark(static)),
                {total.op: getattr(total, field) for total in static.operators},
                unit,
                write,
            )
        ]


def _models(
    models: Mapping[str, Static], title: str, unit: str, field: str, write: Callable[[int], str]
) -> Figure:
    rows = [
        Bar(name, value, write(value) + mark(static))
        for name, static in models.items()
        for value in [getattr(static, field)]
    ]
    caption = f"These are the first {_MOST_MODELS} of {len(rows):,}." * (len(rows) > _MOST_MODELS)
    figure = figures.bars(Heading(title), rows[:_MOST_MODELS], unit, caption)
    figure.layout["xaxis"] |= {"exponentformat": "SI"}
    return figure


def _times(title: str, result: Result) -> Iterator[Figure]:
    if result.latency is None:
        return
    times: dict[str, float | None]
    if estimate := result.estimate:
        times = {row.op: None for row in estimate.layers if row.expected_ms is None}
        times |= {each.op: each.expected_ms for each in estimates.by_operator(estimate)}
    else:
        totals = operators.times_by_op(operators.joined_rows(result))
        times = {op: total.mean_ms for op, total in totals.items()}
    source = result.latency.source
    heading = Heading("Time by operator", f"{title}, {source}" + figures.partial_mark(result))
    yield from _shares(heading, times, "Share, %", lambda ms: f"{cells.figure(ms)} ms", source)


def _shares(
    heading: Heading,
    parts: Mapping[str, float | None],
    unit: str,
    write: Callable[..., str],
    source: Source | None = None,
) -> Iterator[Figure]:
    """Draw the largest parts of a whole, and the rest as one."""
    known = sorted(((op, part) for op, part in parts.items() if part), key=lambda pair: -pair[1])
    if not known:
        return
    whole = sum(part for _, part in known)
    if len(rest := known[_MOST_OPERATORS - 1 :]) > 1:
        known[-len(rest) :] = [(counted(len(rest), "other"), sum(part for _, part in rest))]
    rows = [
        Bar(f"{op}, {write(part)}", 100 * part / whole, f"{part / whole:.1%}", source)
        for op, part in known
    ]
    unknown = [op for op, part in parts.items() if part is None]
    caption = f"Unknown, and left out: {', '.join(unknown)}." * bool(unknown)
    yield figures.bars(heading, rows, unit, caption)

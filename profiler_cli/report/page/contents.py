"""The page's sections: the report's details, its tables by layer, and how it was made."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from profiler_cli.core.record import Record, Result
from profiler_cli.report import cells, costs
from profiler_cli.report.cells import counted
from profiler_cli.report.document import (
    Facts,
    Heading,
    Notes,
    Section,
    Table,
    View,
    sections,
)
from profiler_cli.report.fused_names import with_short_names
from profiler_cli.report.history import latest_only
from profiler_cli.report.labels import numbered, sized_name
from profiler_cli.report.outline import outline
from profiler_cli.report.page.figures import time_sources
from profiler_cli.report.placement import is_untimed

#: The maximum number of alternatives in one menu.
MAX_CHOICES = 24
_MAX_RESULTS_IN_FULL = 8
_MAX_VALUES = 8
_SOURCES = {
    "measured": "timed on the device itself",
    "emulated": "from an emulator or a stand-in, and not from real hardware",
    "estimated": "worked out without running the model",
}
_Fact = tuple[str, object]


def arrange(
    record: Record, view: View, names: Mapping[str, str], in_summary: Sequence[Section]
) -> tuple[list[Section], list[list[Section]]]:
    """Return the details that the summary lacks, and the tables by layer, grouped by kind."""
    # A page has room for every row. For a sweep, that would also repeat a model at each shape.
    results = latest_only(record).results
    in_full = not record.sweep and len(results) <= _MAX_RESULTS_IN_FULL
    whole = view._replace(layers=view.layers or in_full, shows_all=True)
    found = sections(outline(record, whole, False))
    details: list[Section] = []
    by_layer: dict[object, list[Section]] = {}
    for section in _with_remarks(
        section for section in found if section.blocks and section not in in_summary
    ):
        if not any(
            isinstance(b, Table) and b.row_kind in ("layer", "tensor") for b in section.blocks
        ):
            details.append(section)
        elif (
            section.heading.kind != costs.LAYER_COSTS
        ):  # `_costs` has those, with their model's name
            by_layer.setdefault(section.heading.kind or section.heading.text, []).append(section)
    limit = len(results) if view.layers else MAX_CHOICES
    details.sort(key=lambda section: section.heading.rank)
    return details, [
        *by_layer.values(),
        *filter(None, [list(_costs(results, names, limit))]),
    ]


def _with_remarks(found: Iterable[Section]) -> list[Section]:
    """Keep bare notes with the section before them, which says whose they are."""
    joined: list[Section] = []
    for section in found:
        is_remark = all(isinstance(block, Notes) for block in section.blocks)
        if is_remark and joined and joined[-1].heading.kind != costs.LAYER_COSTS:
            heading, blocks = joined[-1]
            joined[-1] = Section(heading, [*blocks, section.heading, *section.blocks])
        else:
            joined.append(section)
    return joined


def counted_models(results: Sequence[Result], names: Mapping[str, str]) -> dict[str, Result]:
    """Return a result for each model at each shape that has layers, by a title of its own."""
    first: dict[tuple[str, str, int | None, int | None], Result] = {}
    for result in results:
        if result.static and result.static.layers:
            model = result.model
            shapes = cells.shapes(model.inputs[:1])
            key = sized_name(result, names), shapes, model.file_bytes, result.static.flops
            first.setdefault(key, result)
    has_shapes = len({key[0] for key in first}) < len(first)
    titles = [f"{name} at {shapes}" if has_shapes else name for name, shapes, *_ in first]
    return dict(zip(numbered(titles), first.values(), strict=True))


def _costs(results: Sequence[Result], names: Mapping[str, str], limit: int) -> Iterator[Section]:
    models = list(counted_models(results, names).items())
    remark = ""
    if len(models) > limit:
        remark = f"one of the first {limit} of {len(models):,}; --layers has all"
    for title, result in models[:limit]:
        assert result.static
        heading = Heading(f"Cost by layer of {title}{cells.mark(result.static)}", remark)
        table = costs.layer_table(result.static, with_share=True)
        yield Section(heading, with_short_names([table], [result]))


def method_sections(record: Record) -> Iterator[Section]:
    """Yield each kind of fact once, with all the values that the results have for it."""
    results = record.results
    sources = time_sources(results)
    if any(result.training for result in results):
        sources.append("estimated")
    kinds: list[_Fact] = [(source.title(), _SOURCES[source]) for source in sources]
    topics: Mapping[str, Iterable[_Fact]] = {
        "How the times were taken": [*kinds, *(f for result in results for f in _settings(result))],
        "Where it ran": (f for r in results if not (r.estimate or r.training) for f in _device(r)),
        "The machine that ran mprof": _machine(results),
    }
    for title, facts in topics.items():
        values: dict[str, dict[str, None]] = {}
        for name, value in facts:
            if value is not None and value != "":
                values.setdefault(name, {})[str(value)] = None
        if values:
            yield Section(
                Heading(title), [Facts([(n, _join_values(v)) for n, v in values.items()])]
            )


def _join_values(values: Iterable[str]) -> str:
    values = list(values)
    more = len(values) - _MAX_VALUES
    return "; ".join(values[:_MAX_VALUES]) + (f"; and {more:,} more" if more > 0 else "")


def _settings(result: Result) -> Iterator[_Fact]:
    if (method := result.method) is None or is_untimed(result):
        return
    yield "Processes", f"{method.processes:,}, each fresh"
    yield "Warm-up", "until steady" if method.warmup is None else counted(method.warmup, "run")
    yield "Timed runs", method.runs and f"{method.runs:,} in all"
    yield "Duration", method.duration_s and f"{method.duration_s:g} s"
    yield "Interval", method.interval_ms and f"{method.interval_ms:g} ms"
    yield from (
        ("Inputs", f"{name}: {file or 'given'}") for name, file in method.input_files.items()
    )
    yield "Seed", method.seed
    yield "Label", result.label
    yield "Commit", result.model.commit
    yield "Timer", result.latency and result.latency.basis


def _device(result: Result) -> Iterator[_Fact]:
    if (target := result.target) is None:
        return
    yield "Device", ", ".join(filter(None, (target.device, target.device_model)))
    yield "Processor", target.processor
    yield "Adapter", ", ".join(filter(None, (target.adapter, target.driver)))
    yield "System", ", ".join(filter(None, (target.os, target.abi, target.os_build)))
    yield "Runtime", " ".join(filter(None, (target.runtime, target.runtime_version)))


def _machine(results: Iterable[Result]) -> Iterator[_Fact]:
    environments = [result.environment for result in results if result.environment]
    times = sorted(environment.time for environment in environments)
    yield "Time", " to ".join(dict.fromkeys(times[:1] + times[-1:]))
    for environment in environments:
        yield from (
            ("CPU", environment.cpu),
            ("System", environment.os),
            *environment.versions.items(),
        )

"""The outline's blocks as sections, with the tables by layer set apart."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from profiler_cli.core.record import Record, Result
from profiler_cli.report import cells, costs
from profiler_cli.report.cells import mark
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table, View
from profiler_cli.report.labels import numbered, sized_name
from profiler_cli.report.outline import outline

#: The most alternatives that one menu offers.
MOST_CHOICES = 24
_MOST_RESULTS_IN_FULL = 8
_BY_LAYER = ("Layer", "Tensor", "Buffer")
_LAYERS = Heading("Layers")


class Section(NamedTuple):
    """A heading, and the blocks up to the next."""

    heading: Heading
    blocks: Sequence[Block]


def sections(blocks: Iterable[Block]) -> list[Section]:
    """Cut blocks at each heading."""
    found: list[tuple[Heading, list[Block]]] = [(Heading(""), [])]
    for block in blocks:
        if isinstance(block, Heading):
            found.append((block, []))
        elif not isinstance(block, (Facts, Notes)) or any(block):
            found[-1][1].append(block)
    return [Section(heading, body) for heading, body in found if heading.text or body]


def arrange(
    record: Record, view: View, names: Mapping[str, str], told: Sequence[Section]
) -> tuple[list[Section], list[list[Section]]]:
    """Return the details that are not yet `told`, and the tables by layer, like with like."""
    # A page has room for every row. For a sweep, that would also repeat a model at each shape.
    in_full = not record.sweep and len(record.results) <= _MOST_RESULTS_IN_FULL
    found = sections(outline(record, view._replace(layers=view.layers or in_full), False))
    details: list[Section] = []
    by_layer: dict[object, list[Section]] = {}
    for each in _with_remarks(each for each in found if each.blocks and each not in told):
        if not any(isinstance(b, Table) and b.columns[0].title in _BY_LAYER for b in each.blocks):
            details.append(each)
        elif each.heading != _LAYERS:  # `_costs` has those, with their model's name
            by_layer.setdefault(each.heading.kind or each.heading.text, []).append(each)
    most = len(record.results) if view.layers else MOST_CHOICES
    return details, [*by_layer.values(), *filter(None, [_costs(record.results, names, most)])]


def _with_remarks(found: Iterable[Section]) -> list[Section]:
    """Keep bare notes with the section before them, which says whose they are."""
    joined: list[Section] = []
    for each in found:
        is_remark = all(isinstance(block, Notes) for block in each.blocks)
        if is_remark and joined and joined[-1].heading != _LAYERS:
            joined[-1] = joined[-1]._replace(
                blocks=[*joined[-1].blocks, each.heading, *each.blocks]
            )
        else:
            joined.append(each)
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


def _costs(results: Sequence[Result], names: Mapping[str, str], most: int) -> list[Section]:
    models = list(counted_models(results, names).items())
    remark = f"one of the first {most} of {len(models):,}; --layers has all" * (len(models) > most)
    return [
        Section(Heading(f"Cost by layer of {title}{mark(r.static)}", remark), [_cost_table(r)])
        for title, r in models[:most]
        if r.static
    ]


def _cost_table(result: Result) -> Table:
    """Give the table of `--layers` each layer's share of the FLOPs."""
    static = result.static
    _, table = costs.details(result, View(layers=True), show_costliest=False)
    assert static and isinstance(table, Table)  # noqa: PT018
    at = [column.title for column in table.columns].index("FLOPs") + 1
    rows = [
        (*row[:at], cells.share(layer.flops, static.flops), *row[at:])
        for row, layer in zip(table.rows, static.layers, strict=True)
    ]
    return Table((*table.columns[:at], Column("Share"), *table.columns[at:]), rows)

"""The parts of a report that show what a model costs."""

import heapq
from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.record import Layer, OperatorTotal, Result, Rewrite, Static, TensorInfo
from profiler_cli.core.units import format_shape
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table, View
from profiler_cli.report.labels import model_name, sized_name

_FORMAT_NAMES = {"onnx": "ONNX", "tflite": "TFLite", "ort": "ORT", "csv": "packing problem"}
_MOST_LISTED = 6
_COSTLIEST = 5
_LAYER = (
    Column("Layer", False, shortest=16),
    Column("Op", False, shortest=18),
    Column("Output", False, shortest=16),
)
_FIGURES = (
    *map(Column, ("Params", "MACs", "FLOPs")),
    Column("Weights", starts_group=True),
    *map(Column, ("Read", "Written", "FLOP/B", "Alive")),
)


def card(result: Result, with_totals: bool = True) -> list[Block]:
    """Describe a model and its totals."""
    model = result.model
    size = "size unknown" if model.file_bytes is None else cells.size(model.file_bytes)
    remark = f"{_FORMAT_NAMES.get(model.format, model.format)}, {size}"
    rows = [("Signature", model.signature)] if model.signature else []
    rows += [*_tensors("Input", model.inputs), *_tensors("Output", model.outputs)]
    if model.rewrite:
        rows.append(("Rewritten", _rewrite(model.rewrite)))
    if result.static and with_totals:
        rows += _totals(result.static)
    return [
        Heading(sized_name(result, {model.path: model.path}), remark),
        Facts(rows),
        *faults(result) * with_totals,
    ]


def faults(result: Result, name: str = "") -> list[Block]:
    """Name the nodes that keep the totals from being exact, grouped by their reason."""
    static = result.static
    if static is None or not static.inexact_nodes:
        return []
    by_reason: dict[str, list[str]] = {}
    for node in static.inexact_nodes:
        by_reason.setdefault(node.reason, []).append(f"{node.name} ({node.op})")
    items = [
        f"{reason[:1].upper()}{reason[1:]}: {', '.join(nodes)}"
        for reason, nodes in by_reason.items()
    ]
    title = "an upper bound" if static.totals == "upper_bound" else "partial"
    return [Heading(f"The totals {f'of {name} ' if name else ''}are {title}"), Notes(items)]


def details(result: Result, view: View, show_costliest: bool) -> Iterator[Block]:
    """Yield the tables by layer and by operator that were asked for."""
    static = result.static
    if static is None or not static.layers:
        return
    if view.layers:
        rows = [
            (*_identify(layer), cells.dtypes(layer.outputs), *_figures(layer))
            for layer in static.layers
        ]
        columns = (*_LAYER, Column("Type", False), *_FIGURES)
        yield from (Heading("Layers"), Table(columns, rows))
    if view.by_op:
        rows = [(total.op, f"{total.layers:,}", *_figures(total)) for total in static.operators]
        yield from (Heading("Operators"), Table((_LAYER[1], Column("Layers"), *_FIGURES), rows))
    if show_costliest and not view.is_detailed and not result.weights:
        costliest = heapq.nlargest(_COSTLIEST, static.layers, key=lambda layer: layer.flops or 0)
        rows = [
            (
                *_identify(c),
                cells.count(c.macs),
                cells.count(c.flops),
                cells.share(c.flops, static.flops),
            )
            for c in costliest
            if c.flops
        ]
        if rows:
            yield Heading("Costliest layers", f"of {len(static.layers):,}; --layers shows all")
            yield Table((*_LAYER, *map(Column, ("MACs", "FLOPs", "Share"))), rows)


def comparison(results: Sequence[Result], names: Mapping[str, str]) -> Table:
    """Put several models side by side."""
    rows = []
    varied = list(dict.fromkeys(name for r in results for name in r.model.varied_sizes))
    for result in results:
        static = result.static
        figures = [cells.UNKNOWN] * 5
        if static:
            counts = map(cells.count, (static.parameters, static.macs, static.flops))
            totals = cells.mark(static).strip(" ()") or "exact"
            figures = [*counts, cells.size(static.arena_bytes), totals]
        model = result.model
        rows.append(
            [
                model_name(result, names),
                *(str(model.varied_sizes.get(name, "-")) for name in varied),
                cells.shapes(model.inputs[:1]),
                cells.size(model.file_bytes),
                *figures,
            ]
        )
    columns = [Column("Model", False, shortest=14)]
    columns += (Column("Batch" if name == "batch" else name) for name in varied)
    keys = len(columns)
    columns.append(Column("Input", False))
    columns += [*map(Column, ("File", "Params", "MACs", "FLOPs", "Arena")), Column("Totals", False)]
    if all(result.static and result.static.exact for result in results):
        return Table(columns[:-1], [row[:-1] for row in rows], keys=keys)
    return Table(columns, rows, keys=keys)


def _rewrite(rewrite: Rewrite) -> str:
    edited = f"{cells.counted(len(rewrite.edited_nodes), 'node')} edited"
    text = f"a copy, from {cells.shapes(rewrite.exported_inputs[:_MOST_LISTED])}, with {edited}"
    checked = f"; a batch of {rewrite.checked_batch} gave the outputs of its items one by one"
    return text + checked * bool(rewrite.checked_batch)


def _tensors(label: str, tensors: Sequence[TensorInfo]) -> list[tuple[str, str]]:
    lines = [f"{t.name}: {t.dtype or cells.UNKNOWN} {format_shape(t.shape)}" for t in tensors]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED - 1 :] = [f"and {len(lines) - _MOST_LISTED + 1:,} more"]
    return [("" if index else label, line) for index, line in enumerate(lines)]


def _totals(static: Static) -> Iterator[tuple[str, str]]:
    mark, trainable = cells.mark(static), ""
    if static.trainable_parameters not in (None, static.parameters):
        trainable = f", of which {cells.exact(static.trainable_parameters)} trainable"
    weights = f"{cells.exact(static.parameters)} in {cells.size(static.weight_bytes)}"
    yield "Parameters", cells.UNKNOWN if static.parameters is None else weights + trainable
    yield "MACs", cells.exact(static.macs) + mark
    yield "FLOPs", cells.exact(static.flops) + mark
    traffic = f"{cells.size(static.bytes_read)} read, {cells.size(static.bytes_written)} written"
    if static.flops_per_byte is not None:
        traffic += f", {cells.figure(static.flops_per_byte)} FLOPs a byte"
    yield "Traffic", traffic + mark
    peak, arena = cells.size(static.peak_live_bytes), cells.size(static.arena_bytes)
    no_reuse = cells.size(static.no_reuse_bytes)
    yield "Activations", f"{peak} peak, {arena} arena, {no_reuse} with no reuse{mark}"
    if static.state_bytes:
        yield "State", f"{cells.size(static.state_bytes)} between inferences"
    if static.working_set_layer:
        yield (
            "Working set",
            f"{cells.size(static.working_set_bytes)}{mark}, in {static.working_set_layer}",
        )


def _identify(layer: Layer) -> tuple[str, str, str]:
    repeats = "" if layer.repeats == 1 else f" x{cells.exact(layer.repeats)}"
    return layer.name, layer.op + repeats, cells.shapes(layer.outputs)


def _figures(item: Layer | OperatorTotal) -> tuple[str, ...]:
    return (
        *map(cells.count, (item.parameters, item.macs, item.flops)),
        *map(cells.size, (item.weight_bytes, item.bytes_read, item.bytes_written)),
        "-" if item.bytes_read == item.bytes_written == 0 else cells.figure(item.flops_per_byte),
        cells.size(item.live_bytes),
    )

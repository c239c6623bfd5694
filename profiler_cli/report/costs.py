"""The parts of a report that show what a model costs, and what its weights hold."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence

from profiler_cli.core.errors import listing
from profiler_cli.core.record import Layer, OperatorTotal, Result, Rewrite, Static, TensorInfo
from profiler_cli.core.record.costs import LayerWeights, WeightFigures
from profiler_cli.core.units import format_shape
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table, View
from profiler_cli.report.generation import cost_facts
from profiler_cli.report.grouping import BY_OP, Grouping, grouping_for
from profiler_cli.report.labels import grouped, model_name, sized_name

_FORMAT_NAMES = {
    "onnx": "ONNX",
    "tflite": "TFLite",
    "ort": "ORT",
    "gguf": "GGUF",
    "csv": "packing problem",
}
_MAX_LISTED = 6
_COSTLIEST = 5
#: The kind of the heading over `layer_table`.
LAYER_COSTS = "layer_costs"
_LAYER = Column.text("Layer", 16), Column.text("Op", 18), Column.text("Output", 16)
_FLOPS = Column("FLOPs")
_COSTS = (
    Column("Params"),
    Column("MACs"),
    _FLOPS,
    Column("Weights", starts_group=True),
    *map(Column, ("Read", "Written", "FLOP/B", "Alive")),
)
_CSV_COLUMNS = {
    "sparsity": "sparsity",
    "compressed_bytes": "compressed_bytes",
    "macs_left": "macs_left",
    "kernel_values": "values",
    "kernel_zeros": "zeros",
    "weights_reason": "reason",
}
_WEIGHT_COLUMNS = tuple(map(Column, ("Sparsity", "Weights", "Deflated", "MACs left")))
_OP = Column.text("Op", 12)
_MAX_NAMED = 3


def card(result: Result, with_totals: bool = True) -> list[Block]:
    """Describe a model and its totals."""
    model = result.model
    size = "size unknown" if model.file_bytes is None else cells.size(model.file_bytes)
    remark = f"{_FORMAT_NAMES.get(model.format, model.format)}, {size}"
    rows = [("Label", result.label)] if result.label else []
    rows += [("Signature", model.signature)] if model.signature else []
    rows += [("Revision", model.revision)] if model.revision else []
    if result.decoder and result.static:
        rows += cost_facts(result, result.decoder)
        heading = Heading(sized_name(result, {model.path: model.path}), remark)
        return [heading, Facts(rows), *inexact_nodes(result)]
    rows += [*_tensors("Input", model.inputs), *_tensors("Output", model.outputs)]
    if model.carry:
        rows.append(("Carried", listing(f"{a} to {b}" for a, b in model.carry.items())))
    if model.rewrite:
        rows.append(("Rewritten", _rewrite(model.rewrite)))
    if result.static and with_totals:
        rows += _totals(result.static)
    heading = Heading(sized_name(result, {model.path: model.path}), remark)
    return [heading, Facts(rows), *(inexact_nodes(result) if with_totals else ())]


def inexact_nodes(result: Result, name: str = "") -> list[Block]:
    """Name the nodes that keep the totals from being exact, grouped by their reason."""
    static = result.static
    if static is None or not static.inexact_nodes:
        return []
    items = []
    for reason, nodes in grouped(static.inexact_nodes, lambda node: node.reason).items():
        listed = ", ".join(f"{node.name} ({node.op})" for node in nodes)
        items.append(f"{reason[:1].upper()}{reason[1:]}: {listed}")
    title = "an upper bound" if static.totals == "upper_bound" else "partial"
    return [Heading(f"The totals {f'of {name} ' if name else ''}are {title}"), Notes(items)]


def details(result: Result, view: View, show_costliest: bool) -> Iterator[Block]:
    """Yield the tables by layer and by operator that were asked for."""
    static = result.static
    if static is None or not static.layers:
        return
    if view.layers:
        title = "Layers of a decode step" if result.decoder else "Layers"
        yield from (Heading(title, kind=LAYER_COSTS), layer_table(static))
    if view.by:
        grouping = grouping_for(result, view)
        columns = [grouping.column, Column("Layers"), *_COSTS]
        totals = cost_totals(static, grouping)
        table = [[total.op, f"{total.layers:,}", *_cost_cells(total)] for total in totals]
        if grouping is not BY_OP:
            _insert_shares(columns, table, totals, static)
        yield from (Heading(f"{grouping.noun.title()}s"), Table(columns, table))
    if show_costliest and not view.is_detailed and not result.weights:
        total = static.flops
        costliest = heapq.nlargest(_COSTLIEST, static.layers, key=lambda layer: layer.flops or 0)
        rows = [
            (*_identify(c), *map(cells.count, (c.macs, c.flops)), cells.percent(c.flops, total))
            for c in costliest
            if c.flops
        ]
        if rows:
            title = "Costliest layers of a decode step" if result.decoder else "Costliest layers"
            yield Heading(title, f"of {len(static.layers):,}; --layers shows all")
            yield Table((*_LAYER, *map(Column, ("MACs", "FLOPs", "Share"))), rows, row_kind="layer")


def layer_table(static: Static, with_share: bool = False) -> Table:
    """Return the cost of every layer, if asked with its fraction of all FLOPs."""
    columns = [*_LAYER, Column.text("Type"), *_COSTS]
    rows = [[*_identify(x), cells.dtypes(x.outputs), *_cost_cells(x)] for x in static.layers]
    if with_share:
        _insert_shares(columns, rows, static.layers, static)
    return Table(columns, rows, row_kind="layer")


def _insert_shares(
    columns: list[Column],
    rows: Sequence[list[str]],
    items: Sequence[Layer | OperatorTotal],
    static: Static,
) -> None:
    position = columns.index(_FLOPS) + 1
    columns.insert(position, Column("Share"))
    for row, item in zip(rows, items, strict=True):
        row.insert(position, cells.percent(item.flops, static.flops))


def cost_totals(static: Static, grouping: Grouping) -> Sequence[OperatorTotal]:
    """Return each group's costs, the costliest first. A total's `op` is its group's name."""
    if grouping is BY_OP:
        return static.operators
    totals = [_sum_costs(*group) for group in grouped(static.layers, grouping.group_of).items()]
    return sorted(totals, key=lambda total: -(total.flops or 0))


def _sum_costs(name: str, layers: Sequence[Layer]) -> OperatorTotal:
    fields = "parameters", "weight_bytes", "macs", "flops", "bytes_read", "bytes_written"
    sums = {field: cells.total([getattr(layer, field) for layer in layers]) for field in fields}
    moved, flops = cells.total([sums["bytes_read"], sums["bytes_written"]]), sums["flops"]
    live = [layer.live_bytes for layer in layers]
    return OperatorTotal(
        op=name,
        layers=len(layers),
        flops_per_byte=flops / moved if moved and flops is not None else None,
        live_bytes=None if None in live else max(filter(None, live), default=0),
        **sums,
    )


def side_by_side(results: Sequence[Result], names: Mapping[str, str]) -> Table:
    """Put several models side by side."""
    rows = []
    varied = list(dict.fromkeys(name for r in results for name in r.model.varied_sizes))
    for result in results:
        static = result.static
        values = [cells.UNKNOWN] * 5
        if static:
            counts = map(cells.count, (static.parameters, static.macs, static.flops))
            totals = cells.mark(static).strip(" ()") or "exact"
            values = [*counts, cells.size(static.arena_bytes), totals]
        model = result.model
        sizes = (str(model.varied_sizes.get(name, "-")) for name in varied)
        shape, file_size = cells.shapes(model.inputs[:1]), cells.size(model.file_bytes)
        rows.append([model_name(result, names), *sizes, shape, file_size, *values])
    columns = [Column.text("Model", 14)]
    columns += (Column("Batch" if name == "batch" else name) for name in varied)
    keys = len(columns)
    columns.append(Column.text("Input"))
    columns += [*map(Column, ("File", "Params", "MACs", "FLOPs", "Arena")), Column.text("Totals")]
    if all(result.static and result.static.exact for result in results):
        return Table(columns[:-1], [row[:-1] for row in rows], keys=keys)
    return Table(columns, rows, keys=keys)


def _rewrite(rewrite: Rewrite) -> str:
    edited = f"{cells.counted(len(rewrite.edited_nodes), 'node')} edited"
    text = f"a copy, from {cells.shapes(rewrite.exported_inputs[:_MAX_LISTED])}, with {edited}"
    if rewrite.checked_batch:
        text += f"; a batch of {rewrite.checked_batch} gave the outputs of its items one by one"
    return text


def _tensors(label: str, tensors: Sequence[TensorInfo]) -> list[tuple[str, str]]:
    lines = [f"{t.name}: {t.dtype or cells.UNKNOWN} {format_shape(t.shape)}" for t in tensors]
    if len(lines) > _MAX_LISTED:
        lines[_MAX_LISTED - 1 :] = [f"and {len(lines) - _MAX_LISTED + 1:,} more"]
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
        traffic += f", {cells.number(static.flops_per_byte)} FLOPs per byte"
    yield "Traffic", traffic + mark
    peak, arena = cells.size(static.peak_live_bytes), cells.size(static.arena_bytes)
    no_reuse = cells.size(static.no_reuse_bytes)
    yield "Activations", f"{peak} peak, {arena} arena, {no_reuse} with no reuse{mark}"
    if static.kv_bytes_per_token:
        yield "Cache", f"{cells.size_and_bytes(static.kv_bytes_per_token)} a token"
    if static.state_bytes:
        yield "State", f"{cells.size(static.state_bytes)} between inferences"
    if layer := static.working_set_layer:
        yield "Working set", f"{cells.size(static.working_set_bytes)}{mark}, in {layer}"


def _identify(layer: Layer) -> tuple[str, str, str]:
    repeats = "" if layer.repeats == 1 else f" x{cells.exact(layer.repeats)}"
    return layer.name, layer.op + repeats, cells.shapes(layer.outputs)


def _cost_cells(item: Layer | OperatorTotal) -> tuple[str, ...]:
    return (
        *map(cells.count, (item.parameters, item.macs, item.flops)),
        *map(cells.size, (item.weight_bytes, item.bytes_read, item.bytes_written)),
        "-" if item.bytes_read == item.bytes_written == 0 else cells.number(item.flops_per_byte),
        cells.size(item.live_bytes),
    )


def weight_blocks(
    results: Sequence[Result], view: View, names: Mapping[str, str]
) -> Iterator[Block]:
    """Yield the totals and the layers of each result whose weights were read."""
    for result in results:
        if (weights := result.weights) is None:
            continue
        yield Heading(f"Weights of {sized_name(result, names)}", kind="weights")
        yield Facts(_weight_facts(weights, cells.mark(result.static)))
        shown = [w for w in weights.layers if w.weight_bytes or w.values or w.macs or w.reason]
        if shown and (view.layers or not view.by):
            rows = [(layer.name, layer.op, *_weight_cells(layer)) for layer in shown]
            yield Table((Column.text("Layer", 16), _OP, *_WEIGHT_COLUMNS), rows, row_kind="layer")
        if shown and view.by:
            grouping = grouping_for(result, view)
            rows = [(n, *_weight_cells(t)) for n, t in weight_totals(shown, grouping).items()]
            yield Table((grouping.column, *_WEIGHT_COLUMNS), rows)
        yield Notes([*_reasons(weights), "MACs left are a count, and do not predict speed."])


def weight_layers(result: Result) -> Sequence[LayerWeights]:
    """Return a result's layers, if its weights were read."""
    return result.weights.layers if result.weights else ()


def weight_totals(layers: Sequence[LayerWeights], grouping: Grouping) -> dict[str, LayerWeights]:
    """Add up the layers of each group. A sum is unknown when one of its terms is."""
    groups = grouped(layers, grouping.group_of)
    return {op: _sum_weights(op, group) for op, group in groups.items()}


def csv_cells(weights: LayerWeights | WeightFigures | None) -> dict[str, object]:
    """Return the columns for a layer, an operator or a model. Without weights there are none."""
    if weights is None:
        return {}
    return {title: getattr(weights, field) for title, field in _CSV_COLUMNS.items()}


def _sum_weights(op: str, layers: Sequence[LayerWeights]) -> LayerWeights:
    def summed(field: str) -> int | None:
        return cells.total([getattr(layer, field) for layer in layers])

    values, zeros = summed("values"), summed("zeros")
    return LayerWeights(
        name=op,
        op=op,
        values=values,
        zeros=zeros,
        sparsity=zeros / values if values and zeros is not None else None,
        weight_bytes=summed("weight_bytes"),
        compressed_bytes=summed("compressed_bytes"),
        macs=summed("macs"),
        macs_left=summed("macs_left"),
        reason=next((layer.reason for layer in layers if layer.reason), None),
    )


def _weight_facts(weights: WeightFigures, mark: str) -> list[tuple[str, str]]:
    zeros = _part(cells.exact, weights.zeros, weights.values)
    size = _part(cells.size, weights.compressed_bytes, weights.weight_bytes)
    zeros = f"{zeros} in kernels and tables" if weights.values != 0 else "no kernels or tables"
    has_gaps = any(layer.values is None for layer in weights.layers)
    return [
        ("Zeros", zeros + (" (partial)" if has_gaps and weights.values is not None else "")),
        ("Compressed", f"{size}, by {weights.compressor}"),
        ("MACs left", _part(cells.exact, weights.macs_left, weights.macs) + mark),
    ]


def _part(write: Callable[[int | None], str], part: int | None, whole: int | None) -> str:
    percent = f" ({cells.percent(part, whole)})" if whole and part is not None else ""
    return f"{write(part)} of {write(whole)}{percent}"


def _weight_cells(layer: LayerWeights) -> tuple[str, ...]:
    return (
        "-" if layer.values == 0 else cells.percent(layer.zeros, layer.values),
        *map(cells.size, (layer.weight_bytes, layer.compressed_bytes)),
        cells.count(layer.macs_left),
    )


def _reasons(weights: WeightFigures) -> list[str]:
    by_reason = grouped((w for w in weights.layers if w.reason), lambda w: w.reason)
    if weights.reason and not by_reason:
        return [f"{weights.reason[:1].upper()}{weights.reason[1:]}."]
    return [
        f"In {listing((layer.name for layer in layers), _MAX_NAMED)}, {reason}."
        for reason, layers in by_reason.items()
    ]

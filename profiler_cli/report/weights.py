"""The parts of a report that show what the weights hold."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from profiler_cli.core.errors import listing
from profiler_cli.core.record import LayerWeights, Result, WeightFigures
from profiler_cli.report import cells
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table, View
from profiler_cli.report.labels import sized_name

_CSV_COLUMNS = {
    "sparsity": "sparsity",
    "compressed_bytes": "compressed_bytes",
    "macs_left": "macs_left",
    "kernel_values": "values",
    "kernel_zeros": "zeros",
    "weights_reason": "reason",
}
_FIGURES = tuple(map(Column, ("Sparsity", "Weights", "Deflated", "MACs left")))
_OP = Column("Op", False, shortest=12)
_MOST_NAMED = 3


def blocks(results: Sequence[Result], view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the totals and the layers of each result whose weights were read."""
    for result in results:
        if (weights := result.weights) is None:
            continue
        yield Heading(f"Weights of {sized_name(result, names)}", kind="weights")
        yield Facts(_totals(weights, cells.mark(result.static) if result.static else ""))
        shown = [w for w in weights.layers if w.weight_bytes or w.values or w.macs or w.reason]
        if shown and (view.layers or not view.by_op):
            rows = [(layer.name, layer.op, *_figures(layer)) for layer in shown]
            yield Table((Column("Layer", False, shortest=16), _OP, *_FIGURES), rows)
        if shown and view.by_op:
            rows = [(op, *_figures(total)) for op, total in by_operator(shown).items()]
            yield Table((_OP, *_FIGURES), rows)
        yield Notes([*_reasons(weights), "MACs left are a count, and no promise of speed."])


def layers_of(result: Result) -> Sequence[LayerWeights]:
    """Return a result's layers, if its weights were read."""
    return result.weights.layers if result.weights else ()


def by_operator(layers: Sequence[LayerWeights]) -> dict[str, LayerWeights]:
    """Add up the layers of each operator. A sum is unknown when one of its terms is."""
    groups: dict[str, list[LayerWeights]] = {}
    for layer in layers:
        groups.setdefault(layer.op, []).append(layer)
    return {op: _total(op, group) for op, group in groups.items()}


def csv_cells(figures: LayerWeights | WeightFigures | None) -> dict[str, object]:
    """Return the columns for a layer, an operator or a model. Without weights there are none."""
    if figures is None:
        return {}
    return {title: getattr(figures, field) for title, field in _CSV_COLUMNS.items()}


def _total(op: str, layers: Sequence[LayerWeights]) -> LayerWeights:
    def summed(field: str) -> int | None:
        terms = [getattr(layer, field) for layer in layers]
        return None if None in terms else sum(terms)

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


def _totals(weights: WeightFigures, mark: str) -> list[tuple[str, str]]:
    zeros = _part(cells.exact, weights.zeros, weights.values)
    size = _part(cells.size, weights.compressed_bytes, weights.weight_bytes)
    zeros = f"{zeros} in kernels and tables" if weights.values != 0 else "no kernels or tables"
    has_gaps = any(layer.values is None for layer in weights.layers)
    return [
        ("Zeros", zeros + " (partial)" * (has_gaps and weights.values is not None)),
        ("Compressed", f"{size}, by {weights.compressor}"),
        ("MACs left", _part(cells.exact, weights.macs_left, weights.macs) + mark),
    ]


def _part(write: Callable[[int | None], str], part: int | None, whole: int | None) -> str:
    share = f" ({cells.share(part, whole)})" if whole and part is not None else ""
    return f"{write(part)} of {write(whole)}{share}"


def _figures(layer: LayerWeights) -> tuple[str, ...]:
    return (
        "-" if layer.values == 0 else cells.share(layer.zeros, layer.values),
        *map(cells.size, (layer.weight_bytes, layer.compressed_bytes)),
        cells.count(layer.macs_left),
    )


def _reasons(weights: WeightFigures) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for layer in weights.layers:
        if layer.reason:
            by_reason.setdefault(layer.reason, []).append(layer.name)
    told = [f"In {listing(names, _MOST_NAMED)}, {why}." for why, names in by_reason.items()]
    return told or [f"{why[:1].upper()}{why[1:]}." for why in [weights.reason] if why]

"""The part of a report that says which layers quantizing harms, and why."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from profiler_cli.core.record import LayerSensitivity
from profiler_cli.core.text import command_line
from profiler_cli.core.validation import literal_pattern
from profiler_cli.report import cells
from profiler_cli.report.document import (
    Block,
    Column,
    Heading,
    Notes,
    Rank,
    ShellCommand,
    Table,
    View,
)

_MAX_ROWS, _MAX_ADVISED = 10, 3
#: So little harm to the outputs is not worth any layer's speed.
_NEGLIGIBLE = 1e-3
_LAYER = Column.text("Layer", 46)


def blocks(layers: Sequence[LayerSensitivity], view: View) -> Iterator[Block]:
    """Yield the ranking, what to try, and then where along the graph the error grows."""
    if not layers:
        yield from (
            Heading("Sensitivity", rank=Rank.ANSWER),
            Notes(["No layer adds an error on these inputs."]),
        )
        return
    total, shown = sum(layer.harm for layer in layers), layers[: None if view.layers else _MAX_ROWS]
    inputs = cells.counted(layers[0].samples, "input")
    yield Heading("Sensitivity", f"each layer quantized alone, on {inputs}", rank=Rank.ANSWER)
    yield Table.of(
        shown,
        {
            _LAYER: lambda layer: layer.name,
            Column("Harm"): lambda layer: _percent(layer.harm),
            Column("Of all"): lambda layer: f"{layer.harm / total:.0%}" if total else "-",
            Column.text("Likely cause"): lambda layer: layer.cause or "-",
        },
        row_kind="layer",
    )
    notes = ["Harm is the outputs' squared error, as a percentage of their variance."]
    if len(shown) < len(layers):
        notes[0] += f" --layers shows all {len(layers):,}."
    yield Notes([*notes, *_outliers(layers)])
    yield from _advice(layers, total)
    yield from _along_the_graph(layers, view)


def _outliers(layers: Sequence[LayerSensitivity]) -> Iterator[str]:
    for layer in layers[:_MAX_ADVISED]:
        if outlier := layer.outlier:
            yield (
                f"{layer.name}: channel {outlier.channel} of its {outlier.tensor} peaks at "
                f"{outlier.ratio:,.0f} times the median channel."
            )


def _advice(layers: Sequence[LayerSensitivity], total: float) -> Iterator[Block]:
    if total < _NEGLIGIBLE:
        yield Notes(["The harm is too small to be worth any layer in float."])
        return
    if layers[0].cause == "clipping":
        yield Notes(
            ["Clipping means that a range is too narrow. Calibrate with minmax, on more data."]
        )
    sums = list(accumulate(layer.harm for layer in layers[:_MAX_ADVISED]))
    count = next((n for n, harm in enumerate(sums, 1) if harm > total / 2), len(sums))
    names = {name: None for layer in layers[:count] for name in (layer.name, *layer.readers)}
    if any(layer.name not in names for layer in layers):
        yield Notes([f"To remove up to {sums[count - 1] / total:.0%} of the harm, add:"])
        yield ShellCommand(
            command_line(w for name in names for w in ("--keep-float", literal_pattern(name)))
        )


def _along_the_graph(layers: Sequence[LayerSensitivity], view: View) -> Iterator[Block]:
    """Show the last layer, and those after which the error most exceeds its earlier peak."""
    ordered = sorted(layers, key=lambda layer: layer.position)
    peaks = accumulate((layer.error for layer in ordered), max, initial=0.0)
    rises = {layer: layer.error - peak for layer, peak in zip(ordered, peaks, strict=False)}
    steepest = sorted(ordered, key=lambda layer: -rises[layer])[: _MAX_ROWS // 2]
    chosen = {ordered[-1], *(layer for layer in steepest if rises[layer] > 0)}
    remark = "all layers quantized, in the graph's order"
    yield Heading("Where the error enters", remark, rank=Rank.ANSWER)
    yield Table.of(
        (layer for layer in ordered if view.layers or layer in chosen),
        {
            _LAYER: lambda layer: layer.name,
            Column("Place"): lambda layer: f"{layer.position + 1:,}/{len(layers):,}",
            Column("Error"): lambda layer: _percent(layer.error),
            Column("Rise"): lambda x: f"+{_percent(rises[x])}" if rises[x] > 0 else "",
        },
        row_kind="layer",
    )
    yield Notes(["Error is relative RMS, after the layer. Rise is over the largest before it."])


def _percent(fraction: float) -> str:
    return "under 0.001%" if 0 < fraction < 1e-5 else f"{cells.number(100 * fraction)}%"

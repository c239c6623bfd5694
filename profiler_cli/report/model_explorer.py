"""Figures by node, as the custom node data that Google's Model Explorer lays over a graph.

A file there holds one figure, and its name is the column's title. So the name carries the unit,
and how the figure came about.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from profiler_cli.core.atomic_write import folder_names
from profiler_cli.core.record import Layer, LayerWeights, Record, Result, Static
from profiler_cli.report.labels import form, series_names
from profiler_cli.report.operators import joined_rows

_GRADIENT = [{"stop": 0, "bgColor": "#fff5eb"}, {"stop": 1, "bgColor": "#d94801"}]
_NO_SUMS = {"hideAggregatedStats": ["sum"], "hideInChildrenStatsTable": True}

#: A figure for some positions in `static.layers`.
_Terms = Iterable[tuple[int, float | None]]


class Overlays(NamedTuple):
    """The files for one graph."""

    folder: str
    result: Result
    #: Each one's text, by its name.
    files: dict[str, str]


def render_overlays(record: Record) -> list[Overlays]:
    """Return the files for each of `overlaid_results`."""
    results = overlaid_results(record)
    return [
        Overlays(folder, result, {f"{name}.json": text for name, text in _files(result)})
        for folder, result in zip(folder_names(series_names(results)), results, strict=True)
    ]


def overlaid_results(record: Record) -> list[Result]:
    """Return each result with times by layer, and each other model that has layers once."""
    distinct: dict[object, Result] = {}
    for position, result in enumerate(record.results):
        if any(_times(result)):
            distinct[position] = result
        elif result.static and result.static.layers:
            model = result.model
            key = model.path, form(result), model.inputs, model.signature
            distinct.setdefault(key, replace(result, target=None, method=None, point=None))
    return list(distinct.values())


def _files(result: Result) -> Iterator[tuple[str, str]]:
    static = result.static
    assert static is not None
    keys = _node_keys(static.layers)
    mark = "" if static.totals == "exact" else f"_{static.totals}"

    def by_node(layers: Sequence[object], field: str) -> dict[str, float]:
        return _joined(keys, enumerate(getattr(layer, field) for layer in layers))

    figures = {name: _joined(keys, terms) for name, terms in _times(result)}
    for field in ("macs", "flops", "bytes_read", "bytes_written"):
        figures[field + mark] = by_node(static.layers, field)
    alive = enumerate(layer.live_bytes for layer in static.layers)
    figures["live_bytes" + mark] = _joined(keys, alive, max)
    figures |= {field: by_node(static.layers, field) for field in ("parameters", "weight_bytes")}
    if read := _weights(result, static):
        zeros, values = by_node(read, "zeros"), by_node(read, "values")
        figures["sparsity"] = {key: n / values[key] for key, n in zeros.items() if values.get(key)}
        figures["compressed_bytes"] = by_node(read, "compressed_bytes")
        figures["macs_left" + mark] = by_node(read, "macs_left")
    for name, figure in figures.items():
        if figure:
            results = {key: {"value": _rounded(value)} for key, value in figure.items()}
            sums = _NO_SUMS if name.startswith(("live_bytes", "sparsity")) else {}
            yield name, json.dumps({"results": results, "gradient": _GRADIENT, **sums}) + "\n"


def _weights(result: Result, static: Static) -> Sequence[LayerWeights]:
    layers = result.weights.layers if result.weights else ()
    return layers if len(layers) == len(static.layers) else ()


def _times(result: Result) -> Iterator[tuple[str, _Terms]]:
    """A fused group's time stands on the layer that it is named after, so that sums hold."""
    layers = result.static.layers if result.static else ()

    def lead(name: str, members: Sequence[int]) -> int:
        return next((n for n in members if layers[n].name == name), members[0])

    # No one node of an accelerator's part has taken that part's time.
    rows = [row for row in joined_rows(result) if len(row.members or ()) == 1 or not row.lump]
    timed = [(lead(row.name, row.members), row.mean_ms) for row in rows if row.members]
    if timed and result.latency:
        yield f"time_{result.latency.source}_ms", timed
    elif result.estimate:
        kernels = (
            each
            for each in result.estimate.layers
            if each.members and all(0 <= n < len(layers) for n in each.members)
        )
        if expected := [(lead(each.name, each.members), each.expected_ms) for each in kernels]:
            yield "time_estimated_ms", expected


def _node_keys(layers: Sequence[Layer]) -> list[str]:
    """Return the node of the main graph that each layer is, or lies within.

    The ONNX adapter knows a node by its name, and the TFLite one by an output's, as mprof does.
    """
    keys, key = [], ""
    for layer in reversed(layers):
        key = key if layer.depth else layer.alias or layer.name
        keys.append(key)
    return keys[::-1]


def _joined(
    keys: Sequence[str], terms: _Terms, join: Callable[[list[float]], float] = sum
) -> dict[str, float]:
    """Leave a node out when one of its terms is unknown."""
    known: dict[str, list[float]] = {}
    # With a node of this name, Model Explorer would take the whole file for another layout.
    left_out = {"results"}
    for position, value in terms:
        if value is None:
            left_out.add(keys[position])
        else:
            known.setdefault(keys[position], []).append(value)
    return {key: join(values) for key, values in known.items() if key not in left_out}


def _rounded(value: float) -> float:
    """Model Explorer prints every digit."""
    return value if isinstance(value, int) else float(f"{value:.4g}")

"""Metrics by node, as the custom node data that Google's Model Explorer lays over a graph.

Each file holds one metric, and the file's name becomes the column's title. So the name carries the
unit, and how the value came about.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from profiler_cli.core.atomic_write import folder_names
from profiler_cli.core.record import Layer, Record, Result
from profiler_cli.report.labels import model_identity, series_names
from profiler_cli.report.operators import joined_rows

_GRADIENT = [{"stop": 0, "bgColor": "#fff5eb"}, {"stop": 1, "bgColor": "#d94801"}]
_NO_SUMS = {"hideAggregatedStats": ["sum"], "hideInChildrenStatsTable": True}

#: A value for some positions in `static.layers`.
_Terms = Iterable[tuple[int, float | None]]


class Overlays(NamedTuple):
    """The files for one graph."""

    folder: str
    result: Result
    #: The text of each file, by the file's name.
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
            bare = replace(result, target=None, method=None, point=None)
            distinct.setdefault(model_identity(result), bare)
    return list(distinct.values())


def _files(result: Result) -> Iterator[tuple[str, str]]:
    static = result.static
    assert static is not None
    keys = _node_keys(static.layers)
    mark = "" if static.totals == "exact" else f"_{static.totals}"

    def by_node(layers: Sequence[object], field: str) -> dict[str, float]:
        return _joined(keys, enumerate(getattr(layer, field) for layer in layers))

    metrics = {name: _joined(keys, terms) for name, terms in _times(result)}
    for field in ("macs", "flops", "bytes_read", "bytes_written"):
        metrics[field + mark] = by_node(static.layers, field)
    alive = enumerate(layer.live_bytes for layer in static.layers)
    metrics["live_bytes" + mark] = _joined(keys, alive, max)
    metrics |= {field: by_node(static.layers, field) for field in ("parameters", "weight_bytes")}
    weights = result.weights.layers if result.weights else ()
    if weights and len(weights) == len(static.layers):
        zeros, values = by_node(weights, "zeros"), by_node(weights, "values")
        metrics["sparsity"] = {key: n / values[key] for key, n in zeros.items() if values.get(key)}
        metrics["compressed_bytes"] = by_node(weights, "compressed_bytes")
        metrics["macs_left" + mark] = by_node(weights, "macs_left")
    for name, by_key in metrics.items():
        if by_key:
            results = {key: {"value": _rounded(value)} for key, value in by_key.items()}
            sums = _NO_SUMS if name.startswith(("live_bytes", "sparsity")) else {}
            yield name, json.dumps({"results": results, "gradient": _GRADIENT, **sums}) + "\n"


def _times(result: Result) -> Iterator[tuple[str, _Terms]]:
    """Yield times by layer. A fused group's time goes to its main layer, so that sums hold."""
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
            kernel
            for kernel in result.estimate.layers
            if kernel.members and all(0 <= n < len(layers) for n in kernel.members)
        )
        if expected := [
            (lead(kernel.name, kernel.members), kernel.expected_ms) for kernel in kernels
        ]:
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
    """Combine the values of each node's layers. A node with an unknown term is left out."""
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

"""What a model gives for some samples, logits included."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from profiler_cli.graph.ir.model import Graph, Model, Tensor
from profiler_cli.graph.rewrite.shape_propagation import also_returning
from profiler_cli.measure.accuracy import io_matching, outputs
from profiler_cli.measure.accuracy.io_matching import Port
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.transform.convert.representative_data import Sample

LOGITS = " (logits)"
_SQUASHING = ("logistic", "sigmoid", "softmax")
_KEEPING_ORDER = (
    *("cast", "dequantize", "dequantizelinear", "flatten", "identity", "quantize"),
    *("quantizelinear", "reshape", "squeeze", "unsqueeze"),
)


class OutputSamples(NamedTuple):
    """One output, for each sample."""

    port: Port
    arrays: Sequence[Array]
    #: The real values that a last softmax or sigmoid was given, in the output's own order.
    logits: Sequence[Array] | None = None


def of_graph(
    model: Model, samples: Sequence[Sample], operator: DeviceExecutor
) -> list[OutputSamples]:
    """Run a model on its runtime, or raise RunError."""
    graph, own = model.graph, io_matching.output_ports(model)
    behind = {n: t for n, output in enumerate(graph.outputs) if (t := logits_behind(graph, output))}
    extra = [tensor for tensor in dict.fromkeys(behind.values()) if tensor not in graph.outputs]
    with also_returning(model, extra) as copy:
        runs = outputs.run_samples(copy, samples, operator)
    returned = [*graph.outputs, *(() if copy is model else extra)]
    found = dict(zip(returned, zip(*runs, strict=True), strict=True))
    scales = dict(zip(returned, io_matching.output_ports(copy), strict=True))
    readings = []
    for n, (port, tensor) in enumerate(zip(own, graph.outputs, strict=True)):
        logits = behind.get(n)
        real = list(map(scales[logits].real, found[logits])) if logits and logits in found else None
        readings.append(
            OutputSamples(port._replace(shape=_shape(found[tensor])), found[tensor], real)
        )
    return readings


def of_framework(folder: Path, names: Sequence[str], count: int) -> list[OutputSamples]:
    """Read what a source gave in its own framework."""
    runs = []
    for number in range(count):
        with np.load(folder / f"{number}.npz") as arrays:
            runs.append([arrays[f"arr_{n}"] for n in range(len(names))])
    found = dict(zip(names, zip(*runs, strict=True), strict=True))
    return [
        OutputSamples(
            Port((name,), _shape(arrays), arrays[0].dtype.name), arrays, found.get(name + LOGITS)
        )
        for name, arrays in found.items()
        if not name.endswith(LOGITS)
    ]


def _shape(arrays: Sequence[Array]) -> tuple[int | None, ...]:
    sizes = zip(*(array.shape for array in arrays), strict=False)
    return tuple(each[0] if len(set(each)) == 1 else None for each in sizes)


def logits_behind(graph: Graph, output: Tensor) -> Tensor | None:
    """Return what a last softmax or sigmoid is given."""
    writers = {tensor: node for node in graph.nodes for tensor in node.outputs}
    while (node := writers.get(output)) and node.op.lower() in _KEEPING_ORDER:
        output = node.input(0)
    is_squashed = node and node.op.lower() in _SQUASHING and node.input(0) in writers
    return node.input(0) if node and is_squashed else None

"""The working memory that a compiler for an NPU gives its custom operator, as an empty input."""

from collections.abc import Mapping

from profiler_cli.graph.families import CUSTOM
from profiler_cli.graph.model import Tensor
from profiler_cli.graph.tflite.flatbuffer import StoredGraph, StoredOperator, StoredTensor

_ALIGNMENT = 16


def scratch_tensors(
    graph: StoredGraph, offsets: Mapping[int, int]
) -> dict[StoredOperator, dict[int, Tensor]]:
    """Return each custom operator's scratch, by tensor index.

    Vela's plan lays the activations inside the scratch tensor. So that no byte counts twice, only
    the rest of it is scratch here.
    """
    if all(operator.domain != CUSTOM for operator in graph.operators):
        return {}
    first, last = dict.fromkeys(graph.inputs, 0), {}
    for step, operator in enumerate(graph.operators):
        first.update(dict.fromkeys(operator.outputs, step))
        last.update(dict.fromkeys((*operator.inputs, *operator.outputs), step))
    last.update(dict.fromkeys(graph.outputs, len(graph.operators)))

    def scratch_at(step: int, operator: StoredOperator) -> dict[int, Tensor]:
        tensors = {}
        regions: set[range] = set()
        for index in dict.fromkeys(i for i in operator.inputs if i >= 0 and i not in first):
            entry = graph.tensors[index]
            if entry.data or entry.is_variable or not entry.shape:
                continue
            size = _nbytes(entry)
            if index in offsets:
                region = range(offsets[index], offsets[index] + size)
                if region in regions:  # older versions name it twice, as scratch and fast scratch
                    size = 0
                elif not regions:  # any other lies in a memory of its own
                    live = (i for i in first if first[i] <= step <= last.get(i, 0))
                    inside = (
                        _nbytes(graph.tensors[i]) for i in live if offsets.get(i, -1) in region
                    )
                    size = max(0, size - sum(-(-n // _ALIGNMENT) * _ALIGNMENT for n in inside))
                regions.add(region)
            tensors[index] = Tensor(entry.name, entry.dtype, entry.shape, stored_bytes=size)
        return tensors

    steps = enumerate(graph.operators)
    return {each: scratch_at(step, each) for step, each in steps if each.domain == CUSTOM}


def _nbytes(entry: StoredTensor) -> int:
    return Tensor(entry.name, entry.dtype, entry.shape).nbytes or 0

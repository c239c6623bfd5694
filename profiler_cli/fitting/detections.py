"""The part of a TFLite detector's outputs that can be compared."""

from collections.abc import Sequence

from profiler_cli.graph.families import CUSTOM
from profiler_cli.graph.model import Graph
from profiler_cli.measure.generated import Array


def written_rows(graph: Graph, outputs: Sequence[Array]) -> list[Array]:
    """Drop the rows after a detector's last box, which its kernel does not write."""
    arrays = list(outputs)
    for node in graph.nodes:
        if (
            node.key == (CUSTOM, "TFLite_Detection_PostProcess")
            and node.outputs[-1] in graph.outputs
        ):
            count = int(arrays[graph.outputs.index(node.outputs[-1])].item())
            for position, tensor in enumerate(graph.outputs):
                if tensor in node.outputs[:-1]:
                    arrays[position] = arrays[position][:, :count]
    return arrays

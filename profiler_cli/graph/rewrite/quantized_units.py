"""Keep an ONNX operator together with the DequantizeLinear and QuantizeLinear around it.

A runtime fuses the three into one integer kernel. With a cut between them it computes in floats,
which is slower and rounds otherwise.
"""

from collections import Counter

from profiler_cli.graph.ir.model import OWN, Graph, Node, Tensor
from profiler_cli.graph.rewrite.drafts import TensorSlice, box_of, variant_of

_DEQUANTIZE, _QUANTIZE = "DequantizeLinear", "QuantizeLinear"


def with_own_dequantizers(graph: Graph) -> Graph:
    """Give each reader of a dequantized activation its own, just before it, as a runtime does."""
    nesting = [node for node in graph.nodes if node.bodies]
    pinned = {*graph.outputs, *(t for node in nesting for t in node.inputs + node.captures)}
    shared: dict[Tensor | None, Node] = {
        node.output(): node
        for node in graph.nodes
        if node.op == _DEQUANTIZE and not node.folded and node.output() not in pinned
    }
    steps: list[Node] = []
    counts: Counter[Tensor | None] = Counter()
    for node in graph.nodes:
        own = {t: shared[t] for t in node.inputs if t in shared}
        if node.outputs and node.outputs[0] in shared:
            continue
        for tensor, writer in own.items():
            own[tensor] = _copy(writer, counts[tensor])
            counts[tensor] += 1
        inputs = tuple(own[t].output() if t in own else t for t in node.inputs)
        steps += [
            *own.values(),
            node if inputs == node.inputs else variant_of(node, inputs, node.outputs, {}),
        ]
    return graph.running(steps) if shared else graph


def is_inside_unit(earlier: Node, later: Node) -> bool:
    """Tell whether two steps that follow each other belong to one fused kernel."""
    is_fed = earlier.op == _DEQUANTIZE and (
        later.op == _DEQUANTIZE or earlier.output() in later.inputs
    )
    return is_fed or (later.op == _QUANTIZE and later.inputs[0] in earlier.outputs)


def has_signed_cuts(graph: Graph) -> bool:
    """Tell whether a cut or a join feeds int8 to a unit. On x86-64 that keeps it from fusing."""
    moved = {node.output() for node in graph.nodes if node.domain == OWN and not node.folded}
    fed = (node.input(0) for node in graph.nodes if node.op == _DEQUANTIZE)
    return any(tensor in moved and tensor.dtype == "int8" for tensor in fed)


def _copy(node: Node, number: int) -> Node:
    if not number:
        return node
    whole = node.output()
    name = f"{whole.name}/copy{number}"
    piece = TensorSlice(name, whole.dtype, whole.shape, whole=whole, box=box_of(whole))
    return variant_of(node, node.inputs, [piece], {}, name)

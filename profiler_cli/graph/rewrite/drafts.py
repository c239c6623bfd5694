"""The parts of a rewritten graph, before a writer translates them to its format.

A runtime fuses an ONNX operator with the DequantizeLinear and QuantizeLinear around it into one
integer kernel, here called a unit. A cut inside a unit makes it compute in floats, which is slower
and rounds differently. The last functions here keep units together.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from profiler_cli.graph.ir.model import MPROF, Attribute, Graph, Node, Tensor

#: The start and the stop along each axis.
Box = tuple[tuple[int, int], ...]
#: The elements before and after, along each axis.
Pads = tuple[tuple[int, int], ...]

#: The operators that a rewrite adds, in the domain `MPROF`. `Cut` has the attribute `begin`, `Join`
#: has `axis`, and `Pad` has `pads`, as ONNX lists them, and `lowest` if it is not to fill with 0.
CUT, JOIN, PAD = "Cut", "Join", "Pad"
_DEQUANTIZE, _QUANTIZE = "DequantizeLinear", "QuantizeLinear"


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class TensorSlice(Tensor):
    """Part of one of the file's tensors, with its quantization. A stored one's data is cut too."""

    whole: Tensor
    box: Box


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class NodeVariant(Node):
    """One of the file's nodes, with other operands and perhaps other attributes."""

    origin: Node

    @property
    def changes(self) -> dict[str, Attribute]:
        """The attributes that differ from the file's."""
        return {k: v for k, v in self.attributes.items() if self.origin.attributes.get(k) != v}


class FileContents(Protocol):
    """What a model's file holds beyond its graph."""

    def values(self, tensor: Tensor) -> NDArray[Any] | None:
        """Return a small constant, if it is known."""

    def quantization(self, tensor: Tensor) -> tuple[float, int] | None:
        """Return a tensor's scale and zero point, if the format stores one pair with it."""

    def write(self, graph: Graph, path: Path) -> bool:
        """Write the model with another main graph. Return whether a dynamic shape became fixed."""


def make_variant(
    node: Node,
    inputs: Sequence[Tensor | None],
    outputs: Sequence[Tensor | None],
    changes: Mapping[str, Attribute],
    name: str | None = None,
) -> NodeVariant:
    """Copy a node, with other operands and some changed attributes."""
    attributes = {**node.attributes, **changes} if changes else node.attributes
    origin = node.origin if isinstance(node, NodeVariant) else node
    wiring = tuple(inputs), tuple(outputs)
    return NodeVariant(name or node.name, node.op, node.domain, *wiring, attributes, origin=origin)


def source_tensor(tensor: Tensor) -> Tensor:
    """Return the tensor that a slice was cut from. Any other tensor is its own source."""
    return tensor.whole if isinstance(tensor, TensorSlice) else tensor


def source_box(tensor: Tensor) -> Box:
    """Return where a tensor lies within its source tensor."""
    return tensor.box if isinstance(tensor, TensorSlice) else tuple((0, n) for n in tensor.dims)


def is_split(graph: Graph) -> bool:
    """Return whether a graph has pieces, which hold for its present shapes alone."""
    return any(node.domain == MPROF for node in graph.nodes)


def flat(pads: Pads) -> tuple[int, ...]:
    """List pads as ONNX does: all that come before, then all that come after."""
    return (*(before for before, _ in pads), *(after for _, after in pads))


def paired(pads: Sequence[int]) -> Pads:
    """Undo `flat`."""
    return tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def with_own_dequantizers(graph: Graph) -> Graph:
    """Give each reader of a dequantized activation its own DequantizeLinear, as a runtime does."""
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
        private = {t: shared[t] for t in node.inputs if t in shared}
        if node.outputs and node.outputs[0] in shared:
            continue
        for tensor, writer in private.items():
            private[tensor] = _copy(writer, counts[tensor])
            counts[tensor] += 1
        inputs = tuple(private[t].output() if t in private else t for t in node.inputs)
        steps += private.values()
        is_same = inputs == node.inputs
        steps.append(node if is_same else make_variant(node, inputs, node.outputs, {}))
    return graph.running(steps) if shared else graph


def is_inside_unit(earlier: Node, later: Node) -> bool:
    """Return whether two steps that follow each other belong to one fused kernel."""
    is_fed = earlier.op == _DEQUANTIZE and (
        later.op == _DEQUANTIZE or earlier.output() in later.inputs
    )
    return is_fed or (later.op == _QUANTIZE and later.inputs[0] in earlier.outputs)


def has_signed_cuts(graph: Graph) -> bool:
    """Return whether a cut or a join feeds int8 to a unit. On x86-64 that keeps it from fusing."""
    moved = {node.output() for node in graph.nodes if node.domain == MPROF and not node.folded}
    fed = (node.input(0) for node in graph.nodes if node.op == _DEQUANTIZE)
    return any(tensor in moved and tensor.dtype == "int8" for tensor in fed)


def _copy(node: Node, number: int) -> Node:
    if not number:
        return node
    whole = node.output()
    name = f"{whole.name}/copy{number}"
    piece = TensorSlice(name, whole.dtype, whole.shape, whole=whole, box=source_box(whole))
    return make_variant(node, node.inputs, [piece], {}, name)

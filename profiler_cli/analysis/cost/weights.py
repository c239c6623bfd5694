"""Which constants are a model's parameters, and which layer each belongs to."""

from typing import NamedTuple

from profiler_cli.analysis.cost.operands import data_inputs, is_untrained
from profiler_cli.analysis.cost.rules import RULES
from profiler_cli.graph.ir.dtypes import INDEX_TYPES
from profiler_cli.graph.ir.families import READS_ONLY_SHAPE, VIEWS
from profiler_cli.graph.ir.model import ORT, Graph, Node, Role, Tensor, operator_keys

#: Operators without MACs that have a weight for each channel, and so only one for one channel.
_WEIGHTED = frozenset(
    operator_keys(
        "BatchNormalization GroupNormalization InstanceNormalization LayerNormalization PRelu "
        "RMSNormalization SimplifiedLayerNormalization",
        ort="BiasGelu FastGelu GroupNorm",
        tflite="PRELU",
    )
)
_ADDS = frozenset(operator_keys("Add", ort="QLinearAdd", tflite="ADD"))
#: What exporters and quantizers put between a product and the addition of its bias.
_BEFORE_BIAS = frozenset(
    operator_keys(
        "Cast DequantizeLinear Mul QuantizeLinear Reshape",
        ort="DequantizeLinear QuantizeLinear",
        tflite="DEQUANTIZE QUANTIZE RESHAPE",
    )
)


class WeightCount(NamedTuple):
    """Some weights, counted."""

    parameters: int = 0
    trainable: int = 0
    nbytes: int = 0
    #: The constants that those bytes belong to.
    tensors: tuple[Tensor, ...] = ()


class Weights:
    """Follows each constant that a layer reads back to what the file stores, and counts it once."""

    def __init__(self, graph: Graph) -> None:
        nodes = list(graph.walk())
        self._makers: dict[Tensor, Node] = {}
        self._stored_bytes: dict[Tensor, int] = {}
        for node in nodes:
            if node.folded:
                self._note_folded(node)
        self._shape_arithmetic = _shape_arithmetic(nodes, graph)
        self._single_biases = _single_biases(nodes)
        self._dynamic_scales = {
            tensor for n in nodes if n.op == "DynamicQuantizeLinear" for tensor in n.outputs[1:2]
        }
        # The later trips of an unrolled loop have copies of the first one's constants.
        later_trips = (body for node in nodes for body in node.bodies if body.trip)
        self._repeated = {node for body in later_trips for node in body.graph.walk()}
        self._claimed: set[object] = set()

    def stored_bytes(self, tensor: Tensor) -> int | None:
        """Return the bytes behind a tensor: for a dequantized weight, the quantized ones."""
        return self._stored_bytes.get(tensor, tensor.nbytes)

    def claim(self, node: Node) -> WeightCount:
        """Count the weights of a node and its bodies that have not been counted yet."""
        inner = [each for body in node.bodies for each in body.graph.walk() if not each.folded]
        pending = [use for each in (node, *inner) for use in self._uses(each, trainable=True)]
        return self._count(pending) if pending else WeightCount()

    def claim_outputs(self, graph: Graph) -> WeightCount:
        """Count the weights that no layer reads, but that a graph or its bodies return."""
        graphs = [graph, *(body.graph for node in graph.walk() for body in node.bodies)]
        returned = [t for each in graphs for t in each.outputs if t.role is Role.CONSTANT]
        return self._count([(t, t.size, False) for t in returned if t.dtype not in INDEX_TYPES])

    def _note_folded(self, node: Node) -> None:
        sources = [tensor for _, tensor in data_inputs(node)]
        if not sources:  # ConstantOfShape and its like make a weight out of arguments alone
            return
        behind = sum(self.stored_bytes(source) or 0 for source in sources)
        for output in filter(None, node.outputs):
            self._makers[output] = node
            self._stored_bytes[output] = min(behind, output.nbytes or behind)

    def _uses(self, node: Node, trainable: bool) -> list[tuple[Tensor, int, bool]]:
        """List a node's constants, each with its count of values and whether training sets it."""
        constants = [(i, t) for i, t in data_inputs(node) if t.role is Role.CONSTANT]
        if not constants or node in self._shape_arithmetic or node in self._repeated:
            return []
        # Integer matrix products are followed by the product of their operands' two scales.
        if node.op == "Mul" and not self._dynamic_scales.isdisjoint(node.inputs):
            trainable = False
        return [
            (
                t,
                value_count(node, i),
                trainable and _can_be_trained(node, i) and not self._lone(node, t),
            )
            for i, t in constants
        ]

    def _lone(self, node: Node, tensor: Tensor) -> bool:
        """Tell a scalar in the shape of a tensor from the weight or bias of a single channel."""
        if tensor.size != 1 or _has_macs(node) or node.key in _WEIGHTED:
            return False
        if node.folded:  # while it stays one value, the layer that reads it has decided
            return any(output.size > 1 for output in node.outputs if output)
        return node not in self._single_biases

    def _count(self, pending: list[tuple[Tensor, int, bool]]) -> WeightCount:
        parameters = trainable = nbytes = 0
        tensors = []
        while pending:
            tensor, values, is_trainable = pending.pop()
            identity = tensor if tensor.buffer is None else tensor.buffer
            if identity in self._claimed:
                continue
            self._claimed.add(identity)
            if maker := self._makers.get(tensor):
                uses = self._uses(maker, is_trainable)
                # Only the layer that reads a weight knows how many values a byte of it packs.
                is_view = maker.key in VIEWS and values > tensor.size
                pending += [(t, values if is_view else count, flag) for t, count, flag in uses]
                continue
            if tensor.stored_values is not None:
                values = tensor.stored_values
            parameters += values
            # A scalar is an epsilon, an exponent or a scale, and hardly ever a trained value.
            trainable += values if is_trainable and tensor.shape != () else 0
            nbytes += tensor.nbytes or 0
            tensors.append(tensor)
        return WeightCount(parameters, trainable, nbytes, tuple(tensors))


def _has_macs(node: Node) -> bool:
    return node.key in RULES and RULES[node.key].has_macs


def _can_be_trained(node: Node, position: int) -> bool:
    if is_untrained(node, position):
        return False
    # A wide integer is a quantized bias where weights are used, and an index anywhere else.
    is_index = node.input(position).dtype in INDEX_TYPES
    return not is_index or _has_macs(node) or node.folded


def value_count(node: Node, position: int) -> int:
    """Count a weight's values, of which a few operators pack several into each stored byte."""
    tensor = node.input(position)
    if node.domain == ORT and node.op in ("MatMulNBits", "MatMulBnb4") and position == 1:
        return node.integer("K") * node.integer("N")
    if node.op == "GatherBlockQuantized" and position == 0 and tensor.dtype == "uint8":
        return tensor.size * 8 // (node.integer("bits") or 4)
    return tensor.size


def _single_biases(nodes: list[Node]) -> set[Node]:
    """Find the nodes that add the bias to a convolution or a product with one output channel."""
    products: set[Tensor | None] = set()
    for node in nodes:
        if _has_macs(node):
            channels = slice(1, 2) if "Conv" in node.op else slice(-1, None)
            products.update(t for t in node.outputs if t and t.shape and t.shape[channels] == (1,))
        elif node.key in _BEFORE_BIAS and not products.isdisjoint(node.inputs):
            products.update(filter(None, node.outputs))
    return {node for node in nodes if node.key in _ADDS and not products.isdisjoint(node.inputs)}


def _shape_arithmetic(nodes: list[Node], graph: Graph) -> set[Node]:
    """Find the nodes that only turn shapes and constants into other operators' arguments."""
    sizes: set[Tensor | None] = set()
    candidates = []
    for node in nodes:
        if node.key in READS_ONLY_SHAPE or (
            not sizes.isdisjoint(node.inputs)
            and all(t is None or t in sizes or t.role is Role.CONSTANT for t in node.inputs)
        ):
            sizes.update(filter(None, node.outputs))
            candidates.append(node)
    if not candidates:
        return set()
    found = set(candidates)
    data: set[Tensor | None] = set(graph.outputs)
    for node in reversed(nodes):
        if node in found and data.isdisjoint(node.outputs):
            continue
        found.discard(node)
        data.update(tensor for _, tensor in data_inputs(node))
        data.update(*(body.graph.outputs for body in node.bodies))
    return found

"""The sizes that each operator needs to be equal, such as an input's channels and its weights'."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from profiler_cli.graph.ir.families import BROADCASTING
from profiler_cli.graph.ir.model import (
    TFLITE,
    Graph,
    Node,
    OperatorRules,
    Tensor,
    UnknownShapeError,
    operator_keys,
    operator_table,
)


class Constraint(NamedTuple):
    """Two sizes that a node needs to be equal."""

    left: int
    right: int
    #: Whether the node also takes a 1 on either side.
    broadcasts: bool = False

    @property
    def difference(self) -> int:
        """The left size minus the right size."""
        return self.left - self.right

    @property
    def is_broken(self) -> bool:
        """Whether the node cannot take these sizes."""
        return self.left != self.right and not (self.broadcasts and 1 in (self.left, self.right))


#: Names one constraint of one node, at any input shapes.
ConstraintKey = tuple[str, ...]
_RULES = OperatorRules[Callable[[Node], Iterable[Constraint]]]()

#: The operands that hold past keys and values, with the tokens on the last axis but one.
_PAST_OPERANDS = operator_table(
    ((4, 5), operator_keys("Attention")),
    ((4,), operator_keys(ort="Attention")),
    ((8,), operator_keys(ort="QAttention")),
    ((3, 4), operator_keys(ort="GroupQueryAttention")),
    ((6, 7), operator_keys(ort="MultiHeadAttention")),
)
_CONCATENATIONS = operator_keys("Concat", tflite="CONCATENATION")


def find_constraints(graph: Graph) -> dict[ConstraintKey, Constraint]:
    """Return the constraints of the nodes whose inputs have their shapes, in the graph's order."""
    found: dict[ConstraintKey, Constraint] = {}
    for node in graph.nodes:
        for number, constraint in enumerate(_constraints(node)):
            found[node.name, node.op, str(number)] = constraint
        bodies = [find_constraints(body.graph) for body in node.bodies if body.repeats != 0]
        # Where data chooses the branch, only what every branch needs is needed.
        others = [set(body.values()) for body in bodies[1:]] if node.branches else []
        for key, each in bodies[0].items() if bodies else ():
            if all(each in other for other in others):
                found[node.name, *key] = each
    return found


def cache_axes(graph: Graph) -> Iterator[tuple[Tensor, int]]:
    """Yield the tensors that hold a key-value cache, each with the axis along which it grows."""
    nodes = list(graph.walk())
    returned = {tensor for each in (graph, *graph.subgraphs()) for tensor in each.outputs}
    read = {tensor for node in nodes for tensor in node.inputs}
    for node in nodes:
        yield from ((past, -2) for past in node.given(_PAST_OPERANDS.get(node.key, ())))
        # A cache is extended by the new tokens, attended to, and returned for the next call.
        is_kept = node.key in _CONCATENATIONS and not returned.isdisjoint(node.outputs)
        if is_kept and node.has_input(0) and not read.isdisjoint(node.outputs):
            yield node.input(0), node.integer("axis")


def _constraints(node: Node) -> Iterator[Constraint]:
    rule = _broadcast if node.key in BROADCASTING else _RULES.get(node.key)
    try:
        yield from rule(node) if rule else ()
    except (UnknownShapeError, LookupError, ZeroDivisionError):
        return


def _broadcast(node: Node) -> Iterator[Constraint]:
    if "broadcast" in node.attributes:  # before opset 7, an attribute aligned the axes
        return
    first, *others = (tensor.dims[::-1] for tensor in node.inputs if tensor)
    for other in others:
        yield from (Constraint(a, b, True) for a, b in zip(first, other, strict=False))
        first = tuple(b if a == 1 else a for a, b in zip_longest(first, other, fillvalue=1))


@_RULES.add("Concat", tflite="CONCATENATION")
def _other_axes(node: Node) -> Iterator[Constraint]:
    first, *others = (tensor.dims for tensor in node.inputs if tensor)
    joined = node.integer("axis") % len(first)
    for other in others:
        yield from (Constraint(first[i], other[i]) for i in range(len(first)) if i != joined)


@_RULES.add("Conv ConvInteger DeformConv QLinearConv", ort="FusedConv")
def _channels_first(node: Node) -> Iterator[Constraint]:
    weight = node.input(3 if node.op == "QLinearConv" else 1)
    yield Constraint(node.input(0).dims[1], weight.dims[1] * node.integer("group", 1))


@_RULES.add("BatchNormalization ConvTranspose InstanceNormalization")
def _row_for_each_channel(node: Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[1], node.input(1).dims[0])


@_RULES.add(
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization",
    tflite="CONV_2D UNIDIRECTIONAL_SEQUENCE_RNN",
)
def _last_axes(node: Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[-1], node.input(1).dims[-1])


@_RULES.add(tflite="DEPTHWISE_CONV_2D")
def _multiplied_channels(node: Node) -> Iterator[Constraint]:
    multiplier = node.integer("depth_multiplier") or 1
    yield Constraint(node.input(0).dims[-1] * multiplier, node.input(1).dims[-1])


@_RULES.add(tflite="CONV_3D")
def _channels_of_a_volume(node: Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[-1], node.input(1).dims[-2])


@_RULES.add(tflite="TRANSPOSE_CONV CONV_3D_TRANSPOSE")
def _channels_of_a_transposed_convolution(node: Node) -> Iterator[Constraint]:
    yield Constraint(node.input(2).dims[-1], node.input(1).dims[-1])


@_RULES.add(tflite="FULLY_CONNECTED")
def _features(node: Node) -> Iterator[Constraint]:
    """Without `keep_num_dims` the kernel flattens its input, so the last axis need not match."""
    if len(node.input(0).dims) <= 2 or node.integer("keep_num_dims"):
        yield from _last_axes(node)


@_RULES.add(
    "Gemm MatMul MatMulInteger QLinearMatMul",
    ort="DynamicQuantizeMatMul FusedGemm FusedMatMul MatMulIntegerToFloat QGemm",
    tflite="BATCH_MATMUL",
)
def _inner_sizes(node: Node) -> Iterator[Constraint]:
    left = node.input(0).dims
    right = node.input(3 if node.op in ("QLinearMatMul", "QGemm") else 1).dims
    flags = ("adj_x", "adj_y") if node.domain == TFLITE else ("transA", "transB")
    yield Constraint(
        left[-2 if node.integer(flags[0]) else -1],
        right[-1 if node.integer(flags[1]) or len(right) == 1 else -2],
    )


@_RULES.add(ort="MatMulBnb4 MatMulNBits")
def _packed_rows(node: Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[-1], node.integer("K"))


@_RULES.add("GRU LSTM RNN")
def _features_and_state(node: Node) -> Iterator[Constraint]:
    yield from _last_axes(node)
    directions, _, units = node.input(2).dims
    layout = node.integer("layout")
    for state in (tensor.dims for tensor in node.given((5, 6))):
        yield Constraint(state[layout], directions)
        yield Constraint(state[1 - layout], node.input(0).dims[1 - layout])
        yield Constraint(state[2], units)


@_RULES.add(tflite="UNIDIRECTIONAL_SEQUENCE_LSTM")
def _features_of_a_gate(node: Node) -> Iterator[Constraint]:
    yield Constraint(node.input(0).dims[-1], node.input(4).dims[-1])


@_RULES.add("Reshape", tflite="RESHAPE")
def _element_count(node: Node) -> Iterator[Constraint]:
    """The reader notes the target of a Reshape that it rejects."""
    dims, target = node.input(0).dims, node.integers("shape")
    if not target:
        yield Constraint(math.prod(dims), node.output().size)
    elif -1 not in target:
        sizes = (size or dims[axis] for axis, size in enumerate(target))
        yield Constraint(math.prod(dims), math.prod(sizes))


@_RULES.add(ort="GroupQueryAttention")
def _grouped_cache(node: Node) -> Iterator[Constraint]:
    """A cache that grows holds the total less the new tokens. A shared buffer may hold more."""
    _, new, width = node.input(0).dims
    heads, cache_heads = node.integer("num_heads"), node.integer("kv_num_heads")
    head_size = width // (heads if node.has_input(1) else heads + 2 * cache_heads)
    for past in (tensor.dims for tensor in node.given((3, 4))):
        yield Constraint(past[1], cache_heads)
        if not node.integer("kv_cache_bit_width"):
            yield Constraint(past[3], head_size)
    if total := node.integer("total_length"):
        yield Constraint(new + (node.input(3).dims[2] if node.has_input(3) else 0), total)


@_RULES.add("Attention", ort="MultiHeadAttention")
def _cache_of_each_head(node: Node) -> Iterator[Constraint]:
    query, past = node.input(0).dims, node.input(_PAST_OPERANDS[node.key][0]).dims
    heads = node.integer("num_heads") or node.integer("q_num_heads")
    yield Constraint(past[3], query[2] // heads if len(query) == 3 else query[-1])

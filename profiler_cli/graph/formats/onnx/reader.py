"""Walk an ONNX graph in order, and give every tensor its type and shape."""

from collections.abc import Mapping, Sequence
from functools import partial

from onnx.onnx_ml_pb2 import GraphProto

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.onnx.constants import (
    dense_constant,
    is_constant,
    node_constant,
    sparse_constant,
)
from profiler_cli.graph.formats.onnx.control import NodeOutcome, Subgraph
from profiler_cli.graph.formats.onnx.outcomes import OutcomeFinder
from profiler_cli.graph.formats.onnx.structure import WiredNode, wire
from profiler_cli.graph.formats.onnx.trace import Trace, first_output
from profiler_cli.graph.formats.onnx.types import (
    TensorType,
    as_text,
    domain_of,
    integer,
    read_attributes,
)
from profiler_cli.graph.formats.onnx.values import Computation, Value, content
from profiler_cli.graph.ir.dimensions import Resolution
from profiler_cli.graph.ir.families import is_repeatable
from profiler_cli.graph.ir.limits import check_depth, check_nodes
from profiler_cli.graph.ir.model import (
    SHAPE_BY_DATA,
    Attribute,
    Gap,
    Graph,
    Node,
    Role,
    Tensor,
    is_complete,
    operator_keys,
)

# Operands whose values say how much of a buffer an operator works on.
#
# Cost rules see only shapes and attributes, so each of these that is known becomes an attribute.

#: For each operator, the position of each such operand by the name of its attribute.
_OPERANDS: dict[tuple[str, str], dict[str, int]] = {
    key: operands
    for operands, keys in (
        ({"last_keys": 5, "total_length": 6}, operator_keys(ort="GroupQueryAttention")),
        ({"past_length": 8}, operator_keys(ort="MultiHeadAttention")),
        ({"past_length": 6}, operator_keys(ort="Attention")),
        ({"lengths": 4}, operator_keys("GRU LSTM RNN", ort="DynamicQuantizeLSTM")),
    )
    for key in keys
}


def known_lengths(key: tuple[str, str], inputs: Sequence[Value | None]) -> dict[str, Attribute]:
    """Return those of a node's lengths that are known before the model runs."""
    found: dict[str, Attribute] = {}
    for name, position in _OPERANDS.get(key, {}).items():
        value = inputs[position] if position < len(inputs) else None
        if value and not value.bounded and (elements := content(value)):
            found[name] = tuple(elements) if name.endswith("s") else elements[0]
    return found


class OnnxScope(dict[str, Value]):
    """The values that a graph can name: its own, then those of the graphs around it."""

    def __init__(self, graph: GraphProto, outer: "OnnxScope | None", trace: Trace | None) -> None:
        self._outer, self.trace = outer, trace
        self.depth: int = outer.depth + 1 if outer is not None else 0
        self.declared = {item.name: item.type for item in (*graph.value_info, *graph.output)}

    def __missing__(self, name: str) -> Value:
        if self._outer is None:
            raise InputError(f'its graph reads "{name}", which nothing defines. Export it again.')
        value = self[name] = self._outer[name]
        return value


class OnnxGraphReader:
    """Reads the graphs of one model."""

    def __init__(self, opsets: Mapping[str, int], resolution: Resolution) -> None:
        self._opset = opsets[""]
        self._outcomes = OutcomeFinder(opsets, resolution)
        self._nodes_read = 0

    def read(
        self,
        proto: GraphProto,
        inputs: Sequence[Value | TensorType],
        outer: OnnxScope | None = None,
        trace: Trace | None = None,
    ) -> Subgraph:
        """Read a graph, given its inputs: each a value from outside, or the type of a new one.

        With the `trace` of a run, the shapes, branches and trip counts are those that occurred.
        """
        scope = OnnxScope(proto, outer, trace)
        check_depth(scope.depth)
        self._nodes_read += len(proto.node)
        check_nodes(self._nodes_read)
        for tensor in proto.initializer:
            scope[tensor.name] = dense_constant(tensor.name, tensor)
        for sparse in proto.sparse_initializer:
            scope[sparse.values.name] = sparse_constant(sparse.values.name, sparse)
        names = [as_text(item.name) for item in proto.input if item.name not in scope]
        bound = [_bind(name, given) for name, given in zip(names, inputs, strict=True)]
        scope.update(zip(names, bound, strict=True))

        nodes = []
        for wired in wire(proto):
            try:
                if is_constant(wired.proto):
                    scope[wired.outputs[0]] = node_constant(wired.proto)
                else:
                    nodes.append(self.read_node(wired, scope))
            except (LookupError, ValueError, ArithmeticError, TypeError) as error:
                raise InputError(
                    f'its node "{wired.name}" ({wired.proto.op_type}) has operands or attributes '
                    "that its operator does not allow. Export the model again."
                ) from error
        outputs = [scope[item.name] for item in proto.output]
        own = (v.tensor for v, given in zip(bound, inputs, strict=True) if v is not given)
        graph = Graph(tuple(nodes), tuple(own), tuple(value.tensor for value in outputs))
        return Subgraph(graph, bound, outputs, {value.tensor: value for value in scope.values()})

    def read_node(self, wired: WiredNode, scope: OnnxScope) -> Node:
        """Read one node, and add its outputs to the scope."""
        proto = wired.proto
        inputs = [scope[name] if name else None for name in wired.inputs]
        captures = tuple([scope[name].tensor for name in wired.captures])
        domain, op = domain_of(proto.domain), as_text(proto.op_type)
        attributes = read_attributes(proto) | known_lengths((domain, op), inputs)
        read_body = partial(self.read, outer=scope)
        call = scope.trace.get(first_output(proto)) if scope.trace else None
        outcome = self._outcomes.of(wired, inputs, attributes, scope.declared, read_body, call)
        attributes.update(outcome.attributes)
        outputs, gap = self._outputs(wired, inputs, attributes, outcome)
        scope.update((value.tensor.name, value) for value in outputs if value)
        return Node(
            wired.name,
            op,
            domain,
            tuple([value.tensor if value else None for value in inputs]),
            tuple([value.tensor if value else None for value in outputs]),
            attributes,
            outcome.bodies,
            branches=proto.op_type == "If",
            captures=captures,
            gap=gap,
        )

    def _outputs(
        self,
        wired: WiredNode,
        inputs: list[Value | None],
        attributes: Mapping[str, Attribute],
        outcome: NodeOutcome,
    ) -> tuple[list[Value | None], Gap | None]:
        """Make a node's values, with what is known of them, and say if the node is at fault."""
        given = [value for value in inputs if value]
        named = list(zip(wired.outputs, outcome.types, strict=True))
        complete = all(is_complete(found.shape) for name, found in named if name)
        origins = [*given, *outcome.results]
        inherited = any(value.tainted for value in origins)
        gap = outcome.gap
        if not complete and not inherited and (gap is None or gap.bounded):
            gap = SHAPE_BY_DATA
        bounded = bool(gap and gap.bounded) or any(value.bounded for value in origins)

        constant = all(value.tensor.role is Role.CONSTANT for value in given)
        known = all(value.source is not None for value in given)
        may_fold = (constant or known) and complete and bool(given) and not outcome.bodies
        pure = may_fold and _is_pure(wired)
        folded, computable = pure and constant, pure and known
        role = Role.CONSTANT if folded else Role.ACTIVATION
        op, origin = wired.proto.op_type, (wired.proto, self._opset) if folded else None
        outputs: list[Value | None] = []
        for position, (name, found) in enumerate(named):
            tensor = Tensor(as_text(name), found.dtype, found.shape, role, origin=origin)
            value = Value(tensor, items=found.items, bounded=bounded)
            if op in ("Shape", "Size", "SequenceLength") and not domain_of(wired.proto.domain):
                value.source = _measure(op, given[0], attributes)
            elif computable:
                value.source = Computation(wired.proto, self._opset, inputs, position)
            elif op == "If" and len(outcome.bodies) == 1:
                value.source = outcome.results[position].source
            value.tainted = not is_complete(found.shape) or (inherited and _is_index(value))
            outputs.append(value if name else None)
        return outputs, gap


def _is_pure(node: WiredNode) -> bool:
    """Tell whether a node is known to give the same outputs whenever it has the same inputs."""
    op = node.proto.op_type
    if domain_of(node.proto.domain):
        return op in ("QuantizeLinear", "DequantizeLinear")
    return not node.captures and is_repeatable(as_text(op))


def _bind(name: str, given: Value | TensorType) -> Value:
    if isinstance(given, Value):
        return given
    tensor = Tensor(name, given.dtype, given.shape)
    return Value(tensor, given.elements, given.items, tainted=not is_complete(given.shape))


def _is_index(value: Value) -> bool:
    """Tell whether a value is shape arithmetic, through which an unknown size travels on."""
    return value.source is not None or value.tensor.dtype == "int64"


def _measure(
    op: str, value: Value, attributes: Mapping[str, Attribute]
) -> tuple[int | None, ...] | None:
    """Return the output of Shape, Size or SequenceLength, which needs no data."""
    shape = value.tensor.shape
    if op == "SequenceLength":
        return None if value.items is None else (len(value.items),)
    if op == "Size":
        return (value.tensor.size,) if is_complete(shape) else None
    if shape is None:
        return None
    return shape[integer(attributes, "start", 0) : integer(attributes, "end", len(shape))]

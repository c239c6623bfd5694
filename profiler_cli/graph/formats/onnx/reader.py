"""Walk an ONNX graph in order, and give every tensor its type and shape.

The shapes that a file declares can be stale, so they are used only after an operator with no rule.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from onnx.onnx_ml_pb2 import GraphProto, TypeProto

from profiler_cli.core.errors import InputError
from profiler_cli.core.units import format_shape
from profiler_cli.graph.formats.onnx import inference, values
from profiler_cli.graph.formats.onnx.control import CONTROL_FLOW, NodeOutcome, Subgraph
from profiler_cli.graph.formats.onnx.corrections import CORRECTIONS, InferredNode
from profiler_cli.graph.formats.onnx.protos import (
    NodeRun,
    ProtoNode,
    TensorType,
    Trace,
    as_text,
    canonical_domain,
    declared_type,
    first_output,
    integer,
    is_constant,
    ordered_nodes,
    read_attributes,
)
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dimensions import Resolution, ShapeClashError
from profiler_cli.graph.ir.families import is_repeatable

#: The operands that say how much of a buffer is in use. Cost rules see only shapes and attributes,
#: so each of these that is known becomes an attribute, under the name that it has here.
_LENGTH_OPERANDS = ir.operator_table(
    ({"last_keys": 5, "total_length": 6}, ir.operator_keys(ort="GroupQueryAttention")),
    ({"past_length": 8}, ir.operator_keys(ort="MultiHeadAttention")),
    ({"past_length": 6}, ir.operator_keys(ort="Attention")),
    ({"lengths": 4}, ir.operator_keys("GRU LSTM RNN", ort="DynamicQuantizeLSTM")),
)
_PASS_THROUGH = ("Identity", "Optional", "OptionalGetElement")
_SIZED_BY_CONTENT = ("NonZero", "Compress", "Unique")
_MAX_SHOWN = 8


def _known_lengths(
    key: tuple[str, str], inputs: Sequence[values.Value | None]
) -> dict[str, ir.Attribute]:
    """Return those of a node's lengths that are known before the model runs."""
    found: dict[str, ir.Attribute] = {}
    for name, position in _LENGTH_OPERANDS.get(key, {}).items():
        value = inputs[position] if position < len(inputs) else None
        if value and not value.bounded and (elements := values.content(value)):
            found[name] = tuple(elements) if name.endswith("s") else elements[0]
    return found


class OnnxScope(dict[str, values.Value]):
    """The values that a graph can name: its own, then those of the graphs around it."""

    def __init__(self, graph: GraphProto, outer: "OnnxScope | None", trace: Trace | None) -> None:
        self._outer, self.trace = outer, trace
        self.depth: int = outer.depth + 1 if outer is not None else 0
        self.declared = {item.name: item.type for item in (*graph.value_info, *graph.output)}

    def __missing__(self, name: str) -> values.Value:
        if self._outer is None:
            raise InputError(f'its graph reads "{name}", which nothing defines. Export it again.')
        value = self[name] = self._outer[name]
        return value


class OnnxGraphReader:
    """Reads the graphs of one model."""

    def __init__(self, opsets: Mapping[str, int], resolution: Resolution) -> None:
        self._opset = opsets[""]
        self._types = _TypeFinder(opsets, resolution)
        self._nodes_read = 0

    def read(
        self,
        proto: GraphProto,
        inputs: Sequence[values.Value | TensorType],
        outer: OnnxScope | None = None,
        trace: Trace | None = None,
    ) -> Subgraph:
        """Read a graph, given its inputs: each a value from outside, or the type of a new one.

        With the `trace` of a run, the shapes, branches and trip counts are those that occurred.
        """
        scope = OnnxScope(proto, outer, trace)
        ir.check_depth(scope.depth)
        self._nodes_read += len(proto.node)
        ir.check_nodes(self._nodes_read)
        for tensor in proto.initializer:
            scope[tensor.name] = values.dense_constant(tensor.name, tensor)
        for sparse in proto.sparse_initializer:
            scope[sparse.values.name] = values.sparse_constant(sparse.values.name, sparse)
        names = [as_text(item.name) for item in proto.input if item.name not in scope]
        bound = [_bind(name, given) for name, given in zip(names, inputs, strict=True)]
        scope.update(zip(names, bound, strict=True))

        nodes = []
        for node in ordered_nodes(proto):
            try:
                if is_constant(node.proto):
                    scope[node.outputs[0]] = values.node_constant(node.proto)
                else:
                    nodes.append(self.read_node(node, scope))
            except (LookupError, ValueError, ArithmeticError, TypeError) as error:
                raise InputError(
                    f'its node "{node.name}" ({node.proto.op_type}) has operands or attributes '
                    "that its operator does not allow. Export the model again."
                ) from error
        outputs = [scope[item.name] for item in proto.output]
        new_inputs = (v.tensor for v, given in zip(bound, inputs, strict=True) if v is not given)
        graph = ir.Graph(tuple(nodes), tuple(new_inputs), tuple(value.tensor for value in outputs))
        return Subgraph(graph, bound, outputs, {value.tensor: value for value in scope.values()})

    def read_node(self, node: ProtoNode, scope: OnnxScope) -> ir.Node:
        """Read one node, and add its outputs to the scope."""
        proto = node.proto
        inputs = [scope[name] if name else None for name in node.inputs]
        captures = tuple([scope[name].tensor for name in node.captures])
        domain, op = canonical_domain(proto.domain), as_text(proto.op_type)
        attributes = read_attributes(proto) | _known_lengths((domain, op), inputs)
        call = scope.trace.get(first_output(proto)) if scope.trace else None
        if not domain and op in CONTROL_FLOW and (op != "Scan" or self._opset > 8):
            outcome = CONTROL_FLOW[op](proto, inputs, partial(self.read, outer=scope), call)
        else:
            outcome = self._types.find(node, inputs, attributes, scope.declared)
        if call is not None:
            outcome = _as_observed(node, outcome, call)
        attributes.update(outcome.attributes)
        outputs, gap = self._outputs(node, inputs, attributes, outcome)
        scope.update((value.tensor.name, value) for value in outputs if value)
        return ir.Node(
            node.name,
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
        node: ProtoNode,
        inputs: list[values.Value | None],
        attributes: Mapping[str, ir.Attribute],
        outcome: NodeOutcome,
    ) -> tuple[list[values.Value | None], ir.Gap | None]:
        """Return a node's output values, and the gap if this node makes the count inexact."""
        given = [value for value in inputs if value]
        named = list(zip(node.outputs, outcome.types, strict=True))
        complete = all(ir.is_complete(found.shape) for name, found in named if name)
        origins = [*given, *outcome.results]
        inherited = any(value.tainted for value in origins)
        gap = outcome.gap
        if not complete and not inherited and (gap is None or gap.bounded):
            gap = ir.SHAPE_BY_DATA
        bounded = bool(gap and gap.bounded) or any(value.bounded for value in origins)

        constant = all(value.tensor.role is ir.Role.CONSTANT for value in given)
        known = all(value.source is not None for value in given)
        may_fold = (constant or known) and complete and bool(given) and not outcome.bodies
        pure = may_fold and _is_pure(node)
        folded, computable = pure and constant, pure and known
        role = ir.Role.CONSTANT if folded else ir.Role.ACTIVATION
        op, origin = node.proto.op_type, (node.proto, self._opset) if folded else None
        outputs: list[values.Value | None] = []
        for position, (name, found) in enumerate(named):
            tensor = ir.Tensor(as_text(name), found.dtype, found.shape, role, origin=origin)
            value = values.Value(tensor, items=found.items, bounded=bounded)
            if op in ("Shape", "Size", "SequenceLength") and not canonical_domain(
                node.proto.domain
            ):
                value.source = _measure(op, given[0], attributes)
            elif computable:
                value.source = values.Computation(node.proto, self._opset, inputs, position)
            elif op == "If" and len(outcome.bodies) == 1:
                value.source = outcome.results[position].source
            value.tainted = not ir.is_complete(found.shape) or (inherited and _is_index(value))
            outputs.append(value if name else None)
        return outputs, gap


def _is_pure(node: ProtoNode) -> bool:
    """Return whether a node is known to give the same outputs whenever it has the same inputs."""
    op = node.proto.op_type
    if canonical_domain(node.proto.domain):
        return op in ("QuantizeLinear", "DequantizeLinear")
    return not node.captures and is_repeatable(as_text(op))


def _bind(name: str, given: values.Value | TensorType) -> values.Value:
    if isinstance(given, values.Value):
        return given
    tensor = ir.Tensor(name, given.dtype, given.shape)
    return values.Value(
        tensor, given.elements, given.items, tainted=not ir.is_complete(given.shape)
    )


def _is_index(value: values.Value) -> bool:
    """Return whether a value is shape arithmetic, through which an unknown size travels on."""
    return value.source is not None or value.tensor.dtype == "int64"


def _measure(
    op: str, value: values.Value, attributes: Mapping[str, ir.Attribute]
) -> tuple[int | None, ...] | None:
    """Return the output of Shape, Size or SequenceLength, which needs no data."""
    shape = value.tensor.shape
    if op == "SequenceLength":
        return None if value.items is None else (len(value.items),)
    if op == "Size":
        return (value.tensor.size,) if ir.is_complete(shape) else None
    if shape is None:
        return None
    return shape[integer(attributes, "start", 0) : integer(attributes, "end", len(shape))]


class _TypeFinder:
    """Finds the output types of the nodes that have no subgraphs."""

    def __init__(self, opsets: Mapping[str, int], resolution: Resolution) -> None:
        self._opset = opsets[""]
        self._resolution = resolution
        self._inference = inference.Inference(opsets)

    def find(
        self,
        node: ProtoNode,
        inputs: list[values.Value | None],
        attributes: Mapping[str, ir.Attribute],
        declared: Mapping[str, TypeProto],
    ) -> NodeOutcome:
        """Return a node's output types, given those that its graph declares."""
        proto, op, domain = node.proto, node.proto.op_type, canonical_domain(node.proto.domain)
        if (domain, op) in inference.SEQUENCE_OPERATORS:
            return NodeOutcome([inference.infer_sequence(op, inputs, attributes)])
        if not domain and op in _PASS_THROUGH and inputs and inputs[0]:
            return NodeOutcome([inputs[0].type])

        if domain == ir.ML:
            from profiler_cli.graph.formats.onnx.classical import infer_classical

            if found := infer_classical(proto, inputs):
                gap = self._rejection(node, inputs[:1], found.error) if found.error else None
                return NodeOutcome(found.types, gap)

        inferred = self._inference.infer(proto, inputs, node.outputs)
        shapes_known = all(ir.is_complete(value.tensor.shape) for value in inputs if value)
        correct = CORRECTIONS.get((domain, op))
        if correct and shapes_known and not inferred.error:
            try:
                inferred = correct(InferredNode(op, inputs, attributes, inferred)) or inferred
            except ir.OperandError as error:
                shapeless = tuple(TensorType(found.dtype) for found in inferred.types)
                return self._rejected(node, inputs, inference.Inferred(shapeless, str(error)))
        if inferred.covers(node.outputs):
            return NodeOutcome(inferred.types, inferred.gap)

        if domain or not self._inference.is_standard(proto):
            pairs = zip(node.outputs, inferred.types, strict=True)
            inferred = inference.Inferred(
                tuple(self._merge(declared.get(n), found) for n, found in pairs)
            )
            at_fault = shapes_known and not inferred.covers(node.outputs)
            gap = ir.Gap("no rule gives its output shape") if at_fault else None
            return NodeOutcome(inferred.types, gap)
        if inferred.error and shapes_known:
            return self._rejected(node, inputs, inferred)
        if op in _SIZED_BY_CONTENT and all(values.content(value) is not None for value in inputs):
            results = values.run_computation(values.Computation(proto, self._opset, inputs, 0))
            if results:
                return NodeOutcome([TensorType(result.dtype, result.shape) for result in results])
        return NodeOutcome(inferred.types)

    def _merge(self, declared: TypeProto | None, found: TensorType) -> TensorType:
        """Use the declared type for the output of an operator that has no rule."""
        if declared is None or ir.is_complete(found.shape):
            return found
        dtype, dims = declared_type(declared)
        found = replace(found, dtype=found.dtype or dtype)
        if dims is None:
            return found
        sizes = self._resolution.dims
        return replace(found, shape=tuple(sizes.get(d) if isinstance(d, str) else d for d in dims))

    def _rejected(
        self, node: ProtoNode, inputs: list[values.Value | None], inferred: inference.Inferred
    ) -> NodeOutcome:
        """Report rejected inputs. A Reshape notes its target, for the dimension solver."""
        gap = self._rejection(node, inputs, inferred.error or "")
        target = values.content(inputs[-1]) if node.proto.op_type == "Reshape" else None
        return NodeOutcome(inferred.types, gap, attributes={"shape": target} if target else {})

    def _rejection(
        self, node: ProtoNode, inputs: Sequence[values.Value | None], error: str
    ) -> ir.Gap | None:
        """Raise ShapeClashError if the user chose the shapes, and else return the node's gap."""
        given = [value for value in inputs if value]
        if any(value.tainted for value in given):
            return None
        shapes = " and ".join(_operand(node, i, value) for i, value in enumerate(inputs) if value)
        complaint = f"cannot take {shapes}: {error}"
        if self._resolution.chosen and not any(value.bounded for value in given):
            culprit = f'its node "{node.name}" ({node.proto.op_type})'
            raise ShapeClashError(f"{culprit} {complaint}", self._resolution)
        return ir.Gap(f"it {complaint}", rejection=complaint)


def _as_observed(node: ProtoNode, outcome: NodeOutcome, call: NodeRun) -> NodeOutcome:
    """Give a node the shapes that it had in a run. A gap in its bodies remains."""
    positions = [position for position, name in enumerate(node.outputs) if name]
    if len(positions) != len(call.outputs):
        return outcome
    types = list(outcome.types)
    for position, seen in zip(positions, call.outputs, strict=True):
        types[position] = TensorType(types[position].dtype or seen.dtype, seen.shape)
    return replace(outcome, types=types, gap=outcome.gap if outcome.bodies else None)


def _operand(node: ProtoNode, position: int, value: values.Value) -> str:
    """Write an operand's shape, or its content if it is a short list of sizes, axes or bounds."""
    tensor = value.tensor
    is_list = tensor.dtype == "int64" and len(tensor.dims) == 1 and tensor.size <= _MAX_SHOWN
    elements = values.content(value) if is_list else None
    if not elements:
        return format_shape(tensor.shape)
    if position == 1 and node.proto.op_type in ("Expand", "Reshape"):
        return f"the shape {format_shape(elements)}"
    return str(list(elements))

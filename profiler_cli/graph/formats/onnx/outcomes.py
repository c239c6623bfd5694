"""Decide one ONNX node's output types: by which rule, and what to do when that falls short."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx.onnx_ml_pb2 import TypeProto

from profiler_cli.core.units import format_shape
from profiler_cli.graph.formats.onnx.control import (
    NodeOutcome,
    ReadBody,
    read_if,
    read_loop,
    read_scan,
)
from profiler_cli.graph.formats.onnx.corrections import CORRECTIONS, InferredNode
from profiler_cli.graph.formats.onnx.inference import Inference, Inferred
from profiler_cli.graph.formats.onnx.structure import WiredNode
from profiler_cli.graph.formats.onnx.trace import NodeRun
from profiler_cli.graph.formats.onnx.types import (
    CONTAINER,
    DTYPES,
    TensorType,
    declared_type,
    domain_of,
    integer,
)
from profiler_cli.graph.formats.onnx.values import Computation, Value, content, run_recipe, scalar
from profiler_cli.graph.ir.dimensions import Resolution, ShapeClashError
from profiler_cli.graph.ir.model import ML, Attribute, Gap, is_complete

SEQUENCE_OPERATORS = frozenset(
    {
        "SequenceEmpty",
        "SequenceConstruct",
        "SplitToSequence",
        "SequenceInsert",
        "SequenceErase",
        "SequenceAt",
        "SequenceLength",
        "ConcatFromSequence",
    }
)

_Dims = tuple[int, ...]
_MOST_ITEMS = 100_000
#: Each insertion or erasure copies the list, so a run of them is quadratic.
_MOST_EDITED = 10_000


def infer_sequence(
    op: str, inputs: Sequence[Value | None], attributes: Mapping[str, Attribute]
) -> TensorType:
    """Return the type of a sequence operator's output."""
    given = [value for value in inputs if value]
    if op == "SequenceEmpty":
        return _sequence(DTYPES.get(integer(attributes, "dtype", 1)), [])
    if op == "SequenceLength":
        return TensorType("int64", ())
    dtype = given[0].tensor.dtype
    if not all(is_complete(value.tensor.shape) for value in given):
        return TensorType(None if dtype == CONTAINER else dtype)
    if op == "SequenceConstruct":
        return _sequence(dtype, [value.tensor.dims for value in given])
    if op == "SplitToSequence":
        return _sequence(dtype, _split(given, attributes))
    items = given[0].items or ()
    if op == "ConcatFromSequence":
        return TensorType(dtype, _concatenated(items, attributes))

    positions = given[2:] if op == "SequenceInsert" else given[1:]
    position = scalar(positions[0]) if positions else len(items) - (op == "SequenceErase")
    if op == "SequenceInsert":
        if position is None or len(items) >= _MOST_EDITED:
            return TensorType(dtype)
        new, size = given[1].tensor.dims, given[0].tensor.size + given[1].tensor.size
        return TensorType(dtype, (size,), (*items[:position], new, *items[position:]))
    if position is None and len(set(items)) == 1:
        position = 0
    if position is None or not -len(items) <= position < len(items):
        return TensorType(dtype)
    if op == "SequenceAt":
        return TensorType(dtype, items[position])
    if len(items) > _MOST_EDITED:
        return TensorType(dtype)
    size = given[0].tensor.size - math.prod(items[position])
    return TensorType(dtype, (size,), items[:position] + items[position:][1:])


def _sequence(dtype: str | None, items: list[_Dims] | None) -> TensorType:
    if items is None:
        return TensorType(dtype)
    return TensorType(dtype, (sum(map(math.prod, items)),), tuple(items))


def _split(inputs: list[Value], attributes: Mapping[str, Attribute]) -> list[_Dims] | None:
    dims = inputs[0].tensor.dims
    axis = integer(attributes, "axis", 0) % len(dims)
    before, length, after = dims[:axis], dims[axis], dims[axis + 1 :]
    if length > _MOST_ITEMS:
        return None
    if len(inputs) == 1:
        kept = (1,) if integer(attributes, "keepdims", 1) else ()
        return [before + kept + after] * length
    sizes = content(inputs[1])
    if sizes and inputs[1].tensor.shape == ():
        sizes = tuple(min(sizes[0], length - start) for start in range(0, length, sizes[0]))
    return None if sizes is None else [(*before, size, *after) for size in sizes]


def _concatenated(items: Sequence[_Dims], attributes: Mapping[str, Attribute]) -> _Dims | None:
    if not items:
        return None
    first, stacks = items[0], integer(attributes, "new_axis", 0)
    axis = integer(attributes, "axis", 0) % (len(first) + stacks)
    if stacks:
        return (*first[:axis], len(items), *first[axis:])
    return (*first[:axis], sum(item[axis] for item in items), *first[axis + 1 :])


_CONTROL_FLOW = {"If": read_if, "Loop": read_loop, "Scan": read_scan}
_PASS_THROUGH = ("Identity", "Optional", "OptionalGetElement")
_SIZED_BY_CONTENT = ("NonZero", "Compress", "Unique")
_MOST_SHOWN = 8


class OutcomeFinder:
    """Finds the outcome of each node of one model."""

    def __init__(self, opsets: Mapping[str, int], resolution: Resolution) -> None:
        self._opset = opsets[""]
        self._resolution = resolution
        self._inference = Inference(opsets)

    def of(
        self,
        node: WiredNode,
        inputs: list[Value | None],
        attributes: Mapping[str, Attribute],
        declared: Mapping[str, TypeProto],
        read_body: ReadBody,
        call: NodeRun | None,
    ) -> NodeOutcome:
        """Return a node's output types, given those that its graph declares and any run of it."""
        op, is_standard = node.proto.op_type, not domain_of(node.proto.domain)
        if is_standard and op in _CONTROL_FLOW and (op != "Scan" or self._opset > 8):
            outcome = _CONTROL_FLOW[op](node.proto, inputs, read_body, call)
        else:
            outcome = self._inferred(node, inputs, attributes, declared)
        return outcome if call is None else _as_observed(node, outcome, call)

    def _inferred(
        self,
        node: WiredNode,
        inputs: list[Value | None],
        attributes: Mapping[str, Attribute],
        declared: Mapping[str, TypeProto],
    ) -> NodeOutcome:
        proto, op, domain = node.proto, node.proto.op_type, domain_of(node.proto.domain)
        if not domain:
            if op in SEQUENCE_OPERATORS:
                return NodeOutcome([infer_sequence(op, inputs, attributes)])
            if op in _PASS_THROUGH and inputs and inputs[0]:
                return NodeOutcome([inputs[0].type])

        if domain == ML:
            from profiler_cli.graph.formats.onnx.classical import infer_classical

            if found := infer_classical(proto, inputs):
                refusal = self._refusal(node, inputs[:1], found.error) if found.error else None
                return NodeOutcome(found.types, refusal)

        inferred, gap = self._inference.infer(proto, inputs, node.outputs), None
        shapes_known = all(is_complete(value.tensor.shape) for value in inputs if value)
        correct = CORRECTIONS.get((domain, op))
        if correct and shapes_known and not inferred.error:
            inferred, gap = correct(InferredNode(op, inputs, attributes, inferred))
            if inferred.error:
                return self._refused(node, inputs, inferred)
        if inferred.covers(node.outputs):
            return NodeOutcome(inferred.types, gap)

        if domain or not self._inference.is_standard(proto):
            pairs = zip(node.outputs, inferred.types, strict=True)
            inferred = Inferred(tuple(self._merge(declared.get(n), found) for n, found in pairs))
            at_fault = shapes_known and not inferred.covers(node.outputs)
            return NodeOutcome(
                inferred.types, Gap("no rule gives its output shape") if at_fault else None
            )
        if inferred.error and shapes_known:
            return self._refused(node, inputs, inferred)
        if op in _SIZED_BY_CONTENT and all(content(value) is not None for value in inputs):
            results = run_recipe(Computation(proto, self._opset, inputs, 0))
            if results:
                return NodeOutcome([TensorType(result.dtype, result.shape) for result in results])
        return NodeOutcome(inferred.types)

    def _merge(self, declared: TypeProto | None, found: TensorType) -> TensorType:
        """Take the file's word for the output of an operator that has no rule."""
        if declared is None or is_complete(found.shape):
            return found
        dtype, dims = declared_type(declared)
        found = replace(found, dtype=found.dtype or dtype)
        if dims is None:
            return found
        sizes = self._resolution.dims
        return replace(found, shape=tuple(sizes.get(d) if isinstance(d, str) else d for d in dims))

    def _refused(
        self, node: WiredNode, inputs: list[Value | None], inferred: Inferred
    ) -> NodeOutcome:
        """A Reshape keeps its target, from which an unset dimension may follow."""
        gap = self._refusal(node, inputs, inferred.error or "")
        target = content(inputs[-1]) if node.proto.op_type == "Reshape" else None
        return NodeOutcome(inferred.types, gap, attributes={"shape": target} if target else {})

    def _refusal(self, node: WiredNode, inputs: Sequence[Value | None], error: str) -> Gap | None:
        """Blame the user's shapes for a clash if they set them, and else the node."""
        given = [value for value in inputs if value]
        if any(value.tainted for value in given):
            return None
        shapes = " and ".join(_operand(node, i, value) for i, value in enumerate(inputs) if value)
        complaint = f"cannot take {shapes}: {error}"
        if self._resolution.chosen and not any(value.bounded for value in given):
            culprit = f'its node "{node.name}" ({node.proto.op_type})'
            raise ShapeClashError(f"{culprit} {complaint}", self._resolution)
        return Gap(f"it {complaint}", rejection=complaint)


def _as_observed(node: WiredNode, outcome: NodeOutcome, call: NodeRun) -> NodeOutcome:
    """Give a node the shapes that it had in a run. What its bodies leave open stays open."""
    positions = [position for position, name in enumerate(node.outputs) if name]
    if len(positions) != len(call.outputs):
        return outcome
    types = list(outcome.types)
    for position, seen in zip(positions, call.outputs, strict=True):
        types[position] = TensorType(types[position].dtype or seen.dtype, seen.shape)
    return replace(outcome, types=types, gap=outcome.gap if outcome.bodies else None)


def _operand(node: WiredNode, position: int, value: Value) -> str:
    """Write an operand's shape, or its content if it is a short list of sizes, axes or bounds."""
    tensor = value.tensor
    is_list = tensor.dtype == "int64" and len(tensor.dims) == 1 and tensor.size <= _MOST_SHOWN
    elements = content(value) if is_list else None
    if not elements:
        return format_shape(tensor.shape)
    if position == 1 and node.proto.op_type in ("Expand", "Reshape"):
        return f"the shape {format_shape(elements)}"
    return str(list(elements))

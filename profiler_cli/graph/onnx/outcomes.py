"""Decide one ONNX node's output types: by which rule, and what to do when that falls short."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx.onnx_ml_pb2 import TypeProto

from profiler_cli.graph.dimensions import Resolution, ShapeClashError
from profiler_cli.graph.model import ML, Attribute, Gap, is_complete
from profiler_cli.graph.onnx.control import Outcome, ReadBody, read_if, read_loop, read_scan
from profiler_cli.graph.onnx.corrections import CORRECTIONS, Case
from profiler_cli.graph.onnx.inference import Inference, Inferred
from profiler_cli.graph.onnx.sequences import SEQUENCE_OPERATORS, infer_sequence
from profiler_cli.graph.onnx.structure import WiredNode
from profiler_cli.graph.onnx.trace import Call
from profiler_cli.graph.onnx.types import TensorType, declared_type, domain_of
from profiler_cli.graph.onnx.values import Recipe, Value, content, run_recipe
from profiler_cli.units import format_shape

_CONTROL_FLOW = {"If": read_if, "Loop": read_loop, "Scan": read_scan}
_PASS_THROUGH = ("Identity", "Optional", "OptionalGetElement")
_SIZED_BY_CONTENT = ("NonZero", "Compress", "Unique")
_MOST_SHOWN = 8


class Outcomes:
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
        call: Call | None,
    ) -> Outcome:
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
    ) -> Outcome:
        proto, op, domain = node.proto, node.proto.op_type, domain_of(node.proto.domain)
        if not domain:
            if op in SEQUENCE_OPERATORS:
                return Outcome([infer_sequence(op, inputs, attributes)])
            if op in _PASS_THROUGH and inputs and inputs[0]:
                return Outcome([inputs[0].type])

        if domain == ML:
            from profiler_cli.graph.onnx.classical import infer_classical

            if found := infer_classical(proto, inputs):
                refusal = self._refusal(node, inputs[:1], found.error) if found.error else None
                return Outcome(found.types, refusal)

        inferred, gap = self._inference.infer(proto, inputs, node.outputs), None
        shapes_known = all(is_complete(value.tensor.shape) for value in inputs if value)
        correct = CORRECTIONS.get((domain, op))
        if correct and shapes_known and not inferred.error:
            inferred, gap = correct(Case(op, inputs, attributes, inferred))
            if inferred.error:
                return self._refused(node, inputs, inferred)
        if inferred.covers(node.outputs):
            return Outcome(inferred.types, gap)

        if domain or not self._inference.is_standard(proto):
            pairs = zip(node.outputs, inferred.types, strict=True)
            inferred = Inferred(tuple(self._merge(declared.get(n), found) for n, found in pairs))
            at_fault = shapes_known and not inferred.covers(node.outputs)
            return Outcome(
                inferred.types, Gap("no rule gives its output shape") if at_fault else None
            )
        if inferred.error and shapes_known:
            return self._refused(node, inputs, inferred)
        if op in _SIZED_BY_CONTENT and all(content(value) is not None for value in inputs):
            results = run_recipe(Recipe(proto, self._opset, inputs, 0))
            if results:
                return Outcome([TensorType(result.dtype, result.shape) for result in results])
        return Outcome(inferred.types)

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

    def _refused(self, node: WiredNode, inputs: list[Value | None], inferred: Inferred) -> Outcome:
        """A Reshape keeps its target, from which an unset dimension may follow."""
        gap = self._refusal(node, inputs, inferred.error or "")
        target = content(inputs[-1]) if node.proto.op_type == "Reshape" else None
        return Outcome(inferred.types, gap, attributes={"shape": target} if target else {})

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


def _as_observed(node: WiredNode, outcome: Outcome, call: Call) -> Outcome:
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

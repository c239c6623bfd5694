"""Run one ONNX node on small, known operands.

ONNX's reference implementation does this for any operator. The few that pick shapes apart and put
them together are done here instead, for two reasons: they must work on a shape of which only a
part is known, and nearly every dynamic model has them, while the reference is slow to import.
"""

import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from onnx.onnx_ml_pb2 import NodeProto, TensorProto, ValueInfoProto

from profiler_cli.graph.formats.onnx.types import read_attributes

#: A tensor's elements in row-major order, with None for an unknown dimension of a shape.
Elements = tuple[Any, ...]

_VIEWS = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_INTEGERS = ("int32", "int64")
_BINARY: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
}


class Operand(NamedTuple):
    """A known tensor. The shortcuts here leave `shape` None, since inference gives it."""

    dtype: str
    shape: tuple[int, ...] | None
    elements: Elements


def compute(node: NodeProto, opset: int, inputs: Sequence[Operand | None]) -> list[Operand] | None:
    """Return the node's outputs, or None when they cannot be worked out."""
    given = [operand for operand in inputs if operand]
    elements = _shortcut(node, given) if given and len(given) == len(inputs) else None
    if elements is not None:
        return [Operand(given[0].dtype, None, elements)]
    if any(None in operand.elements for operand in given):
        return None
    return _reference(node, opset, inputs)


def _shortcut(node: NodeProto, inputs: list[Operand]) -> Elements | None:
    op, data, rest = node.op_type, inputs[0].elements, [item.elements for item in inputs[1:]]
    if op in _VIEWS:
        return data
    if inputs[0].dtype not in _INTEGERS or any(len(item.shape or ()) > 1 for item in inputs):
        return None
    if op == "Concat":
        return sum(rest, data)
    if op == "Cast" and read_attributes(node).get("to") == TensorProto.INT64:
        return data
    if any(None in elements for elements in rest):
        return None
    if op == "Gather" and all(-len(data) <= index < len(data) for index in rest[0]):
        return tuple(data[index] for index in rest[0])
    if op == "Slice" and len(rest) >= 2 and all(rest) and rest[3:] in ([], [(1,)]):
        return data[rest[0][0] : rest[1][0]]
    if op in _BINARY and len(rest[0]) == 1 and all(map(_is_size, data + rest[0])):
        return tuple(_BINARY[op](item, rest[0][0]) for item in data)
    return None


def _is_size(value: int | None) -> bool:
    """Tell a number that cannot overflow, and that Python divides as ONNX does."""
    return value is not None and 0 < value < 2**31


def run_reference(
    node: NodeProto, opset: int, feeds: Mapping[str, object], outputs: Sequence[str]
) -> list[Any]:
    """Run a node on arrays, by name. Each operator raises what it likes."""
    from onnx import helper, reference

    def ports(names: Iterable[str]) -> list[ValueInfoProto]:
        return [helper.make_empty_tensor_value_info(name) for name in names]

    graph = helper.make_graph([node], "node", ports(feeds), ports(outputs))
    with warnings.catch_warnings(action="ignore"):
        return list(reference.ReferenceEvaluator(graph, opsets={"": opset}).run(None, dict(feeds)))


def _reference(
    node: NodeProto, opset: int, inputs: Sequence[Operand | None]
) -> list[Operand] | None:
    import numpy as np

    try:
        feeds = {
            name: np.array(operand.elements, operand.dtype).reshape(operand.shape or ())
            for name, operand in zip(node.input, inputs, strict=True)
            if operand
        }
        arrays = [np.asarray(output) for output in run_reference(node, opset, feeds, node.output)]
    except Exception:  # whatever the reference cannot do stays unknown, and is reported as such
        return None
    return [Operand(a.dtype.name, a.shape, tuple(a.ravel().tolist())) for a in arrays]

"""What the reader knows about each tensor, and the contents of those that shapes depend on.

Exporters compute shapes in the graph itself (Shape, Gather, Concat, Reshape). Such a tensor
remembers its computation, which runs only when a later shape needs the result.

ONNX's reference implementation can run any operator. The few that take shapes apart and join them
are implemented here, because they must work on a partly known shape, and because nearly every
dynamic model has them while the reference is slow to import.
"""

import operator
import struct
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnx.onnx_ml_pb2 import (
    AttributeProto,
    NodeProto,
    SparseTensorProto,
    TensorProto,
    ValueInfoProto,
)

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.onnx.protos import DTYPES, TensorType, as_text, read_attributes
from profiler_cli.graph.ir.model import Role, Tensor, is_complete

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
_MAX_ELEMENTS = 4096
_STORAGE = {
    "float32": ("f", "float_data"),
    "float64": ("d", "double_data"),
    "bool": ("?", "int32_data"),
    "int8": ("b", "int32_data"),
    "uint8": ("B", "int32_data"),
    "int16": ("h", "int32_data"),
    "int32": ("i", "int32_data"),
    "int64": ("q", "int64_data"),
    "float16": ("e", ""),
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
    """Return whether a number cannot overflow, and divides in Python as it does in ONNX."""
    return value is not None and 0 < value < 2**31


def run_reference(
    node: NodeProto, opset: int, named: Mapping[str, object], outputs: Sequence[str]
) -> list[Any]:
    """Run a node on named arrays with ONNX's reference. An operator may raise any exception."""
    from onnx import helper, reference

    def declared(names: Iterable[str]) -> list[ValueInfoProto]:
        return [helper.make_empty_tensor_value_info(name) for name in names]

    graph = helper.make_graph([node], "node", declared(named), declared(outputs))
    with warnings.catch_warnings(action="ignore"):
        return list(reference.ReferenceEvaluator(graph, opsets={"": opset}).run(None, dict(named)))


def _reference(
    node: NodeProto, opset: int, inputs: Sequence[Operand | None]
) -> list[Operand] | None:
    import numpy as np

    try:
        named = {
            name: np.array(operand.elements, operand.dtype).reshape(operand.shape or ())
            for name, operand in zip(node.input, inputs, strict=True)
            if operand
        }
        arrays = [np.asarray(output) for output in run_reference(node, opset, named, node.output)]
    except Exception:  # whatever the reference cannot do stays unknown, and is reported as such
        return None
    return [Operand(a.dtype.name, a.shape, tuple(a.ravel().tolist())) for a in arrays]


class Computation(NamedTuple):
    """The node that computes a value from others that are known before the model runs."""

    node: NodeProto
    opset: int
    inputs: "list[Value | None]"
    position: int


@dataclass(slots=True, eq=False)
class Value:
    """A tensor while its graph is being read."""

    tensor: Tensor
    #: Where its elements come from. None when they depend on the model's inputs.
    source: Elements | TensorProto | Computation | None = None
    #: The shapes of a sequence's items.
    items: tuple[tuple[int, ...], ...] | None = None
    #: Whether its shape or content stands for a maximum.
    bounded: bool = False
    #: Whether an earlier node left something unknown in it. That node is the one to report.
    tainted: bool = False

    @property
    def type(self) -> TensorType:
        """The tensor's type and shape."""
        return TensorType(self.tensor.dtype, self.tensor.shape, self.items)


def content(value: Value | None) -> Elements | None:
    """Return all the elements of a small tensor, if they are known before the model runs."""
    if value is None:
        return None
    # A stack in place of recursion, since a chain of shape arithmetic can be of any length.
    pending = [value]
    while pending:
        top = pending[-1]
        unready = _unready_inputs(top)
        if unready:
            pending += unready
        else:
            top.source = _evaluate(top)
            pending.pop()
    elements = value.source
    assert not isinstance(elements, (TensorProto, Computation))
    return None if elements is None or None in elements else elements


def scalar(value: Value | None) -> int | None:
    """Return the one integer or flag in a tensor, if it is known."""
    elements = content(value)
    first = elements[0] if elements and len(elements) == 1 else None
    return first if isinstance(first, int) else None


def _is_small(tensor: Tensor) -> bool:
    return is_complete(tensor.shape) and tensor.size <= _MAX_ELEMENTS


def _unready_inputs(value: Value) -> list[Value]:
    if not isinstance(value.source, Computation) or not _is_small(value.tensor):
        return []
    return [
        v for v in value.source.inputs if v and isinstance(v.source, (TensorProto, Computation))
    ]


def _evaluate(value: Value) -> Elements | None:
    source = value.source
    if not isinstance(source, (TensorProto, Computation)):
        return source
    if not _is_small(value.tensor):
        return None
    if isinstance(source, TensorProto):
        elements = _decode(source, value.tensor)
    else:
        outputs = run_computation(source)
        elements = outputs[source.position].elements if outputs else None
    return elements if elements is not None and len(elements) == value.tensor.size else None


def run_computation(computation: Computation) -> list[Operand] | None:
    """Run a node whose inputs have all been through `content`."""
    operands: list[Operand | None] = []
    for value in computation.inputs:
        if value is None:
            operands.append(None)
        elif value.source is None or isinstance(value.source, (TensorProto, Computation)):
            return None
        else:
            operands.append(Operand(value.tensor.dtype or "", value.tensor.dims, value.source))
    return compute(computation.node, computation.opset, operands)


def _decode(proto: TensorProto, tensor: Tensor) -> Elements | None:
    code, field = _STORAGE.get(tensor.dtype or "", ("", ""))
    if code and proto.raw_data:
        layout = struct.Struct(f"<{tensor.size}{code}")
        return layout.unpack(proto.raw_data) if layout.size == len(proto.raw_data) else None
    return tuple(getattr(proto, field)) if field else None


def store(proto: TensorProto, dtype: str | None, elements: Elements) -> bool:
    """Write elements into a tensor, and return whether their type allows it."""
    code, _ = _STORAGE.get(dtype or "", ("", ""))
    try:
        proto.raw_data = struct.pack(f"<{len(elements)}{code}", *elements)
    except (struct.error, OverflowError):
        return False
    return True


def dense_constant(name: str, proto: TensorProto) -> Value:
    """Describe a stored tensor."""
    if any(size < 0 for size in proto.dims) or proto.data_type not in DTYPES:
        raise InputError(f'its tensor "{name}" has no valid shape and type. Export it again.')
    dtype = DTYPES[proto.data_type]
    stored_bytes = sum(map(len, proto.string_data)) if dtype == "string" else None
    shape = tuple(proto.dims)
    tensor = Tensor(as_text(name), dtype, shape, Role.CONSTANT, stored_bytes, origin=proto)
    return Value(tensor, proto)


def sparse_constant(name: str, proto: SparseTensorProto) -> Value:
    """Describe a sparse tensor: its whole shape, and the bytes of its values and indices."""
    values, indices = (dense_constant(name, part).tensor for part in (proto.values, proto.indices))
    stored_bytes = (values.nbytes or 0) + (indices.nbytes or 0)
    shape = tuple(proto.dims)
    return Value(
        Tensor(name, values.dtype, shape, Role.CONSTANT, stored_bytes, None, proto, values.size)
    )


def node_constant(node: NodeProto) -> Value:
    """Describe the output of a Constant node, whose one attribute holds it in one of many ways."""
    name, attribute = node.output[0], node.attribute[0]
    is_list = attribute.name.endswith("s")  # value_ints, value_floats, value_strings
    match attribute.type:
        case AttributeProto.SPARSE_TENSOR:
            return sparse_constant(name, attribute.sparse_tensor)
        case AttributeProto.INT | AttributeProto.INTS:
            ints = attribute.ints if is_list else [attribute.i]
            proto = TensorProto(data_type=TensorProto.INT64, int64_data=ints)
        case AttributeProto.FLOAT | AttributeProto.FLOATS:
            floats = attribute.floats if is_list else [attribute.f]
            proto = TensorProto(data_type=TensorProto.FLOAT, float_data=floats)
        case AttributeProto.STRING | AttributeProto.STRINGS:
            strings = attribute.strings if is_list else [attribute.s]
            proto = TensorProto(data_type=TensorProto.STRING, string_data=strings)
        case _:
            return dense_constant(name, attribute.t)
    if is_list:
        proto.dims.append(len(attribute.ints) + len(attribute.floats) + len(attribute.strings))
    return dense_constant(name, proto)

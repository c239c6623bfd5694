"""What the reader knows about each tensor, and the contents of those that shapes depend on.

Exporters compute shapes in the graph itself (Shape, Gather, Concat, Reshape). Such a tensor
keeps a recipe, and is worked out only when a later shape needs it.
"""

import struct
from dataclasses import dataclass
from typing import NamedTuple

from onnx.onnx_ml_pb2 import NodeProto, TensorProto

from profiler_cli.graph.formats.onnx.arithmetic import Elements, Operand, compute
from profiler_cli.graph.formats.onnx.types import TensorType
from profiler_cli.graph.ir.model import Tensor, is_complete

_MOST_ELEMENTS = 4096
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
    #: Whether it lacks something because of an earlier node, which is the one to name.
    tainted: bool = False

    @property
    def type(self) -> TensorType:
        """Its type and shape."""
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
    return is_complete(tensor.shape) and tensor.size <= _MOST_ELEMENTS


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
        outputs = run_recipe(source)
        elements = outputs[source.position].elements if outputs else None
    return elements if elements is not None and len(elements) == value.tensor.size else None


def run_recipe(recipe: Computation) -> list[Operand] | None:
    """Run a node whose inputs have all been through `content`."""
    operands: list[Operand | None] = []
    for value in recipe.inputs:
        if value is None:
            operands.append(None)
        elif value.source is None or isinstance(value.source, (TensorProto, Computation)):
            return None
        else:
            operands.append(Operand(value.tensor.dtype or "", value.tensor.dims, value.source))
    return compute(recipe.node, recipe.opset, operands)


def _decode(proto: TensorProto, tensor: Tensor) -> Elements | None:
    code, field = _STORAGE.get(tensor.dtype or "", ("", ""))
    if code and proto.raw_data:
        layout = struct.Struct(f"<{tensor.size}{code}")
        return layout.unpack(proto.raw_data) if layout.size == len(proto.raw_data) else None
    return tuple(getattr(proto, field)) if field else None


def store(proto: TensorProto, dtype: str | None, elements: Elements) -> bool:
    """Write elements into a tensor, and tell whether their type allows it."""
    code, _ = _STORAGE.get(dtype or "", ("", ""))
    try:
        proto.raw_data = struct.pack(f"<{len(elements)}{code}", *elements)
    except (struct.error, OverflowError):
        return False
    return True

"""ONNX's types and attributes, in the graph's terms."""

from collections.abc import Mapping
from dataclasses import dataclass

from onnx.onnx_ml_pb2 import AttributeProto, NodeProto, TensorProto, TypeProto

from profiler_cli.core.errors import InputError
from profiler_cli.graph.ir.dimensions import Dim, Values
from profiler_cli.graph.ir.model import Attribute, Shape

#: The dtype of a sequence, a map or another value that is no plain tensor.
CONTAINER = "container"

_RENAMED = {"float": "float32", "double": "float64"}
DTYPES: dict[int, str] = {
    number: _RENAMED.get(name.lower(), name.lower())
    for name, number in TensorProto.DataType.items()
    if number
}
ELEMENT_TYPES = {name: number for number, name in DTYPES.items()}

# What exporters write for a dynamic dimension when they have no name for it.
_NO_NAME = ("", "?", "None", "-1")


@dataclass(frozen=True, slots=True)
class TensorType:
    """A type and a shape, each as far as it is known."""

    dtype: str | None = None
    shape: Shape = None
    #: For a sequence, the shapes of its items. `shape` then holds their total size.
    items: tuple[tuple[int, ...], ...] | None = None
    #: The tensor's content, for an input that the user gave or a counter on one trip of a loop.
    elements: Values | None = None


def declared_type(proto: TypeProto) -> tuple[str | None, tuple[Dim, ...] | None]:
    """Return the element type and the dimensions, with the names of the dynamic ones."""
    kind = proto.WhichOneof("value")
    if kind == "optional_type":
        return declared_type(proto.optional_type.elem_type)
    if kind != "tensor_type":
        return kind and CONTAINER, None
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return DTYPES.get(tensor.elem_type), None
    dims: list[Dim] = []
    for dim in tensor.shape.dim:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            dims.append(dim.dim_value)
        else:
            dims.append(None if dim.dim_param in _NO_NAME else as_text(dim.dim_param))
    return DTYPES.get(tensor.elem_type), tuple(dims)


def dtype_named(name: str) -> str | None:
    """Translate a type as onnxruntime writes it, such as `tensor(float)`."""
    element = name.removeprefix("tensor(").removesuffix(")")
    element = _RENAMED.get(element, element)
    return element if element in ELEMENT_TYPES else None


def read_attributes(node: NodeProto) -> dict[str, Attribute]:
    """Return the attributes that are numbers or text."""
    attributes: dict[str, Attribute] = {}
    for attribute in node.attribute:
        match attribute.type:
            case AttributeProto.INT:
                attributes[attribute.name] = attribute.i
            case AttributeProto.FLOAT:
                attributes[attribute.name] = attribute.f
            case AttributeProto.INTS:
                attributes[attribute.name] = tuple(attribute.ints)
            case AttributeProto.FLOATS:
                attributes[attribute.name] = tuple(attribute.floats)
            case AttributeProto.STRING:
                attributes[attribute.name] = attribute.s.decode(errors="replace")
    return attributes


def integer(attributes: Mapping[str, Attribute], name: str, default: int) -> int:
    """Return an integer attribute."""
    value = attributes.get(name)
    return value if isinstance(value, int) else default


def canonical_domain(name: str) -> str:
    """Return a domain's name, which is empty for the standard domain under either spelling."""
    return "" if name == "ai.onnx" else as_text(name)


def as_text(name: str | bytes) -> str:
    """Return a name, or reject it if it is not UTF-8. protobuf returns such a name as bytes."""
    if isinstance(name, bytes):
        raise InputError(f"it is a damaged ONNX file: the name {name[:40]!r} is not UTF-8.")
    return name

"""A TFLite file as plain values, read through LiteRT's schema, with the weights left on disk."""

import mmap
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from profiler_cli.errors import InputError
from profiler_cli.graph.limits import check_nodes
from profiler_cli.graph.model import TFLITE, Attribute, Shape

CUSTOM = "tflite.custom"
IDENTIFIER = b"TFL3"

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
DTYPES = {
    code: name.lower().replace("_", "")
    for name, code in vars(schema.TensorType).items()
    if name.isupper()
}
_SCALAR_LAYOUTS = {"bool": "?", "int32": "<i", "int64": "<q"}


@dataclass(frozen=True, slots=True)
class StoredTensor:
    """A tensor's entry in the file."""

    name: str
    dtype: str | None
    shape: tuple[int, ...]
    #: The shape with None for each dynamic dimension, if the file gives one.
    signature: Shape
    #: False when an empty `shape` may stand for an unknown one.
    has_rank: bool
    is_variable: bool
    buffer: int
    data_bytes: int
    #: The data, when it is one integer or flag.
    scalar: int | None
    #: The scale and zero point, when one pair serves the whole tensor.
    quantization: tuple[float, int] | None


@dataclass(frozen=True, slots=True)
class StoredOperator:
    """An operator's entry. Operands are tensor indices, with -1 for an absent one."""

    op: str
    domain: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Attribute]


@dataclass(frozen=True, slots=True)
class StoredGraph:
    """A subgraph's entry."""

    tensors: tuple[StoredTensor, ...]
    operators: tuple[StoredOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Signature:
    """A named way into the model."""

    subgraph: int
    #: The name of each input and output, by tensor index.
    aliases: Mapping[int, str]


@dataclass(frozen=True, slots=True)
class StoredModel:
    """A whole file."""

    graphs: tuple[StoredGraph, ...]
    signatures: Mapping[str, Signature]
    #: Whether any weights follow the flatbuffer, as they do in a file over 2 GB.
    has_appended_data: bool = False

    def subgraph_of(self, signature: str | None) -> int:
        """Return the number of the subgraph that a signature runs. With none, it is the first."""
        found = self.signatures.get(signature or "")
        return found.subgraph if found else 0


def mapped(path: Path) -> mmap.mmap:
    """Map a file. The schema makes arrays that view it, so it closes when the last one goes."""
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def packed(model: Any, alignment: int = 1) -> bytes:
    """Return the file of one of the schema's models."""
    builder = flatbuffers.Builder()
    builder.minalign = alignment
    builder.Finish(model.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())


def read_flatbuffer(path: Path) -> StoredModel:
    """Read a file, and check that every index in it points at something."""
    data = mapped(path)
    try:
        root = schema.Model.GetRootAs(data, 0)
        lengths = [root.Subgraphs(i).OperatorsLength() for i in range(root.SubgraphsLength())]
        if 4 * sum(lengths) < len(data):
            check_nodes(sum(lengths))
        model = schema.ModelT.InitFromObj(root)
        graphs = tuple(_graph(graph, model, data) for graph in model.subgraphs)
        signatures = {_text(s.signatureKey): _signature(s) for s in model.signatureDefs or ()}
        if not graphs or any(s.subgraph >= len(graphs) for s in signatures.values()):
            raise IndexError("no such subgraph")
    except (struct.error, ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            "it is a truncated or damaged TFLite file. Download or export the model again."
        ) from error
    return StoredModel(graphs, signatures, any(each.offset > 1 for each in model.buffers or ()))


def _graph(graph: Any, model: Any, data: mmap.mmap) -> StoredGraph:
    tensors = tuple(_tensor(t, i, model, data) for i, t in enumerate(graph.tensors or ()))
    operators = tuple(_operator(operator, model) for operator in graph.operators or ())
    inputs, outputs = _integers(graph.inputs), _integers(graph.outputs)
    operands = [index for op in operators for index in op.inputs + op.outputs if index != -1]
    if not all(0 <= index < len(tensors) for index in (*inputs, *outputs, *operands)):
        raise IndexError("no such tensor")
    return StoredGraph(tensors, operators, inputs, outputs)


def _tensor(tensor: Any, index: int, model: Any, data: mmap.mmap) -> StoredTensor:
    shape, signature = _integers(tensor.shape), _integers(tensor.shapeSignature)
    dtype = DTYPES.get(tensor.type)
    name = _text(tensor.name) or f"tensor_{index}"
    if getattr(tensor, "externalBuffer", 0):
        raise InputError(f'its tensor "{name}" is in an external buffer. Export a single file.')
    if any(size < 0 for size in shape) or len(signature) not in (0, len(shape)):
        raise ValueError("no such shape")
    payload = payload_of(model.buffers[tensor.buffer], data) if tensor.buffer else memoryview(b"")
    layout = _SCALAR_LAYOUTS.get(dtype or "")
    is_scalar = layout is not None and len(payload) == struct.calcsize(layout)
    return StoredTensor(
        name=name,
        dtype=dtype,
        shape=shape,
        signature=tuple(size if size >= 0 else None for size in signature) or None,
        has_rank=bool(shape or tensor.hasRank),
        is_variable=tensor.isVariable,
        buffer=tensor.buffer,
        data_bytes=len(payload),
        scalar=struct.unpack(layout or "", payload)[0] if is_scalar else None,
        quantization=_quantization(tensor.quantization),
    )


def _quantization(stored: Any) -> tuple[float, int] | None:
    if stored is None or stored.scale is None or len(stored.scale) != 1 or not stored.scale[0]:
        return None
    return float(stored.scale[0]), next(iter(_integers(stored.zeroPoint)), 0)


def payload_of(buffer: Any, data: mmap.mmap | bytes) -> memoryview:
    """Return a buffer's data, given the whole file."""
    # A file over 2 GB keeps its data after the flatbuffer. The schema counts offset 1 as none.
    if buffer.offset > 1:
        if buffer.offset + buffer.size > len(data):
            raise ValueError("data beyond the end of the file")
        return memoryview(data)[buffer.offset : buffer.offset + buffer.size]
    return memoryview(b"" if buffer.data is None else buffer.data)


def _operator(operator: Any, model: Any) -> StoredOperator:
    code = model.operatorCodes[operator.opcodeIndex]
    # Older files have only the 8-bit field, and newer ones cap it at 127.
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    op, domain = _OPERATORS.get(number, f"BUILTIN_{number}"), TFLITE
    if op == "CUSTOM":
        op, domain = _text(code.customCode), CUSTOM
    stored = operator.builtinOptions or operator.builtinOptions2
    options = {
        re.sub(r"(?=[A-Z])", "_", name).lower(): _option(value)
        for name, value in (vars(stored) if stored else {}).items()
        if isinstance(value, (int, float, bytes)) or hasattr(value, "tolist")
    }
    return StoredOperator(
        op, domain, _integers(operator.inputs), _integers(operator.outputs), options
    )


def _option(value: Any) -> Attribute:
    if isinstance(value, (int, float)):
        return value
    return _text(value) if isinstance(value, bytes) else _integers(value)


def _signature(signature: Any) -> Signature:
    ports = (*(signature.outputs or ()), *(signature.inputs or ()))
    aliases = {item.tensorIndex: _text(item.name) for item in ports}
    return Signature(signature.subgraphIndex, aliases)


def _integers(array: Any) -> tuple[int, ...]:
    return () if array is None else tuple(array.tolist())


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")

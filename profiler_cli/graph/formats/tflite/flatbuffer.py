"""A TFLite file as plain values, read through LiteRT's schema, with the weights left on disk."""

import mmap
import re
import struct
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import flatbuffers

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.tflite import schema
from profiler_cli.graph.ir.families import CUSTOM
from profiler_cli.graph.ir.model import TFLITE, Attribute, Shape, check_nodes

#: These custom operators store a struct of builtin_op_data.h that starts with these integers.
_STRIDED = ("padding", "stride_w", "stride_h")
_POOLED = (*_STRIDED, "filter_width", "filter_height")
_STRUCTS = {
    "Convolution2DTransposeBias": _STRIDED,
    "MaxPoolingWithArgmax2D": _POOLED,
    "MaxUnpooling2D": _POOLED,
}
#: These custom operators store a FlexBuffers map, in which such integers bear on shapes and costs.
_MAPS = {
    "AudioSpectrogram": ("window_size", "stride"),
    "Mfcc": ("dct_coefficient_count", "filterbank_channel_count"),
    "TFLite_Detection_PostProcess": (
        *("max_detections", "max_classes_per_detection", "num_classes"),
        *("use_regular_nms", "detections_per_class"),
    ),
}
IDENTIFIER = b"TFL3"
OFFLINE_PLAN = b"OfflineMemoryAllocation"
#: The offset of a tensor that an offline plan leaves to TFLite Micro.
UNPLANNED = -1


@cache
def _names(enum: type) -> dict[int, str]:
    return {code: name for name, code in vars(enum).items() if name.isupper()}


@cache
def dtype_name(code: int) -> str | None:
    """Return our name for one of the schema's element types."""
    name = _names(schema.TensorType).get(code)
    return name and name.lower().replace("_", "")


def _custom_options(op: str, stored: Any) -> dict[str, Attribute]:
    """Return a custom operator's known options, or none if they are damaged."""
    try:
        if op in _STRUCTS:
            names = _STRUCTS[op]
            return dict(zip(names, struct.unpack_from(f"<{len(names)}i", stored), strict=True))
        if op in _MAPS:
            from flatbuffers import flexbuffers  # few models need it

            return _from_map(flexbuffers.GetRoot(bytes(stored)).AsMap, _MAPS[op])
    except (struct.error, ValueError, TypeError, LookupError, OverflowError):
        pass
    return {}


def _from_map(stored: Any, names: tuple[str, ...]) -> dict[str, Attribute]:
    options: dict[str, Attribute] = {}
    for name in names:
        try:
            value = stored[name]
        except KeyError:
            continue
        if value.IsNumeric or value.IsBool:
            options[name] = int(value.Value)
    return options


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
    #: A view of the file, which is empty unless the tensor is a constant.
    data: memoryview
    #: The size of a sparse tensor's index.
    index_bytes: int
    #: The scale and zero point, when one pair serves the whole tensor.
    quantization: tuple[float, int] | None
    #: The schema's object.
    entry: Any

    @property
    def is_dynamic(self) -> bool:
        """Whether the file marks a dimension as dynamic."""
        return self.signature is not None and None in self.signature


@dataclass(frozen=True, slots=True, eq=False)
class StoredOperator:
    """An operator's entry. Operands are tensor indices, with -1 for an absent one."""

    op: str
    domain: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    #: The tensors that hold the scales of a fused operator's inner steps.
    intermediates: tuple[int, ...]
    options: Mapping[str, Attribute]
    #: The schema's objects for the operator and for its kind.
    entry: Any
    code: Any


@dataclass(frozen=True, slots=True)
class StoredGraph:
    """A subgraph's entry."""

    tensors: tuple[StoredTensor, ...]
    operators: tuple[StoredOperator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Signature:
    """A named entry point of the model."""

    subgraph: int
    #: The name of each input and output, by tensor index.
    aliases: Mapping[int, str]


@dataclass(frozen=True, slots=True)
class StoredModel:
    """A whole file."""

    graphs: tuple[StoredGraph, ...]
    signatures: Mapping[str, Signature]
    #: Whether any weights follow the flatbuffer, as they do in a file over 2 GB.
    has_appended_data: bool
    #: The place in TFLite Micro's arena of the first subgraph's tensors, where the file has one.
    offsets: Mapping[int, int]
    metadata_names: frozenset[str] = frozenset()
    #: That plan in full, for the tensors of all subgraphs in turn.
    offline_plan: tuple[int, ...] | None = None

    def subgraph_of(self, signature: str | None) -> int:
        """Return the number of the subgraph that a signature runs. With none, it is the first."""
        found = self.signatures.get(signature or "")
        return found.subgraph if found else 0


def mapped(path: Path) -> mmap.mmap:
    """Map a file. The schema makes arrays that view it, so it closes when the last one goes."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if sys.platform == "win32":  # a mapped file cannot be deleted there, nor its folder renamed
        with data:
            copy = mmap.mmap(-1, len(data))
            copy[:] = data
        return copy
    return data


def packed(model: Any, alignment: int = 1) -> bytes:
    """Return the file of one of the schema's models."""
    builder = flatbuffers.Builder()
    builder.minalign = alignment
    builder.Finish(model.Pack(builder), IDENTIFIER)
    return bytes(builder.Output())


def operator_code(code: int, version: int = 1) -> Any:
    """Return the schema's entry for a kind of builtin operator. Its 8-bit field ends at 127."""
    return schema.OperatorCodeT(min(code, 127), None, version, code)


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
        names = frozenset(_text(entry.name) for entry in model.metadata or ())
        if not graphs or any(s.subgraph >= len(graphs) for s in signatures.values()):
            raise IndexError("no such subgraph")
    except (struct.error, ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            "it is a truncated or damaged TFLite file. Download or export the model again."
        ) from error
    is_appended = any(each.offset > 1 for each in model.buffers or ())
    return StoredModel(
        graphs, signatures, is_appended, stored_plan(model), names, _whole_plan(model)
    )


def stored_plan(model: Any) -> dict[int, int]:
    """Return the offsets that a file has for the tensors of its first subgraph, unless damaged."""
    offsets = (_whole_plan(model) or ())[: len(model.subgraphs[0].tensors or ())]
    return {index: offset for index, offset in enumerate(offsets) if offset >= 0}


def _whole_plan(model: Any) -> tuple[int, ...] | None:
    """Return the offsets in a file's plan: none if that is damaged, and None if it has no plan."""
    buffers = [entry.buffer for entry in model.metadata or () if entry.name == OFFLINE_PLAN]
    if not buffers:
        return None
    try:
        words = [word for (word,) in struct.iter_unpack("<i", model.buffers[buffers[0]].data)]
        return tuple(words[3:])  # after the version, the subgraph and the count
    except (struct.error, LookupError, TypeError):
        return ()


def _graph(graph: Any, model: Any, data: mmap.mmap) -> StoredGraph:
    tensors = tuple(
        stored_tensor(t, i, payload_of(model.buffers[t.buffer], data) if t.buffer else b"")
        for i, t in enumerate(graph.tensors or ())
    )
    operators = tuple(stored_operator(operator, model) for operator in graph.operators or ())
    inputs, outputs = _integers(graph.inputs), _integers(graph.outputs)
    operands = [index for op in operators for index in op.inputs + op.outputs if index != -1]
    operands += (index for op in operators for index in op.intermediates)
    if not all(0 <= index < len(tensors) for index in (*inputs, *outputs, *operands)):
        raise IndexError("no such tensor")
    return StoredGraph(tensors, operators, inputs, outputs)


def stored_tensor(tensor: Any, index: int, data: bytes | memoryview) -> StoredTensor:
    """Describe one of the schema's tensors."""
    shape, signature = _integers(tensor.shape), _integers(tensor.shapeSignature)
    dtype = dtype_name(tensor.type)
    name = _text(tensor.name) or f"tensor_{index}"
    if getattr(tensor, "externalBuffer", 0):
        raise InputError(f'its tensor "{name}" is in an external buffer. Export a single file.')
    if any(size < 0 for size in shape) or len(signature) not in (0, len(shape)):
        raise ValueError("no such shape")
    return StoredTensor(
        name=name,
        dtype=dtype,
        shape=shape,
        signature=tuple(size if size >= 0 else None for size in signature) or None,
        has_rank=bool(shape or tensor.hasRank),
        is_variable=tensor.isVariable,
        buffer=tensor.buffer,
        data=memoryview(data),
        index_bytes=sum(array.nbytes for array in sparse_index(tensor)),
        quantization=_quantization(tensor.quantization),
        entry=tensor,
    )


def sparse_index(tensor: Any) -> list[Any]:
    """Return the arrays that say where the values of one of the schema's tensors lie."""
    levels = (tensor.sparsity and tensor.sparsity.dimMetadata) or ()
    vectors = (vector for each in levels for vector in (each.arraySegments, each.arrayIndices))
    return [vector.values for vector in vectors if vector and vector.values is not None]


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


def stored_operator(operator: Any, model: Any) -> StoredOperator:
    """Describe one of the schema's operators."""
    code = model.operatorCodes[operator.opcodeIndex]
    # Older files have only the 8-bit field, and newer ones cap it at 127.
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    op, domain = _names(schema.BuiltinOperator).get(number, f"BUILTIN_{number}"), TFLITE
    stored = operator.builtinOptions or operator.builtinOptions2
    options = {
        _snake_case(name): _option(value)
        for name, value in (vars(stored) if stored else {}).items()
        if isinstance(value, (int, float, bytes)) or hasattr(value, "tolist")
    }
    if op == "CUSTOM":
        op, domain = _text(code.customCode), CUSTOM
        options = _custom_options(op, operator.customOptions)
    inputs, outputs = _integers(operator.inputs), _integers(operator.outputs)
    intermediates = _integers(operator.intermediates)
    return StoredOperator(op, domain, inputs, outputs, intermediates, options, operator, code)


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?=[A-Z])", "_", name).lower()


def _option(value: Any) -> Attribute:
    if isinstance(value, (int, float)):
        return value
    return _text(value) if isinstance(value, bytes) else _integers(value)


def _signature(signature: Any) -> Signature:
    ports = (*(signature.outputs or ()), *(signature.inputs or ()))
    aliases = {item.tensorIndex: _text(item.name) for item in ports}
    return Signature(signature.subgraphIndex, aliases)


def _integers(array: Any) -> tuple[int, ...]:
    if array is None:
        return ()
    return tuple(array if isinstance(array, list) else array.tolist())


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")

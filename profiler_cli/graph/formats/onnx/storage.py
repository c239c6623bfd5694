"""The elements of an ONNX model's constants, and the scales of its quantized inputs and outputs."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper
from onnx.onnx_ml_pb2 import NodeProto, SparseTensorProto, TensorProto

from profiler_cli.graph.formats.constants import (
    Array,
    ArrayStream,
    UnreadableError,
    decoded,
    in_memory,
    on_disk,
    scattered,
)
from profiler_cli.graph.formats.onnx.protos import DTYPES, ELEMENT_TYPES
from profiler_cli.graph.formats.onnx.skeleton import SKIPPED, delimited, locate, read_skeleton
from profiler_cli.graph.formats.onnx.values import run_reference
from profiler_cli.graph.ir.dtypes import BITS, numpy_type, packed_bytes
from profiler_cli.graph.ir.model import Node, Tensor

_MOVING = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
#: Where an operator has the scale of its first input, or of its output. The zero point follows.
_READERS = {"DequantizeLinear": 1, "QLinearConv": 1, "QLinearMatMul": 1, "QGemm": 1}
_WRITERS = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QGemm": 7}
_WRITERS |= {"QLinearAdd": 6, "QLinearMul": 6, "QLinearSigmoid": 3, "QLinearSoftmax": 3}
_FIXED_FIELDS = {"float_data": np.float32, "double_data": np.float64}
_VARINT_FIELDS = {"int32_data": np.int32, "int64_data": np.int64, "uint64_data": np.uint64}


def port_scales(path: Path) -> dict[str, tuple[float, int]]:
    """Return each quantized input's and output's scale and zero point, from the nodes beside it."""
    graph = read_skeleton(path).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    readers = {node.input[0]: node for node in reversed(graph.node) if node.input}
    writers = {node.output[0]: node for node in graph.node if node.output}
    found = {}
    for port in graph.input:
        node = readers.get(port.name)
        while node and node.op_type in _MOVING:
            node = readers.get(node.output[0])
        found[port.name] = node and _pair(node, _READERS.get(node.op_type), constants)
    for port in graph.output:
        node = writers.get(port.name)
        while node and node.op_type in _MOVING:
            node = writers.get(node.input[0])
        found[port.name] = node and _pair(node, _WRITERS.get(node.op_type), constants)
    return {name: pair for name, pair in found.items() if pair}


def _pair(
    node: NodeProto, place: int | None, constants: dict[str, TensorProto]
) -> tuple[float, int] | None:
    values = []
    for name in filter(None, node.input[place : place + 2] if place else ()):
        tensor = constants.get(name)
        if not (tensor and tensor.data_type) or tensor.external_data or math.prod(tensor.dims) != 1:
            return None
        values.append(numpy_helper.to_array(tensor).item())
    scale, zero, *_ = (*values, 0, 0)
    return (float(scale), int(zero)) if scale else None


class OnnxStorage:
    """Reads the constants of one model."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def identity(self, tensor: Tensor) -> object:
        """Return a key that constants with the same data share, as on each trip of a loop."""
        return id(tensor.origin)

    def data(self, tensor: Tensor) -> list[ArrayStream]:
        """Return the bytes of a stored constant."""
        proto = tensor.origin
        if isinstance(proto, SparseTensorProto):
            return [self._bytes(proto.values), self._bytes(proto.indices)]
        assert isinstance(proto, TensorProto)
        return [self._bytes(proto)]

    def values(self, tensor: Tensor) -> ArrayStream:
        """Return the elements of a stored constant."""
        proto = tensor.origin
        if isinstance(proto, SparseTensorProto):
            places = self._dense(proto.indices).whole()
            if places.ndim == 2:
                places = np.ravel_multi_index(tuple(places.T), tensor.dims)
            return scattered(places, self._dense(proto.values).whole(), tensor.dims)
        assert isinstance(proto, TensorProto)
        return self._dense(proto)

    def filling(self, node: Node) -> Array:
        """Return the value that a ConstantOfShape repeats."""
        given = [each.t for each in _source_node(node)[0].attribute if each.name == "value"]
        return self._dense(given[0]).whole() if given else np.zeros(1, np.float32)

    def run(self, node: Node, inputs: Sequence[Array | None], output: Tensor) -> Array:
        """Work out a constant with ONNX's reference implementation."""
        proto, opset = _source_node(node)
        arrays = {
            name: array.astype(_onnx_type(tensor), copy=False)
            for name, tensor, array in zip(proto.input, node.inputs, inputs, strict=True)
            if tensor and array is not None
        }
        try:
            (result,) = run_reference(proto, opset, arrays, [output.name])
            return np.asarray(result).astype(numpy_type(output.dtype or ""), copy=False)
        except Exception as error:  # an operator may raise any exception
            raise UnreadableError(f"its {node.op} cannot be worked out") from error

    def _dense(self, proto: TensorProto) -> ArrayStream:
        return decoded(self._bytes(proto), DTYPES.get(proto.data_type), tuple(proto.dims))

    def _bytes(self, proto: TensorProto) -> ArrayStream:
        """Return a tensor as `raw_data` would hold it, whichever field does."""
        dtype = DTYPES.get(proto.data_type, "")
        length = packed_bytes(math.prod(proto.dims), dtype)
        if length is None:
            return in_memory(np.frombuffer(b"".join(proto.string_data), np.uint8))
        entries = {entry.key: entry.value for entry in proto.external_data}
        if proto.data_location == TensorProto.EXTERNAL:
            file = locate(entries.get("location", ""), self._path)
            data = on_disk(file, int(entries.get("offset", 0)), length)
        elif proto.raw_data:
            data = in_memory(np.frombuffer(proto.raw_data, np.uint8))
        elif SKIPPED in entries:
            number, start, stop = map(int, entries[SKIPPED].split())
            data = on_disk(self._path, start, stop - start)
            if TensorProto.DESCRIPTOR.fields_by_number[number].name in _VARINT_FIELDS:
                parts = [_listed(part, dtype) for part in _varints(data, number)]
                data = in_memory(np.concatenate(parts))
        else:
            data = in_memory(_listed(proto, dtype))
        if data.size != length:
            raise UnreadableError("its data is not of the size that its shape needs")
        return data


def _source_node(node: Node) -> tuple[NodeProto, int]:
    origin = next(filter(None, node.outputs)).origin
    assert isinstance(origin, tuple)
    return origin


def _onnx_type(tensor: Tensor) -> np.dtype[np.generic]:
    return np.dtype(helper.tensor_dtype_to_np_dtype(ELEMENT_TYPES[tensor.dtype or ""]))


def _listed(proto: TensorProto, dtype: str) -> Array:
    """Return a typed list as bytes. An integer in it is one element, or a byte of small ones."""
    for field, kind in (_FIXED_FIELDS | _VARINT_FIELDS).items():
        if len(numbers := getattr(proto, field)):
            array: Array = np.array(numbers, kind)
            if field in _VARINT_FIELDS:
                array = array.astype(f"u{max(BITS[dtype] // 8, 1)}")
            return array.view(np.uint8)
    return np.zeros(0, np.uint8)


def _varints(data: ArrayStream, number: int) -> Iterator[TensorProto]:
    """Parse a long list in parts, each cut where a number ends."""
    rest = b""
    for piece in data.pieces():
        cut = int(np.flatnonzero(piece < 0x80)[-1]) + 1
        yield TensorProto.FromString(delimited(number, rest + piece[:cut].tobytes()))
        rest = piece[cut:].tobytes()

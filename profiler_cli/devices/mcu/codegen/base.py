"""What every lowering rule uses: the model's stored tensors, and calls of runners/kernels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from profiler_cli.graph.ir.families import VIEWS
from profiler_cli.graph.ir.model import Graph, Model, Node, Role, Tensor

Array = NDArray[Any]
#: A C initialiser. A string is the name of a constant.
Value = int | float | str | tuple["Value", ...]
#: The tuned kernels load whole words or vectors. They read past an end by fewer bytes than this.
OVERREAD_BYTES = 16


class LayerError(Exception):
    """A layer cannot be compiled. The message follows the operator's name: "with ..."."""

    #: Whether the cause is a float tensor, so that quantizing the model would help.
    is_float = False


class CFunction(NamedTuple):
    """A kernel's C function, its header, and the C type of its shape argument."""

    name: str
    header: str
    shape_type: str


class TensorAddress(NamedTuple):
    """An address within a tensor."""

    tensor: Tensor
    offset_bytes: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class KernelCall:
    """One call of a kernel, with the fields of `mprof_call`."""

    kernel: CFunction
    shape: Mapping[str, Value]
    output: TensorAddress
    input: TensorAddress | None = None
    other: TensorAddress | None = None
    weights: Array | None = None
    table: Array | None = None
    scratch_bytes: int = 0
    #: A rough count of instructions, which decides whether the call gets a specialised kernel.
    work: int = 0
    #: Whether the kernel may load bytes past the end of its input. They do not affect the result.
    overreads: bool = False


def unary_call(
    node: Node, kernel: CFunction, shape: Mapping[str, Value], **fields: Any
) -> KernelCall:
    """Return a call that reads a layer's first input and writes its output."""
    output, source = TensorAddress(node.output()), TensorAddress(node.input(0))
    return KernelCall(kernel, shape, output, source, **fields)


def require(
    condition: object, reason: str = "with shapes that do not fit each other", *culprits: Tensor
) -> None:
    """Reject a layer unless a condition holds. `culprits` are the tensors whose types it tests."""
    if not condition:
        error = LayerError(reason)
        error.is_float = any("float" in (tensor.dtype or "") for tensor in culprits)
        raise error


class QuantParams(NamedTuple):
    """A quantized value q stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int


class StoredTensors:
    """Reads what the graph leaves in the file: constants, scales and any memory plan."""

    def __init__(self, model: Model) -> None:
        # These imports need LiteRT. If it is missing, this module must still load to report that.
        from ai_edge_litert import schema_py_generated as schema

        from profiler_cli.graph.formats.tflite.flatbuffer import payload_of

        data = model.path.read_bytes()
        self._file = schema.ModelT.InitFromPackedBuf(data, 0)
        self._payloads = [payload_of(item, data) for item in self._file.buffers or ()]
        named = {
            (item.signatureKey or b"").decode(errors="replace"): item.subgraphIndex
            for item in self._file.signatureDefs or ()
        }
        self._subgraph = 0 if model.signature is None else named[model.signature]
        self._main, graph = self._file.subgraphs[self._subgraph], model.graph
        self._indices: dict[Tensor, int] = {}
        parts: list[Graph | Node] = [graph, *graph.nodes]
        for ours, stored in zip(parts, [self._main, *(self._main.operators or ())], strict=True):
            for tensors, indices in ((ours.inputs, stored.inputs), (ours.outputs, stored.outputs)):
                pairs = zip(tensors, () if indices is None else indices, strict=True)
                self._indices.update((tensor, int(index)) for tensor, index in pairs if tensor)
        views = (node for node in graph.nodes if node.folded and node.key in VIEWS)
        self._view_sources = {node.output(): node.input(0) for node in views}

    def values(self, tensor: Tensor) -> Array:
        """Return the values of a constant, in its shape."""
        from profiler_cli.graph.formats.tflite.reader import folded_value

        require(tensor.role is Role.CONSTANT, "with weights or arguments that are not constant")
        source = tensor
        while source in self._view_sources:
            source = self._view_sources[source]
        entry = self._entry(source)
        data = folded_value(source) or (self._payloads[entry.buffer] if entry.buffer else b"")
        require(data or not tensor.size, "with a constant that another operator computes")
        dtype = np.dtype(tensor.dtype).newbyteorder("<")
        is_plain = entry.sparsity is None and len(data) == tensor.size * dtype.itemsize
        require(is_plain, "with sparse or compressed weights")
        return np.frombuffer(data, dtype).reshape(tensor.dims)

    def quant_params(self, tensor: Tensor) -> QuantParams:
        """Return the per-tensor scale and zero point of an 8-bit tensor."""
        scales, zero_points = self._quantization(tensor)
        require(len(scales) == 1, "with a scale for each channel of an activation")
        lowest = 0 if tensor.dtype == "uint8" else -128
        require(lowest <= zero_points[0] < lowest + 256, "with a zero point outside its type")
        require(scales[0] > 0, "with a scale that is not a positive number")
        return QuantParams(scales[0], zero_points[0])

    def channel_scales(self, weights: Tensor, axis: int) -> list[float]:
        """Return the scales of a layer's weights: one for all, or one for each output channel."""
        scales, zero_points = self._quantization(weights)
        require(not any(zero_points), "with weights whose zero point is not 0")
        # Old converters left the axis of a depthwise layer at 0, where it has one entry.
        stored = self._entry(weights).quantization.quantizedDimension
        is_by_channel = len(scales) == weights.dims[axis] and stored in (0, axis)
        require(len(scales) == 1 or is_by_channel, "with scales that are not by output channel")
        return scales

    def planned_offsets(self, tensors: list[Tensor]) -> list[int] | None:
        """Return the offsets of the file's TFLite Micro plan, unchecked, if it has them all."""
        from profiler_cli.graph.formats.tflite.flatbuffer import stored_plan

        plan = stored_plan(self._file) if self._subgraph == 0 else {}
        offsets = [plan.get(self._indices.get(tensor, -1), -1) for tensor in tensors]
        return offsets if min(offsets, default=0) >= 0 else None

    def _entry(self, tensor: Tensor) -> Any:
        return self._main.tensors[self._indices[tensor]]

    def _quantization(self, tensor: Tensor) -> tuple[list[float], list[int]]:
        stored = self._entry(tensor).quantization
        require(stored and stored.scale is not None and len(stored.scale), "with no scale")
        scales = list(map(float, stored.scale))
        are_valid = all(0 <= scale < math.inf for scale in scales)
        require(are_valid, "with a scale that is not a positive number")
        zero_points = () if stored.zeroPoint is None else stored.zeroPoint
        return scales, list(map(int, zero_points)) or [0]

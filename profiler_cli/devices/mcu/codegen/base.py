"""What the graph leaves in the file: constants, scales, and a memory plan."""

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
#: The tuned kernels move whole words or vectors, and so go less than this far past an end.
OVERREAD_BYTES = 16


class LayerError(Exception):
    """A layer cannot be compiled. The message follows the operator's name: "with ..."."""


class CFunction(NamedTuple):
    """A C function, the header that has it, and the type of the shape that it takes."""

    name: str
    header: str
    shape_type: str


class TensorAddress(NamedTuple):
    """An address within a tensor."""

    tensor: Tensor
    offset_bytes: int = 0


@dataclass(frozen=True, slots=True, eq=False)
class KernelCall:
    """One use of a kernel, as `mprof_call` has it."""

    kernel: CFunction
    shape: Mapping[str, Value]
    output: TensorAddress
    input: TensorAddress | None = None
    other: TensorAddress | None = None
    weights: Array | None = None
    table: Array | None = None
    scratch_bytes: int = 0
    #: Roughly its instructions, which decide whether it earns a copy of the kernel to itself.
    work: int = 0
    #: Whether it may load bytes past the end of its input, which then have no effect.
    overreads: bool = False


def require(condition: object, lack: str = "with shapes that do not fit each other") -> None:
    """Refuse a layer unless something holds."""
    if not condition:
        raise LayerError(lack)


class QuantParams(NamedTuple):
    """A quantized value q stands for `step * (q - zero)`."""

    step: float
    zero: int


class StoredTensors:
    """The stored side of each of a model's tensors."""

    def __init__(self, model: Model) -> None:
        # These need LiteRT, whose absence is to be told and not to stop this module loading.
        from ai_edge_litert import schema_py_generated as schema

        from profiler_cli.graph.formats.tflite.flatbuffer import payload_of

        data = model.path.read_bytes()
        self._file = schema.ModelT.InitFromPackedBuf(data, 0)
        self._payloads = [payload_of(each, data) for each in self._file.buffers or ()]
        named = {
            (each.signatureKey or b"").decode(errors="replace"): each.subgraphIndex
            for each in self._file.signatureDefs or ()
        }
        self._subgraph = 0 if model.signature is None else named[model.signature]
        self._main, graph = self._file.subgraphs[self._subgraph], model.graph
        self._indices: dict[Tensor, int] = {}
        parts: list[Graph | Node] = [graph, *graph.nodes]
        for ours, stored in zip(parts, [self._main, *(self._main.operators or ())], strict=True):
            for tensors, indices in ((ours.inputs, stored.inputs), (ours.outputs, stored.outputs)):
                pairs = zip(tensors, () if indices is None else indices, strict=True)
                self._indices.update((tensor, int(index)) for tensor, index in pairs if tensor)
        self._viewed = {
            node.output(): node.input(0)
            for node in graph.nodes
            if node.folded and node.key in VIEWS
        }

    def values(self, tensor: Tensor) -> Array:
        """Return a constant, in its shape."""
        from profiler_cli.graph.formats.tflite.reader import folded_value

        require(tensor.role is Role.CONSTANT, "with weights or arguments that are not constant")
        source = tensor
        while source in self._viewed:
            source = self._viewed[source]
        entry = self._entry(source)
        data = folded_value(source) or (self._payloads[entry.buffer] if entry.buffer else b"")
        require(data or not tensor.size, "with a constant that another operator computes")
        dtype = np.dtype(tensor.dtype).newbyteorder("<")
        is_plain = entry.sparsity is None and len(data) == tensor.size * dtype.itemsize
        require(is_plain, "with sparse or compressed weights")
        return np.frombuffer(data, dtype).reshape(tensor.dims)

    def scale(self, tensor: Tensor) -> QuantParams:
        """Return the one scale of an 8-bit tensor."""
        steps, zeros = self._quantization(tensor)
        require(len(steps) == 1, "with a scale for each channel of an activation")
        lowest = 0 if tensor.dtype == "uint8" else -128
        require(lowest <= zeros[0] < lowest + 256, "with a zero point outside its type")
        require(steps[0] > 0, "with a scale that is not a positive number")
        return QuantParams(steps[0], zeros[0])

    def channel_steps(self, weights: Tensor, axis: int) -> list[float]:
        """Return the scales of a layer's weights: one for all, or one for each output channel."""
        steps, zeros = self._quantization(weights)
        require(not any(zeros), "with weights whose zero point is not 0")
        # Old converters left the axis of a depthwise layer at 0, where it has one entry.
        stored = self._entry(weights).quantization.quantizedDimension
        is_by_channel = len(steps) == weights.dims[axis] and stored in (0, axis)
        require(len(steps) == 1 or is_by_channel, "with scales that are not by output channel")
        return steps

    def planned_offsets(self, tensors: list[Tensor]) -> list[int] | None:
        """Return the offsets that the file has for TFLite Micro, unchecked, if it has them all."""
        from profiler_cli.graph.formats.tflite.flatbuffer import stored_plan

        plan = stored_plan(self._file) if self._subgraph == 0 else {}
        offsets = [plan.get(self._indices.get(tensor, -1), -1) for tensor in tensors]
        return offsets if min(offsets, default=0) >= 0 else None

    def _entry(self, tensor: Tensor) -> Any:
        return self._main.tensors[self._indices[tensor]]

    def _quantization(self, tensor: Tensor) -> tuple[list[float], list[int]]:
        stored = self._entry(tensor).quantization
        require(stored and stored.scale is not None and len(stored.scale), "with no scale")
        steps = list(map(float, stored.scale))
        require(all(0 <= s < math.inf for s in steps), "with a scale that is not a positive number")
        zeros = () if stored.zeroPoint is None else stored.zeroPoint
        return steps, list(map(int, zeros)) or [0]

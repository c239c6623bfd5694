"""What the graph leaves in a TFLite file: constants, scales and variables."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from profiler_cli.devices.mcu.codegen.base import Array, LayerError, require
from profiler_cli.graph.ir.families import VIEWS
from profiler_cli.graph.ir.model import Graph, Model, Node, Role, Tensor


class QuantParams(NamedTuple):
    """A quantized value q stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int


class StoredTensors:
    """Finds each tensor of a model's graphs in its file."""

    def __init__(self, model: Model) -> None:
        # These imports need LiteRT. If it is missing, this module must still load to report that.
        from profiler_cli.graph.formats.tflite.flatbuffer import read_flatbuffer
        from profiler_cli.graph.formats.tflite.model import read_initializer

        self._file = read_flatbuffer(model.path)
        self._entries: dict[Tensor, Any] = {}
        self._writers: dict[Tensor, Node] = {}
        self._reads: Counter[Tensor | None] = Counter()
        self._elements: Counter[Hashable] = Counter()
        self._scalings: dict[int | None, set[Hashable]] = defaultdict(set)
        self._variables: dict[tuple[str, str], Tensor] = {}
        #: The first tensor that was read from or assigned to each resource variable.
        self.variable_values: dict[Tensor, Tensor] = {}
        self._add(model.graph, self._file.subgraph_of(model.signature))
        #: The subgraphs that give the variables their first values.
        self.initializers: list[Graph] = []
        for node in (node for node in model.graph.nodes if node.op == "CALL_ONCE"):
            subgraph = node.integer("init_subgraph_index")
            self.initializers.append(read_initializer(model.path, subgraph))
            self._add(self.initializers[-1], subgraph)

    def only_writer(self, tensor: Tensor) -> Node | None:
        """Return the layer that writes an activation, if that is read only once."""
        is_private = self._reads[tensor] == 1 and tensor.role is Role.ACTIVATION
        return self._writers.get(tensor) if is_private else None

    def is_read(self, tensor: Tensor) -> bool:
        """Return whether a layer reads a tensor, or a graph returns it."""
        return self._reads[tensor] > 0

    def elements_scaled_alike(self, node: Node) -> int:
        """Count the outputs of all layers of one operator and the same scales, as tiles are."""
        return self._elements[node.op, self._scaling(node)]

    def count_scalings(self, weights: Tensor) -> int:
        """Count the different scales under which layers use some weights, as time steps do."""
        return len(self._scalings[weights.buffer]) if weights.buffer else 1

    def variable(self, handle: Tensor, value: Tensor) -> Tensor:
        """Return the resource variable that a handle stands for, given a value that it holds."""
        source = self._writers.get(handle)
        require(source and source.op == "VAR_HANDLE", "on a variable that a loop passes on")
        assert source
        name = source.text("container"), source.text("shared_name")
        if name not in self._variables:
            self._variables[name] = Tensor(name[1], value.dtype, value.dims, Role.STATE)
            self.variable_values[self._variables[name]] = value
        require(self._variables[name].nbytes == value.nbytes, "on a variable whose size changes")
        return self._variables[name]

    def is_known(self, tensor: Tensor) -> bool:
        """Return whether `values` has a tensor. Other constants are computed in each run."""
        writer = self._writers.get(tensor)
        if tensor.role is not Role.CONSTANT:
            return False
        if writer is None or isinstance(tensor.origin, bytes):
            return True
        is_simple = writer.key in VIEWS or writer.op in ("DEQUANTIZE", "TRANSPOSE")
        return is_simple and all(map(self.is_known, filter(None, writer.inputs)))

    def values(self, tensor: Tensor) -> Array:
        """Return the values of a constant, in its shape. Those of 4 bits come as int8."""
        require(self.is_known(tensor), "with weights or arguments that are not constant")
        if isinstance(tensor.origin, bytes):
            return _unpacked(tensor.origin, tensor)
        if (writer := self._writers.get(tensor)) is None:
            require(self._entries[tensor].entry.sparsity is None, "with sparse weights")
            return _unpacked(self._entries[tensor].data, tensor)
        if writer.op == "DEQUANTIZE":
            return self._dequantized(writer.input(0))
        values = self.values(writer.input(0))
        if writer.op == "TRANSPOSE":
            return values.transpose(self.values(writer.input(1)))
        return values.view(np.dtype(tensor.dtype)).reshape(tensor.dims)

    def is_quantized(self, tensor: Tensor) -> bool:
        """Return whether a tensor has a scale."""
        return tensor in self._entries and self._entries[tensor].quantization is not None

    def quant_params(self, tensor: Tensor) -> QuantParams:
        """Return the per-tensor scale and zero point of an integer tensor."""
        scales, zero_points = self._quantization(tensor)
        require(len(scales) == 1, "with a scale for each channel of an activation")
        limits = np.iinfo(tensor.dtype or "")
        require(limits.min <= zero_points[0] <= limits.max, "with a zero point outside its type")
        require(scales[0] > 0, "with a scale that is not a positive number")
        return QuantParams(scales[0], zero_points[0])

    def weight_params(self, weights: Tensor, axis: int) -> tuple[list[float], int]:
        """Return the weights' scales, one for all or one for each channel, and their zero point."""
        scales, zero_points = self._quantization(weights)
        require(len(set(zero_points)) == 1, "with a zero point for each channel")
        # Old converters left the axis of a depthwise layer at 0, where it has one entry.
        stored = self._entries[weights].entry.quantization.quantizedDimension
        is_by_channel = len(scales) == weights.dims[axis] and stored in (0, axis)
        require(len(scales) == 1 or is_by_channel, "with scales that are not by output channel")
        return scales, zero_points[0]

    def _add(self, graph: Graph, subgraph: int) -> None:
        stored = self._file.graphs[subgraph]
        self._reads.update(graph.outputs)
        if not self._entries:  # a body's graph lists only the inputs that are its own
            self._entries |= zip(
                graph.inputs, (stored.tensors[i] for i in stored.inputs), strict=True
            )
        for node, operator in zip(graph.nodes, stored.operators, strict=True):
            indices = *operator.inputs, *operator.outputs
            for tensor, index in zip((*node.inputs, *node.outputs), indices, strict=True):
                if tensor:
                    self._entries.setdefault(tensor, stored.tensors[index])
            self._writers |= dict.fromkeys(filter(None, node.outputs), node)
            self._reads.update(node.inputs)
            scaling = self._scaling(node)
            self._elements[node.op, scaling] += sum(t.size for t in node.outputs if t and t.nbytes)
            for weights in node.given([1]):
                self._scalings[weights.buffer].add(scaling)
            for body in node.bodies:
                assert body.subgraph is not None
                self._add(body.graph, body.subgraph)
        for tensor, index in zip(graph.outputs, stored.outputs, strict=True):
            self._entries.setdefault(tensor, stored.tensors[index])

    def _scaling(self, node: Node) -> Hashable:
        operands = (t for t in (*node.inputs, *node.outputs) if t)
        return tuple(self._entries[tensor].quantization for tensor in operands)

    def _dequantized(self, tensor: Tensor) -> Array:
        values = self.values(tensor).astype(np.float32)
        if tensor.dtype == "float16":
            return values
        scales, zero_points = self._quantization(tensor)
        axis = self._entries[tensor].entry.quantization.quantizedDimension
        shape = [-1 if each == axis else 1 for each in range(values.ndim)]
        scale, zero = (np.array(each, np.float32).reshape(shape) for each in (scales, zero_points))
        return np.asarray(scale * (values - zero))

    def _quantization(self, tensor: Tensor) -> tuple[list[float], list[int]]:
        stored = self._entries[tensor].entry.quantization
        require(stored and stored.scale is not None and len(stored.scale), "with no scale")
        scales = list(map(float, stored.scale))
        are_valid = all(0 <= scale < math.inf for scale in scales)
        require(are_valid, "with a scale that is not a positive number")
        zero_points = () if stored.zeroPoint is None else stored.zeroPoint
        return scales, list(map(int, zero_points)) or [0]


def _unpacked(data: bytes | memoryview, tensor: Tensor) -> Array:
    if tensor.dtype == "int4" and len(data) == (tensor.size + 1) // 2:
        pairs = np.frombuffer(data, np.int8)
        return (
            np.column_stack([pairs << 4 >> 4, pairs >> 4])
            .ravel()[: tensor.size]
            .reshape(tensor.dims)
        )
    try:
        return np.frombuffer(data, np.dtype(tensor.dtype).newbyteorder("<")).reshape(tensor.dims)
    except (TypeError, ValueError) as error:
        raise LayerError(f"with compressed or {tensor.dtype} weights") from error

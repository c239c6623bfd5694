"""Write an ONNX model with a rewritten main graph, as one file in its own opset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.onnx_ml_pb2 import GraphProto, ModelProto, NodeProto, TensorProto

from profiler_cli.graph.formats.onnx.model import read_editable
from profiler_cli.graph.formats.onnx.protos import TensorType, is_constant, ordered_nodes
from profiler_cli.graph.formats.onnx.reader import OnnxGraphReader
from profiler_cli.graph.formats.onnx.values import content, node_constant
from profiler_cli.graph.ir.model import MPROF, Attribute, Graph, Model, Node, Role, Tensor
from profiler_cli.graph.rewrite.drafts import CUT, NodeVariant, TensorSlice, is_split
from profiler_cli.graph.rewrite.onnx_copy import declare_shape

#: The first opset in which each of these takes its numbers as operands, and not as attributes.
_OPERANDS_SINCE = {"Slice": 10, "Pad": 11}
#: Before this version, each initializer is an input too.
_SEPARATE_WEIGHTS_IR = 4


class OnnxContents:
    """A model with all of its weights in memory."""

    def __init__(self, model: Model) -> None:
        self._proto, self._opsets = read_editable(model.path, max_bytes=2**31)
        graph = self._proto.graph
        constants = (node_constant(node) for node in graph.node if is_constant(node))
        self._stored = {value.tensor.name: value.source for value in constants}
        self._stored |= {tensor.name: tensor for tensor in graph.initializer}
        types = [TensorType(tensor.dtype, tensor.shape) for tensor in model.graph.inputs]
        read = OnnxGraphReader(self._opsets, model.resolution).read(graph, types)
        self._values = {tensor.name: value for tensor, value in read.values.items()}
        protos = (node.proto for node in ordered_nodes(graph) if not is_constant(node.proto))
        self._nodes = dict(zip(model.graph.nodes, protos, strict=True))

    def values(self, tensor: Tensor) -> NDArray[Any] | None:
        """Return a small constant, stored or computed."""
        elements = content(self._values[tensor.name]) if tensor.role is Role.CONSTANT else None
        return None if elements is None else np.array(elements)

    def quantization(self, tensor: Tensor) -> None:
        """Return None, since ONNX keeps scales in operands and not with the tensors."""

    def write(self, graph: Graph, path: Path) -> bool:
        """Write the model, and return whether that made a dynamic shape fixed."""
        model = ModelProto()
        model.CopyFrom(self._proto)
        main, weights = model.graph, dict[str, TensorProto]()
        nodes = [self._node(node, weights) for node in graph.nodes]
        pieces = (t for node in graph.nodes for t in node.inputs if isinstance(t, TensorSlice))
        for piece in dict.fromkeys(pieces):
            source = self._stored.get(piece.whole.name)
            if piece.role is Role.CONSTANT and isinstance(source, TensorProto):
                data = numpy_helper.to_array(source)[tuple(slice(*span) for span in piece.box)]
                weights[piece.name] = numpy_helper.from_array(data, piece.name)
        constants = [node for node in self._proto.graph.node if is_constant(node)]
        del main.node[:]
        main.node.extend([*constants, *nodes])
        main.initializer.extend(weights.values())
        if model.ir_version < _SEPARATE_WEIGHTS_IR:
            declare = helper.make_tensor_value_info
            main.input.extend(declare(w.name, w.data_type, list(w.dims)) for w in weights.values())
        _drop_unused(main)
        fixes = is_split(graph) and _fix_shapes(main, graph)
        path.write_bytes(model.SerializeToString())
        return fixes

    def _node(self, node: Node, weights: dict[str, TensorProto]) -> NodeProto:
        if not isinstance(node, NodeVariant) and node.domain != MPROF:
            return self._nodes[node]
        inputs = [tensor.name if tensor else "" for tensor in node.inputs]
        proto, numbers = NodeProto(), dict[str, Attribute]()
        if isinstance(node, NodeVariant):
            proto.CopyFrom(self._nodes[node.origin])
            numbers |= node.changes
        elif node.op == CUT:
            proto.op_type, begin = "Slice", node.integers("begin")
            ends = tuple(start + n for start, n in zip(begin, node.output().dims, strict=True))
            numbers |= {"starts": begin, "ends": ends}
        else:
            proto.op_type = "Concat"
            numbers |= node.attributes
        if numbers and self._opsets[""] >= _OPERANDS_SINCE.get(proto.op_type, 1_000):
            for position, key in enumerate(list(numbers), 1):
                name = f"{node.output().name}/{key}"
                weights[name] = numpy_helper.from_array(np.array(numbers.pop(key), np.int64), name)
                inputs[position : position + 1] = [name]
            del inputs[3:]  # new pads are for all axes
        proto.name, proto.input[:] = node.name, inputs
        proto.output[:] = [tensor.name if tensor else "" for tensor in node.outputs]
        changed = [helper.make_attribute(key, value) for key, value in numbers.items()]
        _remove(proto.attribute, [attribute.name in numbers for attribute in proto.attribute])
        proto.attribute.extend(changed)
        return proto


def add_metadata(path: Path, key: str, value: str) -> None:
    """Add an entry to a file's metadata, without reading the file."""
    addition = ModelProto()
    addition.metadata_props.add(key=key, value=value)
    with path.open("ab") as file:  # protobuf merges messages that follow each other
        file.write(addition.SerializeToString())


def _drop_unused(main: GraphProto) -> None:
    """Remove the weights that no node reads, and the declarations of what is gone."""
    used = {name for node in ordered_nodes(main) for name in node.inputs + node.captures}
    used |= {item.name for item in main.output}
    unused = {tensor.name for tensor in main.initializer} - used
    _remove(main.node, [is_constant(node) and node.output[0] not in used for node in main.node])
    _remove(main.initializer, [tensor.name in unused for tensor in main.initializer])
    _remove(main.input, [item.name in unused for item in main.input])
    _remove(main.value_info, [item.name not in used for item in main.value_info])


def _fix_shapes(main: GraphProto, graph: Graph) -> bool:
    shapes = {tensor.name: tensor.shape for tensor in (*graph.inputs, *graph.outputs)}
    inputs = [item for item in main.input if item.name in shapes]
    was_dynamic = any(d.dim_value < 1 for i in inputs for d in i.type.tensor_type.shape.dim)
    for item in (*inputs, *main.output):
        if item.type.HasField("tensor_type"):
            declare_shape(item, shapes[item.name])
    return was_dynamic


def _remove(field: Any, is_unwanted: Sequence[bool]) -> None:
    for position in reversed(range(len(field))):
        if is_unwanted[position]:
            del field[position]

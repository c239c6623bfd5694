"""An ONNX model's graph, and running it with its inner tensors in reach."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from ..job import Array
from .network import Edit, Network, Op, Probe, Rounding

_FLOAT = onnx.TensorProto.FLOAT
_NARROW = tuple(map(onnx.TensorProto.DataType.Value, ("FLOAT16", "INT8", "UINT8", "INT4", "UINT4")))
_ONE, _ZERO = np.ones((), np.float32), np.zeros((), np.float32)


class OnnxNetwork(Network):
    """The graph of a ModelProto. A node with no name gets that of its output, as in reports."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, graph = model, model.graph
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        ports = [port for port in graph.input if port.name not in self._stored]
        self.inputs, self.outputs = [p.name for p in ports], [p.name for p in graph.output]
        self.float_inputs = {p.name for p in ports if p.type.tensor_type.elem_type == _FLOAT}
        self.nodes: dict[Op, onnx.NodeProto] = {}
        constants = set(self._stored)
        narrow = {name for name, tensor in self._stored.items() if tensor.data_type in _NARROW}
        for node in graph.node:
            outputs, read = tuple(filter(None, node.output)), list(_reads(node))
            node.name = node.name or outputs[0]
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                self._stored[outputs[0]] = node.attribute[0].t
            if constants.issuperset(read) and not node.op_type.startswith("Random"):
                constants.update(outputs)
                narrow.update(outputs if narrow.intersection(read) else ())
                continue
            table = self._stored.get(read[0]) if node.op_type == "Gather" else None
            rows = table.dims[0] if table and table.data_type == _FLOAT and table.dims[1:] else 0
            inputs = tuple(name for name in read if name not in constants)
            stored = tuple(name for name in read if name in constants)
            casts = node.op_type == "Cast" and helper.get_node_attr_value(node, "to") == _FLOAT
            self.nodes[Op(node.name, node.op_type, inputs, stored, outputs, rows, casts)] = node
        self.ops, self.narrow_constants = list(self.nodes), narrow

    @classmethod
    def read(cls, path: str) -> "OnnxNetwork":
        """Read a file, whatever its extension."""
        return cls(onnx.load(path, format="protobuf"))

    def open(self, watched: Collection[str], edited: Mapping[str, Array]) -> Probe:
        """Load a copy in which each edited tensor is multiplied by an input and added to one."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        graph, nodes = model.graph, []
        for node in graph.node:
            node.input[:] = [f"{name}/edited" if name in edited else name for name in node.input]
            nodes.append(node)
            for name in (name for name in node.output if name in edited):
                nodes.append(helper.make_node("Mul", [name, f"{name}/factor"], [f"{name}/kept"]))
                terms = [f"{name}/kept", f"{name}/offset"]
                nodes.append(helper.make_node("Add", terms, [f"{name}/edited"]))
        for name in edited:
            graph.input.append(helper.make_tensor_value_info(f"{name}/factor", _FLOAT, ()))
            graph.input.append(helper.make_tensor_value_info(f"{name}/offset", _FLOAT, None))
        set_nodes(graph, nodes)
        graph.output.extend(onnx.ValueInfoProto(name=n) for n in {*watched} - {*self.outputs})
        return _Session(model, self.inputs, edited)

    def constant(self, name: str) -> Array | None:
        """Return a constant of floats that the file stores."""
        tensor = self._stored.get(name)
        return numpy_helper.to_array(tensor) if tensor and tensor.data_type == _FLOAT else None

    def set_constant(self, name: str, values: Array) -> None:
        """Replace a stored constant's values."""
        self._stored[name].CopyFrom(numpy_helper.from_array(values, self._stored[name].name))

    def rounding(self, name: str) -> Rounding | None:
        """Read the operands of the node that quantizes a tensor, or else those named after it."""
        writer, stem = self.writers.get(name), name.removesuffix("_quantized")
        operands = [f"{stem}_scale", f"{stem}_zero_point"] if stem != name else []
        if writer and writer.kind == "quantizelinear":
            operands = list(self.nodes[writer].input[1:])
        found = [numpy_helper.to_array(self._stored[n]) for n in operands if n in self._stored]
        if not found or len(found) < len(operands) or found[0].size != 1:
            return None
        zero_point = found[1] if found[1:] else np.zeros(1, np.uint8)
        return Rounding(found[0].item(), zero_point.item(), zero_point.dtype)

    def channel_axis(self, name: str, rank: int) -> int:
        """Return 1 for a feature map, and else the last axis."""
        near = [*filter(None, [self.writers.get(name)]), *self.readers(name)]
        if any(op.is_product for op in near):
            return rank - 1
        return 1 if rank > 3 or (rank == 3 and any(op.is_convolution for op in near)) else rank - 1

    def input_positions(self, names: Sequence[str]) -> list[int]:
        """Go by name, or by position if the names differ."""
        if set(names) == set(self.inputs):
            return [names.index(name) for name in self.inputs]
        return list(range(len(self.inputs)))


class _Session(Probe):
    def __init__(
        self, model: onnx.ModelProto, inputs: Sequence[str], edited: Collection[str]
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Sessions run in turns here, and the threads of one must not spin during another's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self._inputs = inputs
        self._unedited: dict[str, Array] = {f"{name}/factor": _ONE for name in edited}
        self._unedited |= {f"{name}/offset": _ZERO for name in edited}

    def run(
        self, inputs: Sequence[Array], wanted: Sequence[str], edits: Mapping[str, Edit]
    ) -> dict[str, Array]:
        feed = self._unedited | dict(zip(self._inputs, inputs, strict=True))
        for name, edit in edits.items():
            feed[f"{name}/factor"] = _ZERO if edit.replaces else _ONE
            feed[f"{name}/offset"] = np.asarray(edit.values, np.float32)
        return dict(zip(wanted, self._session.run(wanted, feed), strict=False))


def set_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    """Replace a graph's nodes by a list that may hold some of them."""
    holder = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(holder.node)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Yield a node's operands, and what its subgraphs take from outside."""
    yield from filter(None, node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        own = {port.name for port in body.input} | {tensor.name for tensor in body.initializer}
        own.update(name for inner in body.node for name in inner.output)
        yield from (name for inner in body.node for name in _reads(inner) if name not in own)

"""Write an ONNX model at new input shapes."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnx.onnx_ml_pb2 import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
)

from profiler_cli.graph.formats.onnx import protos
from profiler_cli.graph.formats.onnx.model import read_editable
from profiler_cli.graph.formats.onnx.reader import OnnxGraphReader, OnnxScope
from profiler_cli.graph.formats.onnx.skeleton import read_skeleton
from profiler_cli.graph.formats.onnx.values import content, node_constant, store
from profiler_cli.graph.ir.dimensions import ShapeClashError
from profiler_cli.graph.ir.model import Model, Node, Shape, Tensor
from profiler_cli.graph.rewrite import shape_rules
from profiler_cli.graph.rewrite.shape_propagation import ReshapeError, ShapePropagator


def write_copy(
    model: Model, propagator: ShapePropagator, path: Path, outputs: Sequence[Tensor]
) -> list[Node]:
    """Write a copy that returns `outputs`, and list the nodes that were edited."""
    proto, opsets = read_editable(model.path)
    graph = proto.graph
    _forget_shapes(graph)

    editor = _Editor(proto, opsets, model, propagator)
    inputs = list(zip(model.graph.inputs, propagator.input_shapes, strict=True))
    try:
        editor.read(graph, [protos.TensorType(tensor.dtype, shape) for tensor, shape in inputs])
    except ShapeClashError as error:
        raise ReshapeError(error.complaint) from error
    nodes = [*editor.added, *graph.node]
    del graph.node[:]
    graph.node.extend(nodes)

    shapes = {tensor.name: shape for tensor, shape in inputs}
    for item in graph.input:
        if item.name in shapes:
            declare_shape(item, shapes[item.name])
    _declare_outputs(graph, outputs)
    path.write_bytes(proto.SerializeToString())
    _copy_external_data(model, path.parent)
    return editor.edited


class _Editor(OnnxGraphReader):
    """Reads the graph at the new shapes, and edits each node just before reading it."""

    def __init__(
        self, proto: ModelProto, opsets: dict[str, int], model: Model, propagator: ShapePropagator
    ) -> None:
        super().__init__(opsets, replace(model.resolution, chosen=True))
        self._originals, self._propagator = iter(model.graph.nodes), propagator
        self._taken = {name for node in protos.walk_nodes(proto.graph.node) for name in node.output}
        self.added: list[NodeProto] = []
        self.edited: list[Node] = []

    def read_node(self, parsed: protos.ProtoNode, scope: OnnxScope) -> Node:
        if scope.depth:
            return super().read_node(parsed, scope)

        def operand(position: int) -> shape_rules.Integers | None:
            name = parsed.inputs[position] if position < len(parsed.inputs) else ""
            elements = content(scope[name]) if name else None
            return tuple(int(element or 0) for element in elements) if elements else None

        original = next(self._originals)
        edits = shape_rules.edits_for(shape_rules.Site(original, self._propagator, operand))
        for edit in edits:
            self._apply(edit, parsed, scope)
        if edits:
            self.edited.append(original)
        node = super().read_node(parsed, scope)
        self._propagator.follow(original, [t.shape if t else None for t in node.outputs])
        return node

    def _apply(self, edit: shape_rules.Edit, parsed: protos.ProtoNode, scope: OnnxScope) -> None:
        if isinstance(edit, shape_rules.SetAttribute):
            attributes = parsed.proto.attribute
            found = next((each for each in attributes if each.name == edit.name), None)
            assert isinstance(edit.value, tuple)
            (found or attributes.add(name=edit.name, type=AttributeProto.INTS)).ints[:] = edit.value
            return
        if isinstance(edit, shape_rules.Transpose):
            del parsed.inputs[1:], parsed.proto.input[1:], parsed.proto.attribute[:]
            parsed.proto.op_type = "Transpose"
            parsed.proto.attribute.add(name="perm", type=AttributeProto.INTS, ints=edit.order)
            return
        name = parsed.inputs[edit.position]
        given = scope[name].tensor
        match edit:
            case shape_rules.SetOperand(_, values):
                shape = given.dims if given.size == len(values) else (len(values),)
                name = self._constant(values, shape, scope, given.dtype or "int64")
            case shape_rules.Repeat(_, shape) if shape != given.dims:
                times = tuple(-(-new // old) for old, new in zip(given.dims, shape, strict=True))
                name = self._add("Tile", [name, self._constant(times, (len(times),), scope)], scope)
        parsed.inputs[edit.position] = parsed.proto.input[edit.position] = name

    def _constant(
        self,
        values: shape_rules.Integers,
        shape: shape_rules.Integers,
        scope: OnnxScope,
        dtype: str = "int64",
    ) -> str:
        tensor = TensorProto(data_type=protos.ELEMENT_TYPES[dtype], dims=shape)
        store(tensor, dtype, values)
        node = NodeProto(op_type="Constant", output=[self._fresh_name()])
        node.attribute.add(name="value", type=AttributeProto.TENSOR, t=tensor)
        scope[node.output[0]] = node_constant(node)
        self.added.append(node)
        return node.output[0]

    def _add(self, op: str, inputs: list[str], scope: OnnxScope) -> str:
        node = NodeProto(op_type=op, input=inputs, output=[self._fresh_name()])
        super().read_node(protos.ProtoNode(node, inputs, node.output[:], []), scope)
        self.added.append(node)
        return node.output[0]

    def _fresh_name(self) -> str:
        name = f"mprof/{len(self._taken)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def _forget_shapes(main: GraphProto) -> None:
    """Drop every declared size that may no longer hold. Runtimes trust them."""
    for graph in protos.all_graphs(main):
        del graph.value_info[:]
        for item in (*graph.output, *(() if graph is main else graph.input)):
            for dim in item.type.tensor_type.shape.dim:  # a valid file states the rank
                dim.Clear()


def declare_shape(item: ValueInfoProto, shape: Shape) -> None:
    """Give an input or an output a fixed shape."""
    declared = item.type.tensor_type.shape
    del declared.dim[:]
    for size in shape or ():
        declared.dim.add(dim_value=size)


def _declare_outputs(graph: GraphProto, outputs: Sequence[Tensor]) -> None:
    declared = {item.name: item for item in graph.output}
    items = [declared.get(tensor.name) or ValueInfoProto(name=tensor.name) for tensor in outputs]
    del graph.output[:]
    graph.output.extend(items)


def _copy_external_data(model: Model, folder: Path) -> None:
    """Copy the weight files. onnxruntime follows no symlink to them, and onnx no hard link."""
    for file in model.external_files:
        place = folder / file.relative_to(model.path.parent)
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            draft = place.with_name(f"{place.name}.part")
            shutil.copyfile(file, draft)
            draft.replace(place)


def with_unique_names(model: Model, folder: Path) -> tuple[Path, GraphProto]:
    """Return a file whose node names are unique, which is a copy if need be, and its graph."""
    stored = read_skeleton(model.path)
    names = [place.node.name for place in protos.locate_nodes(stored.graph)]
    # onnxruntime does not escape every name that it writes as JSON.
    is_plain = all(name and name.isprintable() and "\\" not in name for name in names)
    if is_plain and len(set(names)) == len(names) and not stored.functions:
        return model.path, stored.graph
    proto, _ = read_editable(model.path)
    for number, place in enumerate(protos.locate_nodes(proto.graph)):
        place.node.name = f"mprof/{number}"
    path = folder / model.path.name
    path.write_bytes(proto.SerializeToString())
    _copy_external_data(model, folder)
    return path, proto.graph

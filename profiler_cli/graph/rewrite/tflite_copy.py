"""Write an edited copy of a TFLite model, such as one at new input shapes.

Offsets in a flatbuffer point forward. So a copy is a new head followed by all the old bytes, and
whatever has not changed is an offset into those. The weights are not packed again, and keep their
alignment.
"""

import copy
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from profiler_cli.graph.formats.tflite import flatbuffer, schema
from profiler_cli.graph.formats.tflite.control import called
from profiler_cli.graph.formats.tflite.model import given_inputs
from profiler_cli.graph.formats.tflite.reader import TfliteGraphReader
from profiler_cli.graph.formats.tflite.shapes import has_computed_size, is_handle
from profiler_cli.graph.formats.tflite.values import KernelProber
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dtypes import BITS
from profiler_cli.graph.ir.families import COPYING_OPERATOR
from profiler_cli.graph.rewrite import shape_rules
from profiler_cli.graph.rewrite.shape_propagation import ShapePropagator, node_error

_ALIGNMENT = 64


class _Kept:
    """Stands for a table in the old bytes, where the schema's classes expect one of their own."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def Pack(self, builder: Any) -> int:  # noqa: N802
        # A builder counts back from the end of the head, so what lies after that is negative.
        return -int(self.table._tab.Pos)


class _EditableFile:
    """A TFLite file whose tensors and operators are unpacked only when they are to be changed."""

    def __init__(self, source: Path) -> None:
        self._source = source
        root = schema.Model.GetRootAs(flatbuffer.mapped(source), 0)
        self.model = schema.ModelT.InitFromObj(root)
        # Offsets that were planned for other shapes would overlap.
        self.model.metadata = [
            m for m in self.model.metadata or () if m.name != flatbuffer.OFFLINE_PLAN
        ]
        # Data that follows the flatbuffer is found by its place in the file, which moves.
        self._appended = [(each, each.offset) for each in self.model.buffers if each.offset > 1]
        for index, buffer in enumerate(self.model.buffers):
            if buffer.offset <= 1:
                self.model.buffers[index] = _Kept(root.Buffers(index))
        for index, graph in enumerate(self.model.subgraphs):
            stored = root.Subgraphs(index)
            graph.tensors = [_Kept(stored.Tensors(i)) for i in range(stored.TensorsLength())]
            graph.operators = [_Kept(stored.Operators(i)) for i in range(stored.OperatorsLength())]

    def tensor(self, graph: int, index: int) -> Any:
        """Return a tensor's entry, to change."""
        return _unpacked(self.model.subgraphs[graph].tensors, index, schema.TensorT)

    def operator(self, graph: int, index: int) -> Any:
        """Return an operator's entry, to change."""
        return _unpacked(self.model.subgraphs[graph].operators, index, schema.OperatorT)

    def add_constant(self, graph: int, entry: Any, shape: Sequence[int], data: bytes) -> int:
        """Add a tensor with data of its own, and return its index."""
        self.model.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
        entry.shape, entry.shapeSignature = list(shape), None
        entry.buffer = len(self.model.buffers) - 1
        self.model.subgraphs[graph].tensors.append(entry)
        return len(self.model.subgraphs[graph].tensors) - 1

    def save(self, path: Path) -> None:
        """Write the head, and then the old bytes."""
        head = flatbuffer.packed(self.model, _ALIGNMENT)
        if self._appended:  # an offset takes the same room whatever its value
            for buffer, offset in self._appended:
                buffer.offset = offset + len(head)
            head = flatbuffer.packed(self.model, _ALIGNMENT)
        with self._source.open("rb") as old, path.open("wb") as file:
            file.write(head)
            shutil.copyfileobj(old, file)


def _unpacked(entries: list[Any], index: int, kind: Any) -> Any:
    if isinstance(entries[index], _Kept):
        entries[index] = kind.InitFromObj(entries[index].table)
    return entries[index]


def with_stored_outputs(
    source: Path, signature: str | None, shapes: Sequence[ir.Shape], folder: Path
) -> Path:
    """Return a file whose computed outputs LiteRT's compiled model can return: a copy, if needed.

    LiteRT allocates each output at the stored shape, and takes no buffer for a tensor that a
    kernel resizes. So such an output is copied to a new tensor that stores the true shape.
    """
    stored = flatbuffer.read_flatbuffer(source)
    number = stored.subgraph_of(signature)
    main = stored.graphs[number]
    resizing = (op for op in main.operators if called(op) or has_computed_size(op, main.tensors))
    resized = {index for operator in resizing for index in operator.outputs}
    wanted = {
        index: shape
        for index, shape in zip(main.outputs, shapes, strict=False)
        if resized and ir.is_complete(shape) and main.tensors[index].dtype != "string"
        if index in resized or shape != main.tensors[index].shape
    }
    if not wanted:
        return source
    file = _EditableFile(source)
    model, graph, new = file.model, file.model.subgraphs[number], {}
    code = getattr(schema.BuiltinOperator, COPYING_OPERATOR)
    model.operatorCodes.append(flatbuffer.operator_code(code))
    for index, shape in wanted.items():
        entry = copy.copy(file.tensor(number, index))
        entry.shape, entry.shapeSignature, entry.buffer = list(shape or ()), None, 0
        new[index] = len(graph.tensors)
        graph.tensors.append(entry)
        graph.operators.append(
            schema.OperatorT(len(model.operatorCodes) - 1, [index], [new[index]])
        )
    graph.outputs = [new.get(index, index) for index in main.outputs]
    for each in model.signatureDefs or ():
        for port in (each.outputs or ()) if each.subgraphIndex == number else ():
            port.tensorIndex = new.get(port.tensorIndex, port.tensorIndex)
    file.save(path := folder / source.name)
    return path


def write_copy(
    model: ir.Model, propagator: ShapePropagator, path: Path, outputs: Sequence[ir.Tensor]
) -> list[ir.Node]:
    """Write a copy that returns `outputs`, and list the nodes that were edited."""
    edited = []
    with KernelProber() as prober:
        editor = _Editor(model, propagator, prober)
        for position, node in enumerate(model.graph.nodes):
            edits = shape_rules.edits_for(
                shape_rules.Site(node, propagator, partial(editor.operand, position))
            )
            for edit in edits:
                editor.apply(edit, position, node)
            if edits:
                edited.append(node)
            new = editor.read(position, is_edited=bool(edits))
            _check(node, new)
            propagator.follow(node, [tensor.shape if tensor else () for tensor in new.outputs])
    editor.save(path, outputs)
    return edited


def _check(old: ir.Node, new: ir.Node) -> None:
    """Reject a node that fails at its new shapes, or whose body does."""
    for node in ir.Graph((new,), (), ()).walk():
        if node.gap and node.gap.rejection:
            raise node_error(node, node.gap.rejection)
    if new.gap not in (None, old.gap, ir.SHAPE_BY_DATA) and not new.bodies:
        raise node_error(old, f"has no shape in the copy, since {new.gap.reason}")


class _Editor:
    """Edits the subgraph of one signature, whose operators are the graph's nodes in order."""

    def __init__(self, model: ir.Model, propagator: ShapePropagator, prober: KernelProber) -> None:
        self._model = model
        self._stored, self._file = flatbuffer.read_flatbuffer(model.path), _EditableFile(model.path)
        self._subgraph = self._stored.subgraph_of(model.signature)
        self._main = self._stored.graphs[self._subgraph]
        self._reader = TfliteGraphReader(self._stored, prober)
        inputs = given_inputs(self._main, propagator.input_shapes, model.resolution)
        self._scope = self._reader.open(self._subgraph, inputs)

    def read(self, position: int, is_edited: bool) -> ir.Node:
        operator = self._main.operators[position]
        if is_edited:
            entry = self._file.operator(self._subgraph, position)
            operator = flatbuffer.stored_operator(entry, self._file.model)
        return self._reader.read_node(self._scope, operator)

    def operand(self, position: int, number: int) -> shape_rules.Integers | None:
        inputs = self._main.operators[position].inputs
        if number >= len(inputs) or inputs[number] < 0:
            return None
        tensor = self._reader.operand(self._scope, inputs[number])
        return self._reader.values.integers(tensor) if tensor.dtype in ("int32", "int64") else None

    def apply(self, edit: shape_rules.Edit, position: int, node: ir.Node) -> None:
        operator = self._file.operator(self._subgraph, position)
        operator.inputs = inputs = [int(index) for index in operator.inputs]
        match edit:
            case shape_rules.SetAttribute(name, value):
                first, *words = name.split("_")
                setattr(operator.builtinOptions, first + "".join(map(str.title, words)), value)
            case shape_rules.SetOperand(number, values):
                if node.op == "RESHAPE" and operator.builtinOptions:
                    operator.builtinOptions.newShape = list(values)
                given = node.inputs[number] if node.has_input(number) else None
                inputs[number : number + 1] = [self._integers(values, given, node)]
            case shape_rules.Transpose(order):
                codes = self._file.model.operatorCodes
                codes.append(flatbuffer.operator_code(schema.BuiltinOperator.TRANSPOSE))
                operator.opcodeIndex = len(codes) - 1
                operator.builtinOptions, operator.builtinOptionsType = None, 0
                inputs[1:] = [self._integers(order, None, node)]
            case shape_rules.Repeat(number, shape):
                inputs[number] = self._repeated(inputs[number], shape, node)

    def save(self, path: Path, outputs: Sequence[ir.Tensor]) -> None:
        """Store the shapes, since a runtime's delegate may read them before it prepares."""
        for (graph, index), shapes in self._reader.shapes.items():
            if not is_handle(self._stored.graphs[graph].tensors[index]):
                self._set_shape(graph, index, shapes)
        if tuple(outputs) != self._model.graph.outputs:
            self._return_only(outputs)
        self._file.save(path)

    def _return_only(self, outputs: Sequence[ir.Tensor]) -> None:
        graph, model = self._model.graph, self._file.model
        indices: dict[ir.Tensor | None, int] = dict(
            zip(graph.outputs, self._main.outputs, strict=True)
        )
        for node, operator in zip(graph.nodes, self._main.operators, strict=True):
            indices.update(zip(node.outputs, operator.outputs, strict=True))
        model.subgraphs[self._subgraph].outputs = [indices[tensor] for tensor in outputs]
        # With no signatures, a runtime runs the first subgraph.
        model.subgraphs[0], model.signatureDefs = model.subgraphs[self._subgraph], []

    def _set_shape(self, graph: int, index: int, shapes: set[ir.Shape]) -> None:
        entry, shape = self._file.tensor(graph, index), next(iter(shapes))
        if len(shapes) == 1 and ir.is_complete(shape):
            entry.shape, entry.shapeSignature = list(shape or ()), None
        else:
            entry.shapeSignature = [-1] * len(self._stored.graphs[graph].tensors[index].shape)

    def _add_constant(self, entry: Any, shape: Sequence[int], data: bytes) -> int:
        index = self._file.add_constant(self._subgraph, entry, shape, data)
        self._reader.define(self._scope, index, flatbuffer.stored_tensor(entry, index, data))
        return index

    def _integers(
        self, values: shape_rules.Integers, given: ir.Tensor | None, node: ir.Node
    ) -> int:
        dtype = "int64" if given and given.dtype == "int64" else "int32"
        if max(values) > np.iinfo(dtype).max:
            raise node_error(
                node, f"would need a size of {max(values):,}, which TFLite cannot hold"
            )
        is_scalar = given is not None and given.dims == () and node.op != "RESHAPE"
        entry = schema.TensorT(name=b"mprof/sizes", type=getattr(schema.TensorType, dtype.upper()))
        data = np.array(values, dtype).tobytes()
        return self._add_constant(entry, () if is_scalar else [len(values)], data)

    def _repeated(self, index: int, shape: shape_rules.Integers, node: ir.Node) -> int:
        stored, entry = self._main.tensors[index], self._file.tensor(self._subgraph, index)
        if stored.is_variable:
            entry.shape, entry.shapeSignature, entry.buffer = list(shape), None, 0
            self._reader.define(self._scope, index, flatbuffer.stored_tensor(entry, index, b""))
            return index
        width = BITS.get(stored.dtype or "", 0) // 8
        if not width or len(stored.data) != width * int(np.prod(stored.shape)):
            raise node_error(
                node, f'needs "{stored.name}" once for each item, and it cannot be repeated'
            )
        old = np.frombuffer(stored.data, f"V{width}").reshape(stored.shape)
        places = (np.arange(new) % was for was, new in zip(stored.shape, shape, strict=True))
        data = old[np.ix_(*places)].tobytes()
        return self._add_constant(copy.copy(entry), shape, data)

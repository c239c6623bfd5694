"""Write a TFLite model at new input shapes.

Only the interpreter knows its kernels' shapes, so it is asked again after each edit.
"""

import copy
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from profiler_cli.graph.dtypes import BITS
from profiler_cli.graph.model import Model, Node, Shape, Tensor
from profiler_cli.graph.tflite.flatbuffer import read_flatbuffer
from profiler_cli.graph.tflite.model import find_shapes
from profiler_cli.graph.tflite.probe import Probe, Prober
from profiler_cli.rewrite.edits import (
    Edit,
    Integers,
    Repeat,
    SetAttribute,
    SetOperand,
    Site,
    Transpose,
    edits_for,
)
from profiler_cli.rewrite.tflite_file import EditableFile
from profiler_cli.rewrite.tracker import RefusalError, Tracker, refusal


def write_copy(model: Model, tracker: Tracker, path: Path, outputs: Sequence[Tensor]) -> list[Node]:
    """Write a copy that returns `outputs`, and list the nodes that were edited."""
    editor, edited = _Editor(model, tracker, path), []
    with Prober() as prober:
        found = editor.find_shapes(prober)
        for position, node in enumerate(model.graph.nodes):
            if edits := edits_for(Site(node, tracker, partial(editor.operand, position))):
                for edit in edits:
                    editor.apply(edit, position, node)
                edited.append(node)
                found = editor.find_shapes(prober)
            if found.error is not None and found.failed_operator is None:
                raise RefusalError(f"the interpreter cannot take it: {found.complaint}")
            if found.failed_operator == position:
                raise refusal(node, f"fails: {found.complaint}")
            tracker.follow(node, editor.output_shapes(position, found))
    editor.finish(found, outputs)
    return edited


class _Editor:
    """Edits the subgraph of one signature, whose operators are the graph's nodes in order."""

    def __init__(self, model: Model, tracker: Tracker, path: Path) -> None:
        self._model, self._path = model, path
        self._stored, self._file = read_flatbuffer(model.path), EditableFile(model.path, path)
        self._subgraph = self._stored.subgraph_of(model.signature)
        self._main = self._stored.graphs[self._subgraph]
        for index, shape in zip(self._main.inputs, tracker.input_shapes, strict=True):
            self._set_shape(self._subgraph, index, shape)

    def find_shapes(self, prober: Prober) -> Probe:
        self._file.save()
        return find_shapes(prober, self._path, self._stored, self._subgraph, {})

    def output_shapes(self, position: int, found: Probe) -> list[Shape]:
        outputs = self._main.operators[position].outputs
        return [
            () if self._is_handle(self._subgraph, i) else found.shapes.get((self._subgraph, i))
            for i in outputs
        ]

    def operand(self, position: int, number: int) -> Integers | None:
        inputs = self._main.operators[position].inputs
        if number >= len(inputs) or inputs[number] < 0:
            return None
        entry = self._main.tensors[inputs[number]]
        if entry.dtype not in ("int32", "int64") or not entry.data_bytes:
            return None
        return tuple(np.frombuffer(self._file.data(entry.buffer), entry.dtype).tolist())

    def apply(self, edit: Edit, position: int, node: Node) -> None:
        operator = self._file.operator(self._subgraph, position)
        operator.inputs = inputs = [int(index) for index in operator.inputs]
        match edit:
            case SetAttribute(name, value):
                first, *words = name.split("_")
                setattr(operator.builtinOptions, first + "".join(map(str.title, words)), value)
            case SetOperand(number, values):
                if node.op == "RESHAPE" and operator.builtinOptions:
                    operator.builtinOptions.newShape = list(values)
                given = node.inputs[number] if node.has_input(number) else None
                inputs[number : number + 1] = [self._integers(values, given, node)]
            case Transpose(order):
                codes, code = self._file.model.operatorCodes, schema.BuiltinOperator.TRANSPOSE
                codes.append(schema.OperatorCodeT(code, None, 1, code))
                operator.opcodeIndex = len(codes) - 1
                operator.builtinOptions, operator.builtinOptionsType = None, 0
                inputs[1:] = [self._integers(order, None, node)]
            case Repeat(number, shape):
                inputs[number] = self._repeated(inputs[number], shape, node)

    def finish(self, found: Probe, outputs: Sequence[Tensor]) -> None:
        """Store the shapes, since a runtime's delegate may read them before it prepares."""
        for number, graph in enumerate(self._stored.graphs):
            written = [i for operator in graph.operators for i in operator.outputs if i >= 0]
            # Another signature's subgraph is not prepared, and stays as it is.
            if number == self._subgraph or any((number, i) in found.shapes for i in written):
                for index in (i for i in written if not self._is_handle(number, i)):
                    self._set_shape(number, index, found.shapes.get((number, index)))
        if tuple(outputs) != self._model.graph.outputs:
            self._return_only(outputs)
        self._file.save()

    def _return_only(self, outputs: Sequence[Tensor]) -> None:
        graph, model = self._model.graph, self._file.model
        indices: dict[Tensor | None, int] = dict(
            zip(graph.outputs, self._main.outputs, strict=True)
        )
        for node, operator in zip(graph.nodes, self._main.operators, strict=True):
            indices.update(zip(node.outputs, operator.outputs, strict=True))
        model.subgraphs[self._subgraph].outputs = [indices[tensor] for tensor in outputs]
        # With no signatures, a runtime runs the first subgraph.
        model.subgraphs[0], model.signatureDefs = model.subgraphs[self._subgraph], []

    def _is_handle(self, graph: int, index: int) -> bool:
        return BITS.get(self._stored.graphs[graph].tensors[index].dtype or "") == 0

    def _set_shape(self, graph: int, index: int, shape: Sequence[int] | None) -> None:
        entry = self._file.tensor(graph, index)
        if shape is None:
            entry.shapeSignature = [-1] * len(self._stored.graphs[graph].tensors[index].shape)
        else:
            entry.shape, entry.shapeSignature = list(shape), None

    def _integers(self, values: Integers, given: Tensor | None, node: Node) -> int:
        dtype = "int64" if given and given.dtype == "int64" else "int32"
        if max(values) > np.iinfo(dtype).max:
            raise refusal(node, f"would need a size of {max(values):,}, which TFLite cannot hold")
        is_scalar = given is not None and given.dims == () and node.op != "RESHAPE"
        entry = schema.TensorT(name="mprof/sizes", type=getattr(schema.TensorType, dtype.upper()))
        data = np.array(values, dtype).tobytes()
        return self._file.add_constant(
            self._subgraph, entry, () if is_scalar else [len(values)], data
        )

    def _repeated(self, index: int, shape: Integers, node: Node) -> int:
        stored, entry = self._main.tensors[index], self._file.tensor(self._subgraph, index)
        if stored.is_variable:
            entry.shape, entry.shapeSignature, entry.buffer = list(shape), None, 0
            return index
        width = BITS.get(stored.dtype or "", 0) // 8
        if not width or stored.data_bytes != width * int(np.prod(stored.shape)):
            raise refusal(
                node, f'needs "{stored.name}" once for each item, and it cannot be repeated'
            )
        old = np.frombuffer(self._file.data(stored.buffer), f"V{width}").reshape(stored.shape)
        places = (np.arange(new) % was for was, new in zip(stored.shape, shape, strict=True))
        data = old[np.ix_(*places)].tobytes()
        return self._file.add_constant(self._subgraph, copy.copy(entry), shape, data)

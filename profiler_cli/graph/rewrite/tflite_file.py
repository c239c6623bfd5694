"""A TFLite file that can be edited and saved without packing its weights again.

Offsets in a flatbuffer point forward. So the saved file is a new head followed by all the old
bytes, and whatever has not changed is an offset into those. Weights also keep their alignment.
"""

import copy
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from profiler_cli.graph.formats.tflite.control import called
from profiler_cli.graph.formats.tflite.flatbuffer import (
    OFFLINE_PLAN,
    mapped,
    packed,
    read_flatbuffer,
)
from profiler_cli.graph.formats.tflite.shapes import has_computed_size
from profiler_cli.graph.ir.families import COPYING_OPERATOR
from profiler_cli.graph.ir.model import Shape, is_complete

_ALIGNMENT = 64


class _Kept:
    """Stands for a table in the old bytes, where the schema's classes expect one of their own."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def Pack(self, builder: Any) -> int:  # noqa: N802
        # A builder counts back from the end of the head, so what lies after that is negative.
        return -int(self.table._tab.Pos)


class EditableFile:
    """Hands out the schema's mutable objects for the parts that are asked for."""

    def __init__(self, source: Path) -> None:
        self._source = source
        root = schema.Model.GetRootAs(mapped(source), 0)
        self.model = schema.ModelT.InitFromObj(root)
        # Offsets that were planned for other shapes would overlap.
        self.model.metadata = [m for m in self.model.metadata or () if m.name != OFFLINE_PLAN]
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
        head = packed(self.model, _ALIGNMENT)
        if self._appended:  # an offset takes the same room whatever its value
            for buffer, offset in self._appended:
                buffer.offset = offset + len(head)
            head = packed(self.model, _ALIGNMENT)
        with self._source.open("rb") as old, path.open("wb") as file:
            file.write(head)
            shutil.copyfileobj(old, file)


def _unpacked(entries: list[Any], index: int, kind: Any) -> Any:
    if isinstance(entries[index], _Kept):
        entries[index] = kind.InitFromObj(entries[index].table)
    return entries[index]


# Let LiteRT's compiled model return outputs whose shapes the graph computes.
#
# It allocates each output before the first inference, at the shape that the file stores, and takes
# no buffer for a tensor that a kernel resizes. So such an output is copied to a new tensor that
# stores the true shape. Every operator of the model runs as it does in the interpreter.


def with_stored_outputs(
    source: Path, signature: str | None, shapes: Sequence[Shape], folder: Path
) -> Path:
    """Return the file itself if its outputs need no help, or else a copy in a folder."""
    stored = read_flatbuffer(source)
    number = stored.subgraph_of(signature)
    main = stored.graphs[number]
    resizing = (op for op in main.operators if called(op) or has_computed_size(op, main.tensors))
    resized = {index for operator in resizing for index in operator.outputs}
    wanted = {
        index: shape
        for index, shape in zip(main.outputs, shapes, strict=False)
        if resized and is_complete(shape) and main.tensors[index].dtype != "string"
        if index in resized or shape != main.tensors[index].shape
    }
    if not wanted:
        return source
    file = EditableFile(source)
    model, graph, new = file.model, file.model.subgraphs[number], {}
    code = getattr(schema.BuiltinOperator, COPYING_OPERATOR)
    placeholder = schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
    model.operatorCodes.append(schema.OperatorCodeT(placeholder, None, 1, code))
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

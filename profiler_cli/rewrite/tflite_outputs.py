"""Let LiteRT's compiled model return outputs whose shapes the graph computes.

It allocates each output before the first inference, at the shape that the file stores, and takes
no buffer for a tensor that a kernel resizes. So such an output is copied to a new tensor that
stores the true shape. Every operator of the model runs as it does in the interpreter.
"""

import copy
from collections.abc import Sequence
from pathlib import Path

from ai_edge_litert import schema_py_generated as schema

from profiler_cli.graph.families import COPYING_OPERATOR
from profiler_cli.graph.model import Shape, is_complete
from profiler_cli.graph.tflite.control import called
from profiler_cli.graph.tflite.flatbuffer import read_flatbuffer
from profiler_cli.graph.tflite.sizing import has_computed_size
from profiler_cli.rewrite.tflite_file import EditableFile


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

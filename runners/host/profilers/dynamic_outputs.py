"""Let a compiled model run a graph that computes shapes.

LiteRT sizes an output's buffer by the file's placeholder, and then fails or overruns it. So a
few integers are returned in each output's place, and every operator runs as in the interpreter.
"""

import mmap
from pathlib import Path
from typing import Any, NamedTuple


class Patched(NamedTuple):
    """A model's file, and the numbers of the operators that were added to one subgraph."""

    data: bytearray
    subgraph: int
    added: range


def with_fixed_outputs(path: Path, signature: str | None) -> Patched | None:
    """Patch a model's outputs. Return None if it has no SHAPE, or cannot be packed again."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    with path.open("rb") as file:
        root = schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    codes = map(root.OperatorCodes, range(root.OperatorCodesLength()))
    if all(code.DeprecatedBuiltinCode() != schema.BuiltinOperator.SHAPE for code in codes):
        return None
    model = schema.ModelT.InitFromObj(root)
    if any(buffer.offset > 1 for buffer in model.buffers):
        return None
    signatures = model.signatureDefs or ()
    chosen = (s for s in signatures if signature in (None, s.signatureKey.decode(errors="replace")))
    number = next((entry.subgraphIndex for entry in chosen), 0)
    graph = model.subgraphs[number]
    first = len(graph.operators)
    new = {
        index: _add_placeholder(schema, model, graph, index) for index in map(int, graph.outputs)
    }
    graph.outputs = [new[index] for index in graph.outputs]
    for port in (p for s in signatures if s.subgraphIndex == number for p in s.outputs or ()):
        port.tensorIndex = new[port.tensorIndex]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return Patched(bytearray(builder.Output()), number, range(first, len(graph.operators)))


def _add_placeholder(schema: Any, model: Any, graph: Any, index: int) -> int:
    """Add a tensor's negated shape. SHAPE alone gives a constant, which takes no buffer either."""
    shape, int32 = graph.tensors[index].shape, schema.TensorType.INT32
    rank = 0 if shape is None else len(shape)
    for code in (schema.BuiltinOperator.SHAPE, schema.BuiltinOperator.NEG):
        model.operatorCodes.append(schema.OperatorCodeT(code, None, 1, code))
        operator = schema.OperatorT(len(model.operatorCodes) - 1, [index], [len(graph.tensors)])
        if code == schema.BuiltinOperator.SHAPE:
            operator.builtinOptionsType = schema.BuiltinOptions.ShapeOptions
            operator.builtinOptions = schema.ShapeOptionsT(int32)
        index = len(graph.tensors)
        graph.tensors.append(schema.TensorT([rank], int32, name=f"mprof/output_{index}"))
        graph.operators.append(operator)
    return index

"""Models of many nodes, in both formats, and in the forms that are hardest on mprof."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema

from profiler_cli.graph.formats.tflite.flatbuffer import packed

#: The tensors that each node adds up. The input is 0, and a node's output its position plus 1.
Wiring = Sequence[Sequence[int]]


def chain(nodes: int) -> Wiring:
    """Each node reads the one before it."""
    return [(n, n) for n in range(nodes)]


def fan(nodes: int) -> Wiring:
    """Half of the nodes read the input, and their outputs are all alive until the rest sum them."""
    half = nodes // 2
    return [(0, 0)] * half + [(n + 1, half + n if n else 1) for n in range(nodes - half)]


def braid(nodes: int) -> Wiring:
    """Two chains take turns, so that neither waits for the other until the last node."""
    return [(max(n - 1, 0),) * 2 for n in range(nodes - 1)] + [(nodes - 2, nodes - 1)]


def write(path: Path, wiring: Wiring) -> Path:
    """Write the format that the extension names."""
    path.write_bytes(_onnx(wiring) if path.suffix == ".onnx" else _tflite(wiring))
    return path


def _onnx(wiring: Wiring) -> bytes:
    model = onnx.ModelProto(ir_version=8, opset_import=[onnx.OperatorSetIdProto(version=17)])
    model.graph.input.append(onnx.helper.make_tensor_value_info("t0", 1, [1, 8]))
    model.graph.output.add(name=f"t{len(wiring)}")
    for n, inputs in enumerate(wiring, 1):
        names = [f"t{each}" for each in inputs]
        model.graph.node.add(op_type="Add", name=f"add{n}", input=names, output=[f"t{n}"])
    return model.SerializeToString()


def _tflite(wiring: Wiring) -> bytes:
    def numbers(*values: int) -> object:
        return np.array(values, np.int32)

    tensors = [schema.TensorT(numbers(1, 8), name=f"t{n}") for n in range(len(wiring) + 1)]
    operators = [schema.OperatorT(0, numbers(*i), numbers(n)) for n, i in enumerate(wiring, 1)]
    graph = schema.SubGraphT(tensors, [0], [len(wiring)], operators)
    code = schema.OperatorCodeT(builtinCode=schema.BuiltinOperator.ADD)
    return packed(schema.ModelT(3, [code], [graph], buffers=[schema.BufferT()]))

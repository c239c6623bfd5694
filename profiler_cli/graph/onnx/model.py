"""Read an ONNX file."""

from pathlib import Path

from onnx.onnx_ml_pb2 import ModelProto

from profiler_cli.graph.dimensions import DeclaredInput, ShapeRequest, resolve
from profiler_cli.graph.model import ML, Model
from profiler_cli.graph.onnx.aliases import node_aliases
from profiler_cli.graph.onnx.classical import lift_weights
from profiler_cli.graph.onnx.external import attach_external_data
from profiler_cli.graph.onnx.functions import inline_functions
from profiler_cli.graph.onnx.reader import GraphReader
from profiler_cli.graph.onnx.skeleton import SMALL_BYTES, parse_model, read_skeleton
from profiler_cli.graph.onnx.types import TensorType, as_text, declared_type, domain_of


def _opsets_of(proto: ModelProto) -> dict[str, int]:
    """Return each domain's version. Inlined nodes may need one that only their function imports."""
    imports = [*(item for f in proto.functions for item in f.opset_import), *proto.opset_import]
    return {"": 1} | {domain_of(item.domain): item.version for item in imports}


def read_editable(path: Path, most_bytes: int = SMALL_BYTES) -> tuple[ModelProto, dict[str, int]]:
    """Return a whole file, inlined, and its opsets. External tensors up to a size are read in."""
    stored = parse_model(path.read_bytes())
    proto = inline_functions(stored)
    attach_external_data(proto, path, most_bytes)
    return proto, _opsets_of(stored)


def read_onnx(path: Path, request: ShapeRequest) -> Model:
    """Read the graph at the requested shapes."""
    stored = read_skeleton(path)
    opsets = _opsets_of(stored)
    proto = inline_functions(stored)
    external_files = attach_external_data(proto, path, required=False)
    if ML in opsets:
        lift_weights(proto.graph)

    # An input with an initializer is a weight: before IR version 4, every weight was listed so.
    weights = {tensor.name for tensor in proto.graph.initializer}
    weights |= {sparse.values.name for sparse in proto.graph.sparse_initializer}
    inputs = [
        (as_text(i.name), *declared_type(i.type))
        for i in proto.graph.input
        if i.name not in weights
    ]
    resolution = resolve([DeclaredInput(name, dims) for name, _, dims in inputs], request)
    types = [
        TensorType(dtype, shape)
        for (_, dtype, _), shape in zip(inputs, resolution.shapes, strict=True)
    ]
    graph = GraphReader(opsets, resolution).read(proto.graph, types).graph
    by_output = node_aliases(stored, proto.graph)
    firsts = ((n, next(filter(None, n.outputs), None)) for n in graph.nodes) if by_output else ()
    aliases = {n: by_output[first.name] for n, first in firsts if first and first.name in by_output}
    dynamic = (name for name, _, dims in inputs if not all(isinstance(d, int) for d in dims or ()))
    return Model(
        path,
        "onnx",
        graph,
        resolution,
        external_files=external_files,
        node_aliases=aliases,
        dynamic_inputs=frozenset(dynamic),
    )

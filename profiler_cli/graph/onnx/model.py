"""Read an ONNX file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from onnx.onnx_ml_pb2 import ModelProto

from profiler_cli.graph.dimensions import DeclaredInput, Resolution, ShapeRequest, Values
from profiler_cli.graph.model import ML, RANDOM_RANGES_KEY, Graph, Model, Node
from profiler_cli.graph.onnx.aliases import node_aliases
from profiler_cli.graph.onnx.external import attach_external_data
from profiler_cli.graph.onnx.functions import inline_functions
from profiler_cli.graph.onnx.reader import GraphReader
from profiler_cli.graph.onnx.skeleton import SMALL_BYTES, parse_model, read_skeleton
from profiler_cli.graph.onnx.trace import Trace
from profiler_cli.graph.onnx.types import TensorType, as_text, declared_type, domain_of
from profiler_cli.graph.solving import Read, read_solved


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
    inputs, read = _open(path)
    return read_solved(inputs, request, read)


def read_as_run(model: Model, values: Mapping[int, Values], trace: Trace) -> Model:
    """Read a model again, with what occurred in a run whose small inputs had these values."""
    _, read = _open(model.path, trace)
    # The resolution of a rewritten copy has the shapes of the original.
    shapes = tuple(tensor.dims for tensor in model.graph.inputs)
    found = read(replace(model.resolution, shapes=shapes, values=values, chosen=False))
    return replace(model, graph=found.graph, node_aliases=found.node_aliases)


def _open(path: Path, trace: Trace | None = None) -> tuple[list[DeclaredInput], Read]:
    stored = read_skeleton(path)
    opsets = _opsets_of(stored)
    proto = inline_functions(stored)
    external_files = attach_external_data(proto, path, required=False)
    if ML in opsets:
        from profiler_cli.graph.onnx.classical import lift_weights

        lift_weights(proto.graph)

    # An input with an initializer is a weight: before IR version 4, every weight was listed so.
    weights = {tensor.name for tensor in proto.graph.initializer}
    weights |= {sparse.values.name for sparse in proto.graph.sparse_initializer}
    inputs = [
        (as_text(i.name), *declared_type(i.type))
        for i in proto.graph.input
        if i.name not in weights
    ]
    by_output = node_aliases(stored, proto.graph)
    dynamic = [name for name, _, dims in inputs if not all(isinstance(d, int) for d in dims or ())]

    def read(resolution: Resolution) -> Model:
        types = [
            TensorType(dtype, shape, elements=resolution.steering(position, dtype))
            for position, ((_, dtype, _), shape) in enumerate(
                zip(inputs, resolution.shapes, strict=True)
            )
        ]
        graph = GraphReader(opsets, resolution).read(proto.graph, types, trace=trace).graph
        return Model(
            path,
            "onnx",
            graph,
            resolution,
            external_files=external_files,
            node_aliases=_aliases(graph, by_output),
            dynamic_inputs=frozenset(dynamic),
            has_random_ranges=any(p.key == RANDOM_RANGES_KEY for p in stored.metadata_props),
        )

    return [DeclaredInput(name, dims) for name, _, dims in inputs], read


def _aliases(graph: Graph, by_output: Mapping[str, str]) -> dict[Node, str]:
    firsts = ((n, next(filter(None, n.outputs), None)) for n in graph.nodes) if by_output else ()
    return {n: by_output[first.name] for n, first in firsts if first and first.name in by_output}

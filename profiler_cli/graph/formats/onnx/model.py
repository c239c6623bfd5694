"""Read an ONNX file."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from onnx.onnx_cpp2py_export import inliner
from onnx.onnx_ml_pb2 import FunctionProto, GraphProto, ModelProto, NodeProto

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.onnx import protos
from profiler_cli.graph.formats.onnx.reader import OnnxGraphReader
from profiler_cli.graph.formats.onnx.skeleton import (
    SMALL_BYTES,
    attach_external_data,
    parse_model,
    read_skeleton,
)
from profiler_cli.graph.ir.dimensions import DeclaredInput, Resolution, ShapeRequest, Values
from profiler_cli.graph.ir.model import ML, RANDOM_RANGES_KEY, Graph, Model, Node, check_nodes
from profiler_cli.graph.ir.solving import ReadAtShapes, read_solved

_FunctionKey = tuple[str, str, str]
_WITH_BODIES = ("If", "Loop", "Scan")


def inline_functions(model: ModelProto) -> ModelProto:
    """Replace each call of a local function by its nodes."""
    if not model.functions:
        return model
    functions = _local_functions(model)
    check_nodes(_expanded_size(model.graph.node, functions, {}, depth=0))
    # The inliner drops an attribute that a call leaves to the function's default.
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in protos.walk_nodes(nodes):
            if function := functions.get(_key(node)):
                given = {attribute.name for attribute in node.attribute}
                node.attribute.extend(a for a in function.attribute_proto if a.name not in given)
    try:
        return parse_model(inliner.inline_local_functions(model.SerializeToString(), False))
    except Exception as error:  # the C++ library raises several unrelated types
        if "Unable to parse" in str(error):  # its protobuf stops at 100 nested messages
            raise InputError(
                "it has local functions, which ONNX cannot expand where subgraphs nest more than "
                "30 deep. Flatten the control flow, or export it without functions."
            ) from error
        raise InputError(f"its local functions are not valid: {error}") from error


def inlined_sizes(model: ModelProto) -> Iterator[int]:
    """Yield the number of nodes that each of the main graph's becomes."""
    functions = _local_functions(model)

    def size(node: NodeProto) -> int:
        function = functions.get(_key(node))
        return 1 if function is None else sum(map(size, function.node))

    return map(size, model.graph.node)


def _local_functions(model: ModelProto) -> dict[_FunctionKey, FunctionProto]:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def _key(node: NodeProto) -> _FunctionKey:
    return node.domain, node.op_type, node.overload


def _expanded_size(
    nodes: Iterable[NodeProto],
    functions: dict[_FunctionKey, FunctionProto],
    sizes: dict[_FunctionKey, int],
    depth: int,
) -> int:
    calls = Counter(map(_key, protos.walk_nodes(nodes, depth)))
    for key in calls:
        if key in functions and key not in sizes:
            sizes[key] = _expanded_size(functions[key].node, functions, sizes, depth + 1)
    # Expanding a call takes time even when its function is empty.
    return sum(count * (sizes.get(key) or 1) for key, count in calls.items())


def node_aliases(model: ModelProto, inlined: GraphProto) -> dict[str, str]:
    """Return Model Explorer's node names, by first output. Inlined nodes get their call's name."""
    nodes = model.graph.node
    if not model.functions and len({node.name for node in nodes} - {""}) == len(nodes):
        return {}
    names = zip(_distinct_names(model.graph, Counter()), inlined_sizes(model), strict=True)
    shown = [name for name, size in names for _ in range(size)]
    if len(shown) != len(inlined.node):
        return {}
    return {
        protos.as_text(protos.first_output(node)): name
        for name, node in zip(shown, inlined.node, strict=True)
        if name != node.name
    }


def _distinct_names(graph: GraphProto, suffixes: Counter[str]) -> list[str]:
    """onnx-ir numbers the repeats of a name, and takes `node` for a missing one."""
    names: dict[str, None] = {}
    for node in graph.node:
        name = stem = protos.as_text(node.name) or "node"
        while name in names:
            suffixes[stem] += 1
            name = f"{stem}_{suffixes[stem]}"
        names[name] = None
        if node.op_type in _WITH_BODIES:
            for body in protos.subgraphs(node):  # a body has its own names, but shares the suffixes
                _distinct_names(body, suffixes)
    return list(names)


def _opset_versions(proto: ModelProto) -> dict[str, int]:
    """Return each domain's version. Inlined nodes may need one that only their function imports."""
    imports = [*(item for f in proto.functions for item in f.opset_import), *proto.opset_import]
    return {"": 1} | {protos.canonical_domain(item.domain): item.version for item in imports}


def read_editable(path: Path, max_bytes: int = SMALL_BYTES) -> tuple[ModelProto, dict[str, int]]:
    """Return a whole file, inlined, and its opsets. External tensors up to a size are read in."""
    stored = parse_model(path.read_bytes())
    proto = inline_functions(stored)
    attach_external_data(proto, path, max_bytes)
    return proto, _opset_versions(stored)


def read_onnx(path: Path, request: ShapeRequest) -> Model:
    """Read the graph at the requested shapes."""
    inputs, read = _open(path)
    return read_solved(inputs, request, read)


def read_as_run(model: Model, values: Mapping[int, Values], trace: protos.Trace) -> Model:
    """Read a model again, with what occurred in a run whose small inputs had these values."""
    _, read = _open(model.path, trace)
    # The resolution of a rewritten copy has the shapes of the original.
    shapes = tuple(tensor.dims for tensor in model.graph.inputs)
    found = read(replace(model.resolution, shapes=shapes, values=values, chosen=False))
    return replace(model, graph=found.graph, node_aliases=found.node_aliases)


def _open(
    path: Path, trace: protos.Trace | None = None
) -> tuple[list[DeclaredInput], ReadAtShapes]:
    stored = read_skeleton(path)
    opsets = _opset_versions(stored)
    proto = inline_functions(stored)
    external_files = attach_external_data(proto, path, required=False)
    if ML in opsets:
        from profiler_cli.graph.formats.onnx.classical import lift_weights

        lift_weights(proto.graph)

    # An input with an initializer is a weight: before IR version 4, every weight was listed so.
    weights = {tensor.name for tensor in proto.graph.initializer}
    weights |= {sparse.values.name for sparse in proto.graph.sparse_initializer}
    inputs = [
        (protos.as_text(i.name), *protos.declared_type(i.type))
        for i in proto.graph.input
        if i.name not in weights
    ]
    by_output = node_aliases(stored, proto.graph)
    dynamic = [name for name, _, dims in inputs if not all(isinstance(d, int) for d in dims or ())]

    def read(resolution: Resolution) -> Model:
        types = [
            protos.TensorType(dtype, shape, elements=resolution.steering(position, dtype))
            for position, ((_, dtype, _), shape) in enumerate(
                zip(inputs, resolution.shapes, strict=True)
            )
        ]
        graph = OnnxGraphReader(opsets, resolution).read(proto.graph, types, trace=trace).graph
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

"""A model's local functions, which are expanded before its graph is read."""

from collections import Counter
from collections.abc import Iterable, Iterator

from onnx.onnx_cpp2py_export import inliner
from onnx.onnx_ml_pb2 import FunctionProto, ModelProto, NodeProto

from profiler_cli.errors import InputError
from profiler_cli.graph.limits import check_nodes
from profiler_cli.graph.onnx.skeleton import parse_model
from profiler_cli.graph.onnx.structure import walk_nodes

_FunctionKey = tuple[str, str, str]


def inline_functions(model: ModelProto) -> ModelProto:
    """Replace each call of a local function by its nodes."""
    if not model.functions:
        return model
    functions = _functions_of(model)
    check_nodes(_expanded_size(model.graph.node, functions, {}, depth=0))
    # The inliner drops an attribute that a call leaves to the function's default.
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in walk_nodes(nodes):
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
    functions = _functions_of(model)

    def size(node: NodeProto) -> int:
        function = functions.get(_key(node))
        return 1 if function is None else sum(map(size, function.node))

    return map(size, model.graph.node)


def _functions_of(model: ModelProto) -> dict[_FunctionKey, FunctionProto]:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def _key(node: NodeProto) -> _FunctionKey:
    return node.domain, node.op_type, node.overload


def _expanded_size(
    nodes: Iterable[NodeProto],
    functions: dict[_FunctionKey, FunctionProto],
    sizes: dict[_FunctionKey, int],
    depth: int,
) -> int:
    calls = Counter(map(_key, walk_nodes(nodes, depth)))
    for key in calls:
        if key in functions and key not in sizes:
            sizes[key] = _expanded_size(functions[key].node, functions, sizes, depth + 1)
    # Expanding a call takes time even when its function is empty.
    return sum(count * (sizes.get(key) or 1) for key, count in calls.items())

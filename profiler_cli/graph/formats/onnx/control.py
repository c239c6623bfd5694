"""ONNX's If, Loop and Scan: their bodies, trip counts and output shapes."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from onnx.onnx_ml_pb2 import AttributeProto, GraphProto, NodeProto

from profiler_cli.graph.formats.onnx.protos import (
    NodeRun,
    TensorType,
    Trace,
    declared_type,
    locate_nodes,
)
from profiler_cli.graph.formats.onnx.values import Value, content, scalar
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dimensions import ShapeClashError
from profiler_cli.graph.ir.dtypes import INDEX_TYPES
from profiler_cli.graph.ir.loops import Scalar, ScalarProgram, State, Trips, count_trips, is_counter

# Exporters write a `while` loop as one of 2**63 - 1 or 2**31 - 1 trips.
_NO_LIMIT = 2**31 - 1
_MAX_UNROLLED = 20_000  # nodes
#: Unrolling reads a body again, so each loop around another doubles the work.
_UNROLLED_LEVELS = 4
_BRANCHES = ("else_branch", "then_branch")


class Subgraph(NamedTuple):
    """A body that has been read."""

    graph: ir.Graph
    inputs: list[Value]
    outputs: list[Value]
    #: Every value that it defines or reads.
    values: Mapping[ir.Tensor, Value]


class ReadBody(Protocol):
    """Reads a body. Each input is a value of the enclosing graph, or the type of a new one."""

    def __call__(
        self, proto: GraphProto, inputs: Sequence[Value | TensorType], *, trace: Trace | None = None
    ) -> Subgraph: ...


@dataclass(frozen=True, slots=True)
class NodeOutcome:
    """A node's output types, and what else was found while it was read."""

    types: Sequence[TensorType]
    gap: ir.Gap | None = None
    bodies: tuple[ir.Body, ...] = ()
    #: The values that its outputs come from, other than its inputs.
    results: Sequence[Value] = ()
    #: What is known of the node besides the attributes in the file.
    attributes: Mapping[str, ir.Attribute] = field(default_factory=dict)


def _read_if(
    node: NodeProto, inputs: Sequence[Value | None], read: ReadBody, call: NodeRun | None
) -> NodeOutcome:
    """Read the branch that is taken. When data decides, read each that can take the shapes."""
    graphs = {attribute.name: attribute.g for attribute in node.attribute}
    if call is not None:
        # A branch that only returns a constant leaves no trace.
        names = (name for name in _BRANCHES if not any(locate_nodes(graphs[name])))
        if name := call.body or next(names, None):
            return _taken(read(graphs[name], (), trace=call.runs[0] if call.runs else None))
    taken = None if inputs[0] and inputs[0].bounded else scalar(inputs[0])
    if taken is not None:
        return _taken(read(graphs[_BRANCHES[bool(taken)]], ()))
    possible, clashes = {}, []
    for condition in (True, False):
        try:
            possible[condition] = read(graphs[_BRANCHES[condition]], ())
        except ShapeClashError as clash:
            clashes.append(clash)
    if not possible:
        raise clashes[0]
    if clashes:
        ((condition, branch),) = possible.items()
        return replace(_taken(branch), gap=ir.ONE_BRANCH_FITS, attributes={"needs": int(condition)})
    one, other = possible.values()
    return NodeOutcome(
        [_larger(a.type, b.type) for a, b in zip(one.outputs, other.outputs, strict=True)],
        ir.BRANCH_BY_DATA,
        (ir.Body(one.graph), ir.Body(other.graph)),
        one.outputs + other.outputs,
    )


def _taken(branch: Subgraph) -> NodeOutcome:
    types = [value.type for value in branch.outputs]
    return NodeOutcome(types, bodies=(ir.Body(branch.graph),), results=branch.outputs)


def _read_loop(
    node: NodeProto, inputs: Sequence[Value | None], read: ReadBody, call: NodeRun | None
) -> NodeOutcome:
    """Read a Loop, whose inputs are a trip limit, a condition and the values that it carries."""
    graph = _attribute(node, "body").g
    carried = [value for value in inputs[2:] if value]
    counters = (
        TensorType("int64", _scalar_shape(graph, 0)),
        TensorType("bool", _scalar_shape(graph, 1)),
    )
    if call is not None and (replayed := _replay(graph, read, counters, carried, call.runs)):
        return replayed
    try:
        body, types, gap = _read_repeated(graph, read, counters, carried, (), first_output=1)
    except ShapeClashError:
        if 0 not in map(scalar, inputs[:2]):
            raise
        return _without_trips(graph, carried)
    trips = _loop_trips(body, inputs[0], inputs[1], carried)
    stacked = [_stacked(value, 0, trips.count) for value in body.outputs[1 + len(carried) :]]
    bodies = (ir.Body(body.graph, trips.count),)
    rolled = NodeOutcome(types + stacked, gap or trips.gap, bodies, body.outputs)
    is_open = gap or _has_unknowns(body.graph)
    if trips.count and is_open and _loop_levels(body.graph) < _UNROLLED_LEVELS:
        return _unroll(graph, read, counters, carried, trips) or rolled
    return rolled


def _read_scan(
    node: NodeProto, inputs: Sequence[Value | None], read: ReadBody, call: NodeRun | None
) -> NodeOutcome:
    """Read a Scan, which runs its body once for each slice of its last inputs."""
    given = [value for value in inputs if value]
    split = len(given) - _attribute(node, "num_scan_inputs").i
    lists = {attribute.name: attribute.ints for attribute in node.attribute}
    slices, length = [], None
    for value, axis in zip(given[split:], _axes(lists.get("scan_input_axes")), strict=False):
        shape = None if value.tensor.shape is None else list(value.tensor.shape)
        size = shape.pop(axis) if shape else None
        length = size if length is None else length
        slices.append(TensorType(value.tensor.dtype, None if shape is None else tuple(shape)))
    graph = _attribute(node, "body").g
    body, types, gap = _read_repeated(graph, read, (), given[:split], slices, first_output=0)
    scanned = zip(body.outputs[split:], _axes(lists.get("scan_output_axes")), strict=False)
    types += [_stacked(value, axis, length) for value, axis in scanned]
    gap = gap or Trips(length, certain=True).gap
    return NodeOutcome(types, gap, (ir.Body(body.graph, length),), body.outputs)


CONTROL_FLOW = {"If": _read_if, "Loop": _read_loop, "Scan": _read_scan}


def _read_repeated(
    graph: GraphProto,
    read: ReadBody,
    before: Sequence[TensorType],
    carried: list[Value],
    after: Sequence[TensorType],
    first_output: int,
) -> tuple[Subgraph, list[TensorType], ir.Gap | None]:
    """Read a body at shapes that hold on every trip, and return the carried values' types."""
    unchanged = _unchanged(graph, len(before), first_output, len(carried))
    types, gap = [value.type for value in carried], None
    while True:
        bound = [v if same else t for v, t, same in zip(carried, types, unchanged, strict=True)]
        body = read(graph, [*before, *bound, *after])
        results = body.outputs[first_output:]
        widened = [_common(start, end.type) for start, end in zip(types, results, strict=False)]
        if widened == types:
            return body, types, gap
        types, gap = widened, ir.CHANGING_SHAPE


def _unchanged(graph: GraphProto, first_input: int, first_output: int, count: int) -> list[bool]:
    """Flag the carried values that a body returns unchanged. They stay the outer tensor."""
    copies = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    results = [output.name for output in graph.output[first_output : first_output + count]]
    return [
        graph.input[first_input + i].name in (result, copies.get(result))
        for i, result in enumerate(results)
    ]


def _unroll(
    graph: GraphProto,
    read: ReadBody,
    counters: tuple[TensorType, TensorType],
    carried: list[Value],
    trips: Trips,
) -> NodeOutcome | None:
    """Read a body once a trip, for shapes that follow the counter or grow, if that settles them."""
    unchanged, count = _unchanged(graph, 2, 1, len(carried)), trips.count or 0
    bodies, current, slices = [], carried, []
    for trip in range(count):
        numbered = [replace(t, elements=(n,)) for t, n in zip(counters, (trip, 1), strict=True)]
        pairs = zip(carried, current, unchanged, strict=True)
        body = read(graph, numbered + [a if same else _carried_type(b) for a, b, same in pairs])
        if _has_unknowns(body.graph) or count * len(list(body.graph.walk())) > _MAX_UNROLLED:
            return None
        bodies.append(ir.Body(body.graph, trip=trip))
        current = body.outputs[1 : 1 + len(carried)]
        slices.append(body.outputs[1 + len(carried) :])
    if any(len({value.tensor.shape for value in row}) > 1 for row in zip(*slices, strict=True)):
        return None
    types = [value.type for value in current] + [_stacked(v, 0, count) for v in slices[0]]
    return NodeOutcome(types, trips.gap, tuple(bodies), current + slices[0])


def _replay(
    graph: GraphProto,
    read: ReadBody,
    counters: tuple[TensorType, TensorType],
    carried: list[Value],
    runs: Sequence[Trace],
) -> NodeOutcome | None:
    """Read a body once for each stretch of trips that had the same shapes in a run."""
    size = sum(1 for _ in locate_nodes(graph))
    if not runs:
        return _without_trips(graph, carried) if size else None
    unchanged = _unchanged(graph, 2, 1, len(carried))
    bodies: list[ir.Body] = []
    current, last = carried, None
    for trip, trace in enumerate(runs):
        types = [value.type for value in current]
        if (types, trace) == last:
            bodies[-1] = replace(bodies[-1], repeats=(bodies[-1].repeats or 0) + 1)
            continue
        if len(bodies) * size > _MAX_UNROLLED:
            return None
        bound = [v if same else t for v, t, same in zip(carried, types, unchanged, strict=True)]
        body = read(graph, [*counters, *bound], trace=trace)
        bodies.append(ir.Body(body.graph, trip=trip))
        current, last = body.outputs[1 : 1 + len(carried)], (types, trace)
    if len(bodies) == 1:
        bodies = [replace(bodies[0], trip=None)]
    stacked = [_stacked(value, 0, len(runs)) for value in body.outputs[1 + len(carried) :]]
    types = [value.type for value in current] + stacked
    return NodeOutcome(types, None, tuple(bodies), body.outputs)


def _without_trips(graph: GraphProto, carried: list[Value]) -> NodeOutcome:
    scanned = (declared_type(item.type)[0] for item in graph.output[1 + len(carried) :])
    types = [value.type for value in carried] + [TensorType(dtype, (0,)) for dtype in scanned]
    return NodeOutcome(types, bodies=(ir.Body(ir.Graph((), (), ()), repeats=0),))


def _carried_type(value: Value) -> TensorType:
    known = value.tensor.dtype in INDEX_TYPES and not value.bounded
    return replace(value.type, elements=content(value) if known else None)


def _has_unknowns(graph: ir.Graph) -> bool:
    return any(t and not ir.is_complete(t.shape) for node in graph.walk() for t in node.outputs)


def _loop_levels(graph: ir.Graph) -> int:
    """Count the loops that lie within one another."""
    levels = ((n.op == "Loop") + _loop_levels(b.graph) for n in graph.nodes for b in n.bodies)
    return max(levels, default=0)


def _loop_trips(
    body: Subgraph, max_trips: Value | None, condition: Value | None, carried: list[Value]
) -> Trips:
    limit = scalar(max_trips)
    limit = None if limit is None or limit >= _NO_LIMIT else max(limit, 0)
    if condition is None:
        return Trips(limit, certain=True)
    program = ScalarProgram(body.graph, lambda tensor: scalar(body.values.get(tensor)))
    tensors = [value.tensor for value in body.inputs]
    # An iteration number that nothing reads stays 0, so that an unchanging state shows at once.
    step = int(tensors[0] in program.reads)

    def advance(state: State) -> tuple[Scalar, State]:
        iteration = state[0] or 0
        outputs = program.run(dict(zip(tensors, (iteration, True, *state[1:]), strict=True)))
        return outputs[0], (iteration + step, *outputs[1 : len(state)])

    start = (0, *(scalar(value) if is_counter(value.tensor) else None for value in carried))
    trips = count_trips(scalar(condition), start, advance, limit)
    limit_is_data = max_trips is not None and scalar(max_trips) is None
    return replace(trips, certain=False) if limit_is_data else trips


def _attribute(node: NodeProto, name: str) -> AttributeProto:
    return {attribute.name: attribute for attribute in node.attribute}[name]


def _axes(given: Sequence[int] | None) -> Iterable[int]:
    return given or itertools.repeat(0)


def _scalar_shape(graph: GraphProto, position: int) -> ir.Shape:
    """Some exporters give a loop's counter and condition the shape [1]."""
    return (1,) if declared_type(graph.input[position].type)[1] == (1,) else ()


def _stacked(value: Value, axis: int, count: int | None) -> TensorType:
    shape = value.tensor.shape
    if shape is None:
        return TensorType(value.tensor.dtype)
    axis %= len(shape) + 1
    return TensorType(value.tensor.dtype, (*shape[:axis], count, *shape[axis:]))


def _common(one: TensorType, other: TensorType) -> TensorType:
    """Return the sizes on which two types agree."""
    if one.shape is None or other.shape is None or len(one.shape) != len(other.shape):
        return TensorType(one.dtype)
    if one.items != other.items:
        return TensorType(one.dtype)
    shape = tuple(a if a == b else None for a, b in zip(one.shape, other.shape, strict=True))
    return replace(one, shape=shape)


def _larger(one: TensorType, other: TensorType) -> TensorType:
    """Return a type that has room for either."""
    common = _common(one, other)
    if common.shape is None or not (ir.is_complete(one.shape) and ir.is_complete(other.shape)):
        return common
    pairs = zip(one.shape or (), other.shape or (), strict=True)
    return replace(common, shape=tuple(max(a or 0, b or 0) for a, b in pairs))

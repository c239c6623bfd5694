"""TFLite's operators that run subgraphs: their bodies, trip counts and results."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from profiler_cli.graph.formats.tflite.flatbuffer import StoredGraph, StoredOperator
from profiler_cli.graph.formats.tflite.values import BoundOperator, KnownValues
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.loops import Scalar, ScalarProgram, State, Trips, count_trips

#: For all the loops of a model that are read trip by trip.
_MAX_UNROLLED_NODES = 20_000
_LOOP = ("cond_subgraph_index", "body_subgraph_index")
#: The options that name the subgraphs which an operator runs.
_CALLS = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "STABLEHLO_CASE": ("branch_subgraph_indices",),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
    "STABLEHLO_WHILE": _LOOP,
    "WHILE": _LOOP,
}


class SubgraphTensor(NamedTuple):
    """An input that is a subgraph's own tensor."""

    shape: ir.Shape
    #: The tensor whose value it has.
    source: ir.Tensor | None = None
    #: Its value, where the user gave one.
    elements: Sequence[float] | None = None


#: Reads a subgraph. Each input is a tensor of the enclosing graph, or a new one.
_Read = Callable[[int, Sequence[ir.Tensor | SubgraphTensor]], ir.Graph]


class Control(NamedTuple):
    """The bodies that an operator runs, and what follows from them."""

    bodies: tuple[ir.Body, ...]
    gap: ir.Gap | None
    #: Its output shapes, as far as they follow from its bodies.
    shapes: Sequence[ir.Shape]
    #: The tensors whose values its outputs have, where that is certain.
    results: Sequence[ir.Tensor | None] = ()
    #: What is known of the operator besides the options in the file.
    attributes: Mapping[str, ir.Attribute] = {}


def check_calls(graphs: Sequence[StoredGraph], first: int) -> None:
    """Reject calls that nest or multiply past a limit, before any of them is read."""

    @cache
    def size(index: int, depth: int) -> int:
        ir.check_depth(depth)
        operators = graphs[index].operators
        inner = (each for operator in operators for each in called(operator))
        return len(operators) + sum(size(each, depth + 1) for each in inner)

    ir.check_nodes(size(first, 0))


def called(operator: StoredOperator) -> list[int]:
    """Return the subgraphs that an operator may run."""
    names = _CALLS.get(operator.op, ()) if operator.domain == ir.TFLITE else ()
    options = (operator.options.get(name, 0) for name in names)
    return [int(i) for each in options for i in (each if isinstance(each, tuple) else [each])]


def is_loop(operator: StoredOperator) -> bool:
    """Return whether an operator may run its subgraphs many times."""
    return _CALLS.get(operator.op) == _LOOP


class ControlReader:
    """Reads the bodies in one model."""

    def __init__(self, graphs: Sequence[StoredGraph], values: KnownValues) -> None:
        self._graphs, self._values = graphs, values
        self._unrolled_nodes = 0

    def read(self, call: BoundOperator, read: _Read, seen: int | None) -> Control | None:
        """Return None for an operator with no bodies. `seen` is its trips in a run, if any."""
        operator = call.operator
        if not (indices := called(operator)):
            return None
        inputs = [tensor for tensor in call.inputs if tensor]
        if is_loop(operator):
            return self._read_loop(indices, inputs, read, seen)
        if operator.op == "STABLEHLO_COMPOSITE":
            return _read_one_of(indices, inputs, read)
        if (choice := self._values.scalar(inputs[0])) is not None:
            position = int(not choice) if operator.op == "IF" else choice
            indices = [indices[position if 0 <= position < len(indices) else -1]]
        return _read_one_of(indices, inputs[1:], read)

    def _read_loop(
        self, indices: Sequence[int], inputs: list[ir.Tensor], read: _Read, seen: int | None
    ) -> Control:
        condition, body = indices
        stored = self._graphs[body]
        # What the body hands back untouched, as it does with weights, stays the outer tensor.
        changing = [a != b for a, b in zip(stored.inputs, stored.outputs, strict=True)]
        pairs = list(zip(inputs, changing, strict=True))
        bound = [SubgraphTensor(tensor.shape) if changes else tensor for tensor, changes in pairs]
        test, step = read(condition, bound), read(body, bound)
        trips, results = self._count(test, step, inputs, changing, seen)

        is_steady = [tensor.shape for tensor in inputs] == [t.shape for t in step.outputs]
        outputs = (t for graph in (test, step) for node in graph.walk() for t in node.outputs if t)
        is_settled = is_steady and all(ir.is_complete(tensor.shape) for tensor in outputs)
        has_gap = trips.gap or any(node.gap for node in step.walk() if node.bodies)
        if has_gap or not is_settled:
            known_count = trips.count if trips.certain else None
            if unrolled := self._unroll(indices, inputs, changing, known_count, read):
                return unrolled
        tests = None if trips.count is None else trips.count + 1
        bodies = ir.Body(test, tests, None, condition), ir.Body(step, trips.count, None, body)
        if is_steady:
            return Control(bodies, trips.gap, [tensor.shape for tensor in inputs], results)
        # A size that the first trip leaves alone may follow one that it changes.
        unknown = [t.shape and (None,) * len(t.shape) if c else t.shape for t, c in pairs]
        return Control(bodies, ir.CHANGING_SHAPE, unknown)

    def _count(
        self,
        test: ir.Graph,
        step: ir.Graph,
        inputs: list[ir.Tensor],
        changing: Sequence[bool],
        seen: int | None,
    ) -> tuple[Trips, list[ir.Tensor | None]]:
        """Run a loop's counters. Return its trips, and tensors with the values that it leaves."""
        positions = [position for position, changes in enumerate(changing) if changes]
        tester, stepper = (ScalarProgram(graph, self._values.scalar) for graph in (test, step))
        states = [tuple(self._values.scalar(inputs[position]) for position in positions)]

        def proceeds(state: State) -> Scalar:
            return tester.run(dict(zip(test.inputs, state, strict=True)))[0]

        def advance(state: State) -> tuple[Scalar, State]:
            outputs = stepper.run(dict(zip(step.inputs, state, strict=True)))
            states.append(tuple(outputs[position] for position in positions))
            return proceeds(states[-1]), states[-1]

        trips = count_trips(proceeds(states[0]), states[0], advance)
        if seen is not None and not (trips.certain and trips.count is not None):
            trips = Trips(seen, certain=True)
        results = [None if changes else t for t, changes in zip(inputs, changing, strict=True)]
        if trips.certain and trips.count is not None and trips.count < len(states):
            for position, value in zip(positions, states[trips.count], strict=True):
                if value is not None:
                    start = inputs[position]
                    result = results[position] = ir.Tensor("", start.dtype, start.shape)
                    self._values.set_elements(result, [value])
        return trips, results

    def _unroll(
        self,
        indices: Sequence[int],
        inputs: list[ir.Tensor],
        changing: Sequence[bool],
        count: int | None,
        read: _Read,
    ) -> Control | None:
        """Read each trip with the shapes and values that it gets, if the trips are known."""
        condition, body = indices
        nodes = 1 + sum(len(self._graphs[index].operators) for index in indices)
        bodies: list[ir.Body] = []
        carried: Sequence[ir.Tensor] = inputs
        for trip in range(_MAX_UNROLLED_NODES):
            if self._unrolled_nodes + nodes * max(1, (count or 0) - trip) > _MAX_UNROLLED_NODES:
                break
            self._unrolled_nodes += nodes
            pairs = zip(carried, changing, strict=True)
            bound = [SubgraphTensor(t.shape, t) if changes else t for t, changes in pairs]
            test = read(condition, bound)
            bodies.append(ir.Body(test, trip=trip, subgraph=condition))
            # The count may rest on the first trip's shapes, so the condition overrides it.
            proceeds = self._values.scalar(test.outputs[0])
            if proceeds is None and count is not None:
                proceeds = trip < count
            if proceeds is None:
                break
            if not proceeds:
                return Control(tuple(bodies), None, [tensor.shape for tensor in carried], carried)
            step = read(body, bound)
            bodies.append(ir.Body(step, trip=trip, subgraph=body))
            carried = step.outputs
            if not all(ir.is_complete(tensor.shape) for tensor in carried):
                break
        return None


def _read_one_of(indices: Sequence[int], inputs: list[ir.Tensor], read: _Read) -> Control:
    graphs = [read(index, inputs) for index in indices]
    bodies = tuple(ir.Body(g, subgraph=i) for g, i in zip(graphs, indices, strict=True))
    fitting = [g for g in graphs if not any(node.gap and node.gap.rejection for node in g.walk())]
    if len(fitting) == 1 < len(graphs):
        shapes, needs = [t.shape for t in fitting[0].outputs], int(fitting[0] is graphs[0])
        fitted = bodies[graphs.index(fitting[0])]
        return Control((fitted,), ir.ONE_BRANCH_FITS, shapes, attributes={"needs": needs})
    if len(graphs) == 1:
        return Control(bodies, None, [t.shape for t in graphs[0].outputs], graphs[0].outputs)
    results = zip(*(graph.outputs for graph in graphs), strict=True)
    return Control(bodies, ir.BRANCH_BY_DATA, [_shared_shape(*tensors) for tensors in results])


def _shared_shape(*tensors: ir.Tensor) -> ir.Shape:
    """Return the sizes on which some tensors agree."""
    shapes = [tensor.shape for tensor in tensors if tensor.shape is not None]
    if len(shapes) < len(tensors) or len(set(map(len, shapes))) > 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True))

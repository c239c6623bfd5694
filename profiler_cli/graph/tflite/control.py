"""TFLite's operators that run subgraphs: their bodies and trip counts."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from profiler_cli.graph.limits import check_depth, check_nodes
from profiler_cli.graph.loops import Scalar, ScalarProgram, State, count_trips
from profiler_cli.graph.model import (
    BRANCH_BY_DATA,
    CHANGING_SHAPE,
    TFLITE,
    Body,
    Gap,
    Graph,
    Shape,
    Tensor,
)
from profiler_cli.graph.tflite.flatbuffer import StoredGraph, StoredOperator

_LOOP = ("cond_subgraph_index", "body_subgraph_index")
#: The options that name the subgraphs which an operator runs.
_CALLS = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "STABLEHLO_CASE": ("branch_subgraph_indices",),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
    "STABLEHLO_WHILE": _LOOP,
    "WHILE": _LOOP,
}


class Subgraphs(NamedTuple):
    """The ways into a model's subgraphs."""

    stored: Sequence[StoredGraph]
    #: Reads one. Each input is a tensor of the enclosing graph, or the shape of a new one.
    read: Callable[[int, Sequence[Tensor | Shape]], Graph]
    constant: Callable[[Tensor], Scalar]


class Control(NamedTuple):
    """What an operator runs."""

    bodies: tuple[Body, ...] = ()
    gap: Gap | None = None
    #: Its output shapes, where they follow from its bodies.
    shapes: Sequence[Shape] | None = None


def check_calls(graphs: Sequence[StoredGraph], first: int) -> None:
    """Refuse calls that nest or multiply past a limit, before any of them is read."""

    @cache
    def size(index: int, depth: int) -> int:
        check_depth(depth)
        operators = graphs[index].operators
        called = (each for operator in operators for each in _called(operator))
        return len(operators) + sum(size(each, depth + 1) for each in called)

    check_nodes(size(first, 0))


def read_control(
    operator: StoredOperator, operands: Sequence[Tensor | None], subgraphs: Subgraphs
) -> Control:
    """Read the bodies of an operator."""
    inputs, called = [tensor for tensor in operands if tensor], _called(operator)
    match operator.op if called else None:
        case "WHILE" | "STABLEHLO_WHILE":
            return _read_while(called, inputs, subgraphs)
        case "STABLEHLO_COMPOSITE":
            return _read_one_of(called, inputs, subgraphs)
        case "STABLEHLO_CASE":
            return _read_one_of(called, inputs[1:], subgraphs)
        case "IF":
            taken = subgraphs.constant(inputs[0])
            possible = called if taken is None else [called[not taken]]
            return _read_one_of(possible, inputs[1:], subgraphs)
    return Control()


def _called(operator: StoredOperator) -> list[int]:
    names = _CALLS.get(operator.op, ()) if operator.domain == TFLITE else ()
    options = (operator.options.get(name, 0) for name in names)
    return [int(i) for each in options for i in (each if isinstance(each, tuple) else [each])]


def _read_one_of(indices: Sequence[int], inputs: list[Tensor], subgraphs: Subgraphs) -> Control:
    bodies = tuple(Body(subgraphs.read(index, inputs)) for index in indices)
    return Control(bodies, BRANCH_BY_DATA if len(bodies) > 1 else None)


def _read_while(called: Sequence[int], inputs: list[Tensor], subgraphs: Subgraphs) -> Control:
    condition, body = called
    stored = subgraphs.stored[body]
    # What the body hands back untouched, as it does with weights, stays the outer tensor.
    unchanged = [a == b for a, b in zip(stored.inputs, stored.outputs, strict=True)]
    bound = [t if same else t.shape for t, same in zip(inputs, unchanged, strict=True)]
    test, step = subgraphs.read(condition, bound), subgraphs.read(body, bound)
    changing = [position for position, same in enumerate(unchanged) if not same]
    tester, stepper = (ScalarProgram(graph, subgraphs.constant) for graph in (test, step))

    def proceeds(state: State) -> Scalar:
        return tester.run(dict(zip(test.inputs, state, strict=True)))[0]

    def advance(state: State) -> tuple[Scalar, State]:
        outputs = stepper.run(dict(zip(step.inputs, state, strict=True)))
        state = tuple(outputs[position] for position in changing)
        return proceeds(state), state

    start = tuple(subgraphs.constant(inputs[position]) for position in changing)
    trips = count_trips(proceeds(start), start, advance)
    bodies = Body(test, None if trips.count is None else trips.count + 1), Body(step, trips.count)
    shapes = [tensor.shape for tensor in inputs]
    if shapes != [tensor.shape for tensor in step.outputs]:
        return Control(bodies, CHANGING_SHAPE)
    return Control(bodies, trips.gap, shapes)

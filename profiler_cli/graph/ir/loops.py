"""Find a loop's trip count by running the integer arithmetic of its condition, and nothing else.

A value that depends on data is None. `i < 10 and <data>` is then false after ten trips and
unknown before, which makes ten an upper bound.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from profiler_cli.graph.ir.dtypes import INDEX_TYPES
from profiler_cli.graph.ir.model import Gap, Graph, Node, Tensor, is_complete, operator_keys

Scalar = int | None
State = tuple[Scalar, ...]

_MAX_SIMULATED_TRIPS = 100_000


def _strict(function: Callable[..., int], arity: int = 2) -> Callable[..., Scalar]:
    return lambda *values: None if None in values[:arity] else function(*values[:arity])


def _both(left: Scalar, right: Scalar) -> Scalar:
    return 0 if 0 in (left, right) else None if None in (left, right) else 1


def _either(left: Scalar, right: Scalar) -> Scalar:
    return 1 if left or right else None if None in (left, right) else 0


_OPERATORS: dict[tuple[str, str], Callable[..., Scalar]] = {
    key: function
    for onnx, tflite, function in (
        ("Add", "ADD", _strict(operator.add)),
        ("Sub", "SUB", _strict(operator.sub)),
        ("Less", "LESS", _strict(operator.lt)),
        ("LessOrEqual", "LESS_EQUAL", _strict(operator.le)),
        ("Greater", "GREATER", _strict(operator.gt)),
        ("GreaterOrEqual", "GREATER_EQUAL", _strict(operator.ge)),
        ("Equal", "EQUAL", _strict(operator.eq)),
        ("", "NOT_EQUAL", _strict(operator.ne)),
        ("Not", "LOGICAL_NOT", _strict(operator.not_, 1)),
        ("And", "LOGICAL_AND", _both),
        ("Or", "LOGICAL_OR", _either),
        ("Identity Cast Reshape Squeeze Unsqueeze", "CAST RESHAPE SQUEEZE", _strict(int, 1)),
    )
    for key in operator_keys(onnx=onnx, tflite=tflite)
}


@dataclass(frozen=True, slots=True)
class Trips:
    """How often a loop's body runs."""

    count: int | None
    certain: bool

    @property
    def gap(self) -> Gap | None:
        """Why the loop's cost is not exact, or None if it is."""
        if self.count is None:
            return Gap("its trip count depends on data, so one pass is counted", by_data=True)
        if self.certain:
            return None
        return Gap(f"it may stop before its {self.count:,} trips", bounded=True, by_data=True)


class ScalarProgram:
    """The part of a graph that works on single integers and flags."""

    def __init__(self, graph: Graph, constant: Callable[[Tensor], Scalar]) -> None:
        self._outputs = graph.outputs
        self._nodes = [node for node in graph.nodes if _is_scalar_arithmetic(node)]
        self.reads = {t for node in self._nodes for t in node.inputs if t} | set(graph.outputs)
        self._constants = {t: constant(t) for t in self.reads if is_counter(t)}

    def run(self, inputs: Mapping[Tensor, Scalar]) -> State:
        """Return the graph's outputs, with None for those that depend on data."""
        values = {**self._constants, **inputs}
        for node in self._nodes:
            if self._constants.get(node.output()) is None:
                result = _OPERATORS[node.key](*(values.get(t) if t else None for t in node.inputs))
                flag = result is not None and node.output().dtype == "bool"
                values[node.output()] = bool(result) if flag else result
        return tuple(values.get(tensor) for tensor in self._outputs)


def count_trips(
    proceed: Scalar,
    state: State,
    advance: Callable[[State], tuple[Scalar, State]],
    limit: int | None = None,
) -> Trips:
    """Run `advance`, which gives the next condition and state, until the loop must have ended."""
    certain = True
    for done in range(_MAX_SIMULATED_TRIPS):
        if proceed == 0 or done == limit:
            return Trips(done, certain)
        certain = certain and proceed is not None
        before = proceed, state
        proceed, state = advance(state)
        if (proceed, state) == before:
            return Trips(limit, certain)
    return Trips(limit, certain=False)


def is_counter(tensor: Tensor) -> bool:
    """Return whether a tensor holds a single integer or flag."""
    return tensor.dtype in INDEX_TYPES and is_complete(tensor.shape) and tensor.size == 1


def _is_scalar_arithmetic(node: Node) -> bool:
    return node.key in _OPERATORS and is_counter(node.input(0)) and is_counter(node.output())

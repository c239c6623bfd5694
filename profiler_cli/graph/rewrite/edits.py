"""The edits that let a node take new shapes, for operators of both formats.

Exporters write sizes into constants and attributes. Each rule knows where one kind of
operator keeps them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from profiler_cli.graph.ir.model import Node, is_complete, operator_keys
from profiler_cli.graph.rewrite.shape_propagation import ShapePropagator

Integers = tuple[int, ...]


class SetOperand(NamedTuple):
    """Give a node a constant list of integers in place of an operand."""

    position: int
    values: Integers


class SetAttribute(NamedTuple):
    """Change an attribute."""

    name: str
    value: int | Integers


class Repeat(NamedTuple):
    """Repeat a constant, or a state, until it has a shape."""

    position: int
    shape: Integers


class Transpose(NamedTuple):
    """Turn a Reshape into a Transpose."""

    order: Integers


Edit = SetOperand | SetAttribute | Repeat | Transpose


@dataclass(frozen=True, slots=True)
class Site:
    """A node as the file has it, on its way into the copy."""

    node: Node
    tracker: ShapePropagator
    #: The integers in an operand, if they are known before the model runs.
    operand: Callable[[int], Integers | None]

    def assume(self, assumption: str) -> None:
        """Note that the file does not tell what is right here."""
        self.tracker.assumptions.append((self.node, assumption))

    def sizes(self, position: int = 0) -> tuple[Integers, Integers, Integers]:
        """Return an input's old shape and its new one, and the output's old shape."""
        data = self.node.input(position)
        return data.dims, self.tracker.shape(data), self.node.output().dims


_Rule = Callable[[Site], Iterator[Edit]]
_RULES: dict[tuple[str, str], _Rule] = {}


def edits_for(site: Site) -> list[Edit]:
    """Return what must change in a node, or raise RefusalError."""
    node = site.node
    operands = [tensor for tensor in (*node.inputs, *node.outputs) if tensor]
    if node.key not in _RULES or not all(is_complete(tensor.shape) for tensor in operands):
        return []
    return list(_RULES[node.key](site))


def rule(onnx: str = "", ort: str = "", tflite: str = "") -> Callable[[_Rule], _Rule]:
    """Register a function as the rule for some operators."""

    def register(function: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(operator_keys(onnx, ort, tflite), function))
        return function

    return register

"""The registry of cost rules.

A rule's docstring is the formula that docs/reference/operators.md prints. The name of its
module is the operator family that `estimate` and the device files use.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from profiler_cli.graph.ir.families import CUSTOM
from profiler_cli.graph.ir.model import MPROF, Gap, Node, OperatorKey, operator_keys


class Work(NamedTuple):
    """The arithmetic of one run of a node."""

    macs: int = 0
    #: The operations besides the two in each MAC.
    other: int = 0
    #: Why the count is not exact, where the work depends on data although the shapes do not.
    gap: Gap | None = None


Formula = Callable[[Node], Work]


@dataclass(frozen=True, slots=True)
class CostRule:
    """How to count an operator."""

    formula: Formula
    #: Whether the operator can have MACs. If not, they are 0 even where its shapes are unknown.
    has_macs: bool


RULES: dict[tuple[str, str], CostRule] = {}


def rule(
    onnx: str = "", ort: str = "", tflite: str = "", *, ml: str = "", macs: bool = False
) -> Callable[[Formula], Formula]:
    """Register a formula for operators of these names, in each of `operator_keys`'s domains."""
    return _register(operator_keys(onnx, ort, tflite, ml), macs)


def has_macs(node: Node) -> bool:
    """Return whether a node's operator has a cost rule with MACs."""
    return node.key in RULES and RULES[node.key].has_macs


def finishing(node: Node, *addends: int) -> int:
    """Count one operation per output element for each addend (a bias) and a fused activation."""
    activation = node.integer("fused_activation_function") or node.text("activation")
    steps = sum(node.has_input(i) and node.input(i).size > 0 for i in addends) + bool(activation)
    return steps * node.output().size


def custom_rule(names: str, *, macs: bool = False) -> Callable[[Formula], Formula]:
    """Register a formula for TFLite's custom operators of these names."""
    return _register([(CUSTOM, name) for name in names.split()], macs)


def own_rule(name: str, *, macs: bool = False) -> Callable[[Formula], Formula]:
    """Register a formula for an operator that no format has."""
    return _register([(MPROF, name)], macs)


def _register(keys: Iterable[OperatorKey], macs: bool) -> Callable[[Formula], Formula]:
    def register(formula: Formula) -> Formula:
        for key in keys:
            if key in RULES:
                raise ValueError(f"{key} has two rules")
            RULES[key] = CostRule(formula, macs)
        return formula

    return register

"""Rules for TFLite's custom operators, which lie with the rules of their family."""

from collections.abc import Callable

from profiler_cli.cost.rules import RULES, Formula, Rule
from profiler_cli.graph.families import CUSTOM


def custom_rule(names: str, *, macs: bool = False) -> Callable[[Formula], Formula]:
    """Register a formula for the custom operators of these names."""

    def register(formula: Formula) -> Formula:
        RULES.update({(CUSTOM, name): Rule(formula, macs) for name in names.split()})
        return formula

    return register

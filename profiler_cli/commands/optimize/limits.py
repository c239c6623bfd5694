"""The budgets of a search, and its default floor on quality."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from profiler_cli.analysis.budgets import Budget, BudgetChecker
from profiler_cli.core.errors import InputError
from profiler_cli.core.metrics import METRICS
from profiler_cli.core.record import Metric, Result
from profiler_cli.report.verdicts import format_value

#: With no labels, the first of these that the model has must be at least so much.
_SIMILARITY_FLOORS = {"agreement": 0.95, "cosine": 0.99, "snr_db": 20.0}
#: With labels, a fraction may fall by so much, and any other score worsen by so much of itself.
_MAX_FRACTION_LOST, _MAX_RELATIVE_LOSS = 0.01, 0.05
#: The search times each candidate only briefly, so a time may be off by this factor.
TIMING_MARGIN = 1.5


class Floor(NamedTuple):
    """The default budgets on quality, and the rule behind them."""

    budgets: tuple[Budget, ...]
    rule: str


def default_floor(source: Result) -> Floor:
    """Return the floor for a source that has been scored. It covers each of several outputs."""
    floor, name = _main_floor(source), "cosine" if "cosine" in (source.quality or ()) else "snr_db"
    if len(source.model.outputs) == 1 or floor.budgets[0].name in (name, "snr_db"):
        return floor
    other = Budget(name, _SIMILARITY_FLOORS[name])
    rule = f"{floor.rule}, and {name} of at least {other.limit:g} in every output"
    return Floor((*floor.budgets, other), rule)


def _main_floor(source: Result) -> Floor:
    assert source.evaluation
    scores = source.quality or {}
    metric = next((m for m in source.evaluation.metrics if scores.get(m.name) is not None), None)
    if metric is None or metric.name in _SIMILARITY_FLOORS:
        name = metric.name if metric else "snr_db"
        limit = _SIMILARITY_FLOORS[name]
        return Floor((Budget(name, limit),), f"{name} of at least {limit:g} against the source")
    value, is_fraction = scores[metric.name] or 0, metric.unit == "fraction"
    loss = _MAX_FRACTION_LOST if is_fraction else _MAX_RELATIVE_LOSS * abs(value)
    is_minimum, name = metric.better == "higher", metric.name.lower()
    limit = round(value - loss if is_minimum else value + loss, 12)
    amount = f"{_MAX_FRACTION_LOST:g}" if is_fraction else f"{_MAX_RELATIVE_LOSS:.0%}"
    budget = Budget(name, limit, None if name in METRICS else is_minimum)
    return Floor((budget,), f"{metric.name} within {amount} of the source's")


@dataclass(frozen=True, slots=True)
class Limits:
    """The budgets on one part of the data, and the source's scores there."""

    checker: BudgetChecker
    source: Result
    floor: Floor | None

    @classmethod
    def of(cls, checker: BudgetChecker, source: Result) -> "Limits":
        """Add the default floor, unless the user has a budget on quality."""
        if any(budget.metric.needs == "score" for budget in checker.budgets):
            return cls(checker, source, None)
        floor = default_floor(source)
        return cls(replace(checker, budgets=(*checker.budgets, *floor.budgets)), source, floor)

    @property
    def on_quality(self) -> list[Budget]:
        """The budgets on scores."""
        return [budget for budget in self.checker.budgets if budget.metric.needs == "score"]

    @property
    def metric(self) -> Metric:
        """The score of the first budget on quality."""
        assert self.source.evaluation
        known, name = self.source.evaluation.metrics, self.on_quality[0].name
        return replace(next(m for m in known if m.name.lower() == name), ci95=None)

    @property
    def is_beyond_source(self) -> bool:
        """Whether the source itself misses a budget on quality, so that no repair can meet it."""
        return not set(self.on_quality).isdisjoint(self.missed(self.source))

    def limit(self, name: str) -> float | None:
        """Return the tightest budget on a metric that is to be low, if there is one."""
        return min((b.limit for b in self.checker.budgets if b.name == name), default=None)

    def missed(self, result: Result, margin: float = 1) -> list[Budget]:
        """List the budgets that a result misses, even if it were `margin` times faster."""
        found = []
        for budget in self.checker.budgets:
            value, metric = budget.metric.read(result), budget.metric
            if value is not None and metric.is_speed:
                value = value * margin if metric.higher_is_better else value / margin
            if value is not None and not budget.allows(value):
                found.append(budget)
        return found

    def excess(self, result: Result) -> float:
        """Return by what factor the outputs' noise must fall for all scores to pass.

        The loss of a cosine or a squared error grows as the noise's power does. The number of
        items that change their class grows as its amplitude.
        """
        factors = [0.0]
        for budget in self.on_quality:
            value, best = (budget.metric.read(each) for each in (result, self.source))
            sign = 1 if budget.metric.higher_is_better else -1
            if value is None or best is None:
                return float("inf")
            if budget.name == "snr_db":
                factors.append(10 ** ((budget.limit - value) / 10))
            elif (lost := sign * (best - value)) > 0:
                ratio = lost / max(1e-12, sign * (best - budget.limit))
                factors.append(ratio if budget.name in ("cosine", "mse") else ratio**2)
        return max(factors)

    def reject_unknown_scores(self) -> None:
        """Raise InputError for a budget on a score that the model does not get."""
        for verdict in self.checker.with_verdicts(self.source).budgets or ():
            if verdict.value is None and verdict.name in (b.name for b in self.on_quality):
                raise InputError(f"--budget {verdict.name} cannot be checked. {verdict.doubt}")


def reject_impossible(budgets: Sequence[Budget], source: Result) -> None:
    """Raise InputError for budgets that no search could meet, whatever it measured."""
    for a, b in combinations(budgets, 2):
        if a.name == b.name and not (a.allows(b.limit) or b.allows(a.limit)):
            raise InputError(f"The two budgets on {a.name} contradict each other. Change one.")
    for budget in budgets:
        value, unit = budget.metric.read(source), budget.metric.unit
        is_fixed = budget.name in ("macs", "flops", "parameters")
        if is_fixed and value is not None and not budget.allows(value):
            raise InputError(
                f"--budget {budget.name} cannot be met: the model has {format_value(value, unit)}, "
                "and quantizing removes none. Raise that budget, or take a smaller model or input."
            )

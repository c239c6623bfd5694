"""The best of a sweep's results."""

from collections.abc import Sequence

from profiler_cli.measure.budgets import FIGURES, Budget
from profiler_cli.record import Latency, Result, Source, SweepSummary
from profiler_cli.report.quality import metrics_of, share_items
from profiler_cli.sweeps.config import Config
from profiler_cli.text_file import as_text

_TRUSTED_FIRST: tuple[Source, ...] = ("measured", "emulated", "estimated")


def summarise(config: Config, results: Sequence[Result], done: int) -> SweepSummary:
    """Rank the results. An emulated time never competes with a measured one."""
    sources = {result.latency.source for result in results if result.latency}
    source = next((each for each in _TRUSTED_FIRST if each in sources), None)
    timed = {
        i: r.latency for i, r in enumerate(results) if r.latency and r.latency.source == source
    }
    front = _pareto_front(timed)
    return SweepSummary(
        config=as_text(str(config.path)),
        points=len(config.points),
        done=done,
        seed=config.order_seed,
        source=source,
        best_latency=front[0] if front else None,
        best_throughput=front[-1] if front else None,
        pareto=tuple(front),
        goal=config.goal,
        chosen=_choose(config.goal, results, timed) if config.goal else None,
        must_pass=config.must_pass,
    )


def _pareto_front(timed: dict[int, Latency]) -> list[int]:
    """Go from the quickest to the slowest, and keep each that brings more items a second."""
    rates = {i: latency.throughput_per_s or 0 for i, latency in timed.items()}
    front: list[int] = []
    for index in sorted(timed, key=lambda i: (timed[i].median_ms or timed[i].mean_ms, -rates[i])):
        if not front or rates[index] > rates[front[-1]]:
            front.append(index)
    return front


def _choose(goal: str, results: Sequence[Result], timed: dict[int, Latency]) -> int | None:
    metric = next((each for each in metrics_of(results) if each.name.lower() == goal), None)
    is_minimum = metric is None or metric.better == "higher"
    figure = FIGURES.get(goal) or Budget(goal, 0, own_minimum=is_minimum).figure
    passing = (i for i in timed if all(budget.passed for budget in results[i].budgets or ()))
    values = {i: value for i in passing if (value := figure.of(results[i])) is not None}
    if metric and not share_items(results[i] for i in values):
        return None
    sign = -1 if figure.at_least else 1
    return min(values, key=lambda i: (sign * values[i], timed[i].mean_ms), default=None)

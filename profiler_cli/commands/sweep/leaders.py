"""Choose the points of a sweep that are worth timing again, in turns, before one is named the best.

The points ran minutes apart. Meanwhile a shared machine can change its speed by far more than their
intervals show, so a point that looks clearly slower is a candidate too.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from statistics import geometric_mean

from profiler_cli.core.record import Paired, Result
from profiler_cli.measure.timing.group import is_back_to_back
from profiler_cli.report import ranking
from profiler_cli.report.labels import grouped
from profiler_cli.report.verdicts import passes_budgets

_MAX_LEADERS = 4


def leading_groups(
    rivals: Mapping[int, Result], device_of: Callable[[int], str]
) -> Iterator[list[int]]:
    """Yield the positions of the leaders on each device that has several, the fastest first.

    `rivals` did the same work. They lead on latency or throughput, of all or within the budgets.
    """
    within_budgets = {n: result for n, result in rivals.items() if passes_budgets(result)}
    leaders: dict[int, Result] = {}
    for candidates in (rivals, within_budgets):
        for standing in (ranking.by_latency, ranking.by_throughput):
            values = sorted((standing(result).value, n) for n, result in candidates.items())
            near = (
                n for value, n in values[:_MAX_LEADERS] if value <= ranking.MAX_DRIFT * values[0][0]
            )
            leaders |= {n: rivals[n] for n in near if _can_be_timed_again(rivals[n])}
    on_devices = grouped(leaders, device_of).values()
    yield from (positions for positions in on_devices if len(positions) > 1)


def with_pairing(
    results: Mapping[int, Result], found: Mapping[int, Paired | None]
) -> Iterator[tuple[int, Result]]:
    """Add what the turns found. The level stays that of the first timings, as for other points."""
    paired = {n: each for n, each in found.items() if each}
    times_ms = [max(ranking.typical_ms(results[n]), 1e-9) for n in paired]
    for n, each in paired.items():
        yield n, replace(results[n], paired=replace(each, group_ms=geometric_mean(times_ms)))


def _can_be_timed_again(result: Result) -> bool:
    method = result.method
    return bool(
        method and method.interleave and is_back_to_back(method) and not result.batch_search
    )

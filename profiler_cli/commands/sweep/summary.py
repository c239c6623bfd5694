"""The best of a sweep's results, among those that did the same work."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from profiler_cli.analysis import caveats
from profiler_cli.commands.sweep.axes import Axis
from profiler_cli.commands.sweep.config import SweepConfig
from profiler_cli.core.metrics import METRICS, MetricSpec, score_metric
from profiler_cli.core.record import Ranking, Result, Source, SweepSummary
from profiler_cli.core.text import as_text
from profiler_cli.core.units import is_batch_name
from profiler_cli.report import ranking
from profiler_cli.report.labels import token_counts
from profiler_cli.report.quality import have_same_items, score_metrics
from profiler_cli.report.verdicts import passes_budgets

_TRUSTED_FIRST: tuple[Source, ...] = ("measured", "emulated", "estimated")
#: The keys that change what an inference has to do.
_WORK_KEYS = ("dims", "shapes", "inputs", "signature")


class RankedGroups(NamedTuple):
    """The results that can be ranked against each other."""

    source: Source | None
    #: The results by their positions, for each kind of work.
    by_work: dict[tuple[tuple[str, str], ...], dict[int, Result]]
    #: Why some timed results are in no group.
    unranked: tuple[str, ...]


def ranked_groups(config: SweepConfig, results: Sequence[Result]) -> RankedGroups:
    """Group the results by their work. An emulated time never competes with a measured one."""
    sources = {result.latency.source for result in results if result.latency}
    source = next((each for each in _TRUSTED_FIRST if each in sources), None)
    timed = {i: r for i, r in enumerate(results) if r.latency and r.latency.source == source}
    unranked = {i: caveat for i, r in timed.items() if (caveat := _guess(r, config))}
    broken = {i: reason for i, r in timed.items() if (reason := _broken_outputs(r))}
    unranked |= broken if len(broken) < len(timed) else {}
    axes = [axis for axis in config.axes if axis.key in _WORK_KEYS]
    groups: dict[tuple[tuple[str, str], ...], dict[int, Result]] = {}
    for position, result in timed.items():
        if position not in unranked:
            groups.setdefault(tuple(_work(result, axes)), {})[position] = result
    return RankedGroups(source, groups, tuple(dict.fromkeys(unranked.values())))


def summarise(config: SweepConfig, results: Sequence[Result], done: int) -> SweepSummary:
    """Rank the results."""
    source, groups, unranked = ranked_groups(config, results)
    timed = dict(sorted(item for group in groups.values() for item in group.items()))
    goal = config.goal
    # A goal that no guessed size can change, such as a score, is no easier with a smaller input.
    spans_groups = bool(goal and "defaults" not in _goal_metric(goal, results).caveats)
    rankings = tuple(
        _rank(dict(work) if len(groups) > 1 else {}, group, None if spans_groups else goal)
        for work, group in groups.items()
    )
    only = rankings[0] if len(rankings) == 1 else Ranking({}, (), (), (), ())
    chosen = _choose(goal, timed) if goal and spans_groups else only.best_on_goal
    return SweepSummary(
        config=as_text(str(config.path)),
        points=len(config.points),
        done=done,
        seed=config.order_seed,
        source=source,
        best_latency=next(iter(only.lowest_latency), None),
        best_throughput=next(iter(only.highest_throughput), None),
        pareto=only.pareto,
        goal=goal,
        chosen=next(iter(chosen), None),
        must_pass=config.must_pass,
        rankings=rankings,
        unranked=unranked,
    )


def _guess(result: Result, config: SweepConfig) -> str | None:
    accepted = config.checker.accepted
    sizes = None if "defaults" in accepted else caveats.guessed_model(result.model)
    return sizes or (None if "generated" in accepted else caveats.generated_data(result))


def _broken_outputs(result: Result) -> str | None:
    fractions = result.latency.non_finite_outputs.values() if result.latency else ()
    is_broken = max(fractions, default=0) > 0.5
    return f"An output of {result.model.path} is mostly NaN or infinite." if is_broken else None


def _work(result: Result, axes: Sequence[Axis]) -> Iterator[tuple[str, str]]:
    """Yield the settings that decide a result's work, as far as its model follows them."""
    settings = result.point.settings if result.point else {}
    sizes = {str(size) for tensor in result.model.inputs for size in tensor.shape or ()}
    batch = str(result.target and result.target.batch)
    if result.decoder:  # a model's limit can lower the default counts
        yield "tokens", token_counts(result.decoder)
    for axis in axes:
        value = settings.get(axis.title, axis.choices[0].text)
        if axis.key != "dims":
            yield axis.title, value
        elif not (is_batch_name(axis.name or "") and value == batch):
            follows = axis.name in result.model.dims or value in sizes
            yield axis.title, value if follows else "the model's own"


def _rank(work: dict[str, str], group: Mapping[int, Result], goal: str | None) -> Ranking:
    times = {i: ranking.by_latency(result) for i, result in group.items()}
    rates = {i: ranking.by_throughput(result) for i, result in group.items()}
    front = ranking.pareto_front({i: (times[i], rates[i]) for i in group})
    order = (*front, *group)  # of two that are equal, the one on the front leads
    return Ranking(
        work=work,
        lowest_latency=tuple(ranking.leaders({i: times[i] for i in order})),
        highest_throughput=tuple(ranking.leaders({i: rates[i] for i in order})),
        pareto=tuple(front),
        best_on_goal=_choose(goal, group) if goal else (),
    )


def _goal_metric(goal: str, results: Sequence[Result]) -> MetricSpec:
    custom = next(
        (metric for metric in score_metrics(results) if metric.name.lower() == goal), None
    )
    higher_is_better = custom is None or custom.better == "higher"
    return METRICS.get(goal) or score_metric(goal, higher_is_better=higher_is_better)


def _without_drift(
    result: Result, value: float, metric: MetricSpec, interval: tuple[float, float]
) -> ranking.RankedValue:
    """Move a time or a rate by as much as the turns moved the latency. Its interval covers both."""
    factor = ranking.by_latency(result).value / ranking.typical_ms(result) if result.paired else 1
    factor = 1 / factor if metric.higher_is_better else factor
    ends = [*interval, *(end * factor for end in interval)]
    return ranking.by_value(value * factor, metric.higher_is_better, (min(ends), max(ends)))


def _choose(goal: str, group: Mapping[int, Result]) -> tuple[int, ...]:
    """Of results that are equal on the goal, the fastest comes first."""
    metric, standings = _goal_metric(goal, list(group.values())), {}
    for position in sorted(group, key=lambda i: ranking.by_latency(group[i])):
        result = group[position]
        if passes_budgets(result) and (value := metric.read(result)) is not None:
            if interval := ranking.own_interval(result, goal):
                standings[position] = _without_drift(result, value, metric, interval)
            elif goal == "throughput":
                standings[position] = ranking.by_throughput(result)
            elif goal == "latency":
                standings[position] = ranking.by_latency(result)
            elif goal.startswith("latency."):
                standings[position] = ranking.by_statistic(result, value)
            else:
                standings[position] = ranking.by_value(value, metric.higher_is_better, None)
    if metric.needs == "score" and not have_same_items(group[i] for i in standings):
        return ()
    return tuple(ranking.leaders(standings))

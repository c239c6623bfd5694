"""The end of a sweep's report: batch by threads, the best points, and the Pareto front."""

from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.record import Ranking, Record, Result, SweepSummary
from profiler_cli.report import cells, quality, verdicts
from profiler_cli.report.devices import ran_on_board
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Rank, Table
from profiler_cli.report.labels import grouped, label, without
from profiler_cli.report.ranking import MAX_DRIFT, typical_ms

_MAX_TIES = 2


def blocks(
    record: Record, summary: SweepSummary, names: Mapping[str, str], max_grids: int | None = None
) -> Iterator[Block]:
    """Yield the grids, unless there are more than `max_grids`, and the choices."""
    threaded = (r for r in record.results if r.target and r.target.threads)
    groups = grouped(threaded, lambda result: label(without(result, "batch", "threads"), names))
    if max_grids and len(groups) > max_grids:
        groups = {}
    for title, group in groups.items():
        sources = dict.fromkeys(result.latency.source for result in group if result.latency)
        if len(group) > 1 and sources:
            yield Heading(title, f"median ms and items/s, {', '.join(sources)}")
            yield _grid(group)
    for ranking in summary.all_rankings():
        work = "".join(f", {key} {value}" for key, value in ranking.work.items())
        yield from _front([record.results[index] for index in ranking.pareto], work, names)
        yield from _choices(record, ranking, work, names)
    if summary.chosen is not None and len(summary.rankings) > 1:
        yield Heading("Best of all", summary.source or "", rank=Rank.VERDICT)
        yield Facts([_goal(record, [summary.chosen], names)])
    yield Notes([*filter(None, [verdicts.unmet_goal(record)]), *_remarks(record.results, summary)])


def _grid(results: Sequence[Result]) -> Table:
    found = {(r.target.batch or 0, r.target.threads or 0): r for r in results if r.target}
    batches, counts = (sorted(set(side)) for side in zip(*found, strict=True))
    titles = (cells.counted(count, "thread") for count in counts)
    rows = [
        [str(batch or cells.UNKNOWN), *(_cell(found.get((batch, count))) for count in counts)]
        for batch in batches
    ]
    return Table([Column("Batch"), *map(Column, titles)], rows)


def _cell(result: Result | None) -> str:
    if result is None or result.latency is None:
        return result.status.replace("_", " ") if result else "-"
    return "{} ({}/s)".format(*_speed(result))


def _speed(result: Result) -> tuple[str, str]:
    assert result.latency
    return cells.number(typical_ms(result)), cells.number(result.latency.throughput_per_s)


def _front(front: Sequence[Result], work: str, names: Mapping[str, str]) -> Iterator[Block]:
    columns = [Column.text("Point", 30), Column("Median, ms"), Column("Items/s")]
    rows = [[label(result, names), *_speed(result)] for result in front]
    if any(result.budgets for result in front):
        columns.append(Column.text("Budgets"))
        for row, result in zip(rows, front, strict=True):
            row.append(verdicts.budgets_verdict(result))
    yield Heading(
        f"Pareto front{work}", "no other point is clearly better on both", rank=Rank.ANSWER
    )
    yield Table(columns, rows)


def _choices(
    record: Record, ranking: Ranking, work: str, names: Mapping[str, str]
) -> Iterator[Block]:
    summary = record.sweep
    assert summary
    best = {"Latency": ranking.lowest_latency, "Throughput": ranking.highest_throughput}
    rows = [(title, _leaders(record, tied, names)) for title, tied in best.items() if tied]
    if summary.goal and (summary.chosen is None or len(summary.rankings) < 2):
        chosen = ranking.best_on_goal or ([] if summary.chosen is None else [summary.chosen])
        rows.append(_goal(record, chosen, names))
    yield from (Heading(f"Best{work}", summary.source or "", rank=Rank.VERDICT), Facts(rows))


def _goal(record: Record, chosen: Sequence[int], names: Mapping[str, str]) -> tuple[str, str]:
    assert record.sweep
    within = " within the budgets" if any(r.budgets for r in record.results) else ""
    answer = _leaders(record, chosen, names) if chosen else "there is none"
    return "Goal", f"the best {record.sweep.goal}{within}: {answer}"


def _leaders(record: Record, places: Sequence[int], names: Mapping[str, str]) -> str:
    goal = record.sweep and record.sweep.goal
    result, *tied = (record.results[place] for place in places)
    text = "{}: {} ms, {} items/s".format(label(result, names), *_speed(result))
    for metric in quality.score_metrics([result]):
        if metric == quality.main_metric([result]) or metric.name.lower() == goal:
            score = quality.format_score(metric, (result.quality or {}).get(metric.name))
            text += f", {metric.name} {score} ({quality.measured_on(result, metric.name)})"
    text += f" ({mark})" if (mark := verdicts.budget_mark(result)) else ""
    if not tied:
        return text
    more = f"; and {len(tied) - _MAX_TIES:,} more" if len(tied) > _MAX_TIES else ""
    others = "; ".join(label(other, names) for other in tied[:_MAX_TIES])
    return f"a tie of {len(places):,}. {text}. It does not clearly beat {others}{more}"


def _is_open_to_drift(results: Sequence[Result], ranking: Ranking) -> bool:
    """Return whether the fastest point has a near rival on its device, and took no turns."""
    best = next((results[position] for position in ranking.lowest_latency), None)
    if best is None or best.paired or ran_on_board(best):
        return False
    return any(
        other is not best
        and other.latency
        and other.target
        and best.target
        and other.target.device == best.target.device
        and ranking.work.items() <= (other.point.settings if other.point else {}).items()
        and typical_ms(other) <= MAX_DRIFT * typical_ms(best)
        for other in results
    )


def _remarks(results: Sequence[Result], summary: SweepSummary) -> Iterator[str]:
    if len(summary.rankings) > 1:
        yield "Only points that did the same work are ranked against each other."
    if any(result.paired for result in results):
        yield "The leading points were timed again, in turns, and those timings rank them."
    if any(_is_open_to_drift(results, ranking) for ranking in summary.rankings):
        yield "The leading points took no turns, so drift may have decided their order."
    yield from (f"Some points are not ranked. {reason}" for reason in summary.unranked)
    unranked = sum(1 for r in results if r.latency and r.latency.source != summary.source)
    if unranked:
        yield f"Only {summary.source} times are ranked. Points left out: {unranked:,}."
    reused = [r.environment for r in results if r.point and r.point.reused]
    if reused:
        oldest = min(
            (environment.time for environment in reused if environment), default="an unknown time"
        )
        yield f"Reused from an unfinished run: {len(reused):,} of the results, since {oldest}."
    if summary.done < summary.points:
        left = summary.points - summary.done
        yield f"{left:,} of {summary.points:,} points have not run. The same command resumes."

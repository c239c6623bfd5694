"""The end of a sweep's report: batch by threads, the best points, and the Pareto front."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from profiler_cli.record import Record, Result, SweepSummary
from profiler_cli.report import cells, quality, verdicts
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table
from profiler_cli.report.labels import label


def blocks(record: Record, summary: SweepSummary, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the grids and the choices."""
    groups: dict[str, list[Result]] = {}
    for result in record.results:
        if result.target and result.target.threads:
            bare = replace(result, target=replace(result.target, batch=None, threads=None))
            groups.setdefault(label(bare, names), []).append(result)
    for title, group in groups.items():
        sources = dict.fromkeys(result.latency.source for result in group if result.latency)
        if len(group) > 1 and sources:
            yield Heading(title, f"median ms and items/s, {', '.join(sources)}")
            yield _grid(group)
    if summary.pareto:
        yield from _front([record.results[index] for index in summary.pareto], names)
    yield from _choices(record.results, summary, names)
    yield Notes([*filter(None, [verdicts.unmet_goal(record)]), *_remarks(record.results, summary)])


def _grid(results: Sequence[Result]) -> Table:
    found = {(r.target.batch or 0, r.target.threads or 0): r for r in results if r.target}
    batches, counts = (sorted(set(side)) for side in zip(*found, strict=True))
    titles = (f"{count} thread{'s' * (count != 1)}" for count in counts)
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
    latency = result.latency
    assert latency is not None
    typical_ms = latency.median_ms or latency.mean_ms
    return cells.figure(typical_ms), cells.figure(latency.throughput_per_s)


def _front(front: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    columns = [Column("Point", False, shortest=30), Column("Median, ms"), Column("Items/s")]
    rows = [[label(result, names), *_speed(result)] for result in front]
    if any(result.budgets for result in front):
        columns.append(Column("Budgets", False))
        for row, result in zip(rows, front, strict=True):
            row.append("pass" if verdicts.keeps_budgets(result) else "fail")
    yield Heading("Pareto front", "no other point is better on both")
    yield Table(columns, rows)


def _choices(
    results: Sequence[Result], summary: SweepSummary, names: Mapping[str, str]
) -> Iterator[Block]:
    def point(index: int) -> str:
        result = results[index]
        text = "{}: {} ms, {} items/s".format(label(result, names), *_speed(result))
        for metric in quality.metrics_of([result]):
            if metric == quality.main_metric([result]) or metric.name.lower() == summary.goal:
                score = quality.format_score(metric, (result.quality or {}).get(metric.name))
                text += f", {metric.name} {score}"
        return text + (f" ({mark})" if (mark := verdicts.budget_mark(result)) else "")

    best = {"Latency": summary.best_latency, "Throughput": summary.best_throughput}
    rows = [(title, point(index)) for title, index in best.items() if index is not None]
    if summary.goal and rows:
        within = " within the budgets" * any(result.budgets for result in results)
        chosen = "there is none" if summary.chosen is None else point(summary.chosen)
        rows.append(("Goal", f"the best {summary.goal}{within}: {chosen}"))
    if rows:
        yield from (Heading("Best", summary.source or ""), Facts(rows))


def _remarks(results: Sequence[Result], summary: SweepSummary) -> Iterator[str]:
    if summary.best_latency is not None:
        ties = _ties(results, results[summary.best_latency])
        if ties:
            others = cells.counted(ties, "other point")
            yield f"The best latency's 95% interval overlaps that of {others}."
    unranked = sum(1 for r in results if r.latency and r.latency.source != summary.source)
    if unranked:
        yield f"Only {summary.source} times are ranked, which leaves out {unranked:,}."
    reused = [r.environment for r in results if r.point and r.point.reused]
    if reused:
        oldest = min((each.time for each in reused if each), default="an unknown time")
        yield f"Reused from an unfinished run, since {oldest}: {len(reused):,} of the results."
    if summary.done < summary.points:
        left = summary.points - summary.done
        yield f"{left:,} of {summary.points:,} points have not run. The same command resumes."


def _ties(results: Sequence[Result], best: Result) -> int:
    own = best.latency
    if own is None or own.ci95_ms is None:
        return 0
    others = (r.latency for r in results if r is not best and r.latency)
    intervals = (each.ci95_ms for each in others if each.source == own.source)
    return sum(1 for each in intervals if each and each[0] <= own.ci95_ms[1])

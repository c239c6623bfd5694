"""The report of `optimize`: the answer, the commands, and then the candidates."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from profiler_cli.core.record import Metric, Optimization, Record, Result, TriedCandidate
from profiler_cli.report import cells, labels, quality
from profiler_cli.report.document import (
    Block,
    Cells,
    Column,
    Facts,
    Heading,
    Notes,
    ShellCommand,
    Table,
    View,
)
from profiler_cli.report.ranking import by_latency, typical_ms

_MAX_ROWS = 12
_OUTCOMES = {
    "chosen": "chosen",
    "passed": "passed",
    "failed_held_out": "fails held-out",
    "too_noisy": "too noisy",
    "pruned": "cannot win",
    "failed": "error",
}


def answer(record: Record, found: Optimization, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield what was written and how it compares with the source, or what stands in the way."""
    held_out = f"scored on {cells.counted(found.held_out_items, 'held-out item')}"
    if found.output is None:
        yield Heading("No candidate meets the budgets", "nothing was written")
        yield Notes(found.obstacles)
        yield Heading("The nearest candidates", held_out)
    else:
        (chosen,) = (row for row in found.candidates if row.outcome == "chosen")
        yield Heading(f"Wrote {found.output}", chosen.name)
        yield Facts(list(_facts(record.results, found)))
        yield Heading("Against the source" if record.results[1:] else "Measured", held_out)
    yield _results_table(record.results, found.metric, names)
    floor = f"There was no budget on quality, so the default applied: {found.default_floor}."
    cut = "The time limit ended the search early. Run the same command to go on."
    notes = [floor] if found.default_floor else []
    yield Notes([*notes, *found.notes, *([cut] if found.output and not found.is_complete else [])])


def _facts(results: Sequence[Result], found: Optimization) -> Iterator[tuple[str, str]]:
    best, target = results[0], labels.target_of(results[0])
    is_timed = all(result.latency and by_latency(result).value > 0 for result in results)
    for source in results[1:] if is_timed else ():
        factor = by_latency(source).value / by_latency(best).value
        inverse = by_latency(best).value / by_latency(source).value
        speed = f"{max(factor, inverse):.2f}x {'faster' if factor >= 1 else 'slower'}"
        sides = by_latency(best), by_latency(source)
        is_clear = sides[0].beats(sides[1]) or sides[1].beats(sides[0])
        size = cells.percent(best.model.file_bytes, source.model.file_bytes)
        yield "Gain", f"{speed if is_clear else 'no clear change in speed'}, at {size} of the size"
    if not found.commands:
        yield "Gain", "none: it is a copy of the source"
    threads = cells.counted(target.threads, "thread") if target.threads else None
    accelerator = None if target.accelerator in ("cpu", target.device) else target.accelerator
    settings = ", ".join(filter(None, (target.runtime, accelerator, threads)))
    yield "Run with", f"{settings}, on {target.device}"
    yield "Record", f"{(found.output or '').rpartition('.')[0]}.mprof.json"


def _results_table(results: Sequence[Result], main: Metric, names: Mapping[str, str]) -> Table:
    sources = ", ".join(dict.fromkeys(r.latency.source for r in results if r.latency))
    columns: Cells[Result] = {
        Column.text("Model", 24): lambda result: labels.model_name(result, names),
        Column(f"Median, ms ({sources})"): lambda r: cells.number(
            typical_ms(r) if r.latency else None
        ),
        Column("Size"): lambda result: cells.size(result.model.file_bytes),
    }
    for metric in quality.score_metrics(results):
        has_values = any((result.quality or {}).get(metric.name) is not None for result in results)
        if has_values and (metric.name != "snr_db" or main.name == "snr_db"):
            columns[Column(metric.name)] = partial(_score, metric)
    return Table.of(results, columns)


def _score(metric: Metric, result: Result) -> str:
    return quality.format_score(metric, (result.quality or {}).get(metric.name))


def details(found: Optimization, view: View) -> Iterator[Block]:
    """Yield the commands, and the candidates. Of many, those that another beats are left out."""
    if found.profile_command:
        yield Heading("Commands", "to make it again, and to time it" if found.commands else "")
        yield from map(ShellCommand, (*found.commands, found.profile_command))
    rows = [row for row in found.candidates if row.outcome != "failed"]
    hidden = [row for row in rows if not row.on_front and row.outcome != "chosen"]
    hidden = [] if view.layers else hidden[max(0, _MAX_ROWS - len(rows) + len(hidden)) :]
    items = cells.counted(found.search_items, "item")
    yield Heading("Candidates", f"timed briefly, and scored on the search's {items}")
    yield Table.of(
        (row for row in rows if row not in hidden),
        {
            Column.text("Candidate", 34): lambda row: ("* " if row.on_front else "  ") + row.name,
            Column("ms"): lambda row: cells.number(row.latency_ms),
            Column("Size"): lambda row: cells.size(row.file_bytes),
            Column(found.metric.name): lambda row: quality.format_score(found.metric, row.score),
            Column.text("Outcome"): outcome_text,
        },
    )
    notes = [f"* On the Pareto front of {found.goal} and {found.metric.name}."]
    notes += [f"--layers shows {len(hidden):,} more candidates."] if hidden else []
    failed = (row for row in found.candidates if row.outcome == "failed")
    yield Notes([*notes, *(f"{row.name}: {row.reason}" for row in failed)])


def outcome_text(row: TriedCandidate) -> str:
    """Say what became of a candidate."""
    return _OUTCOMES.get(row.outcome) or f"misses {row.reason}"

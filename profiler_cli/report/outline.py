"""What a report for people says, and in what order."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.record import Record, Result
from profiler_cli.report import (
    comparisons,
    conversions,
    costs,
    devices,
    estimates,
    fits,
    operators,
    plans,
    quality,
    sweeps,
    timings,
    verdicts,
    weights,
)
from profiler_cli.report.document import Block, Heading, Notes, View
from profiler_cli.report.labels import form, label, model_name, short_names, sized_name

_MOST_REPEATS = 3


def outline(record: Record, view: View, with_warnings: bool) -> list[Block]:
    """Return the blocks for a record. What it comes to stands last."""
    names = short_names(record.results)
    # An estimate has a table of layers of its own.
    own_view = View() if any(map(estimates.is_estimated, record.results)) else view
    blocks = (
        [] if record.comparisons and not view.is_detailed else _results(record, own_view, names)
    )
    blocks += weights.blocks(record.results, view, names)
    blocks += conversions.blocks(record.results, names)
    if record.comparisons and not view.is_detailed:
        blocks += devices.board_blocks(record.results, names)
    blocks += estimates.blocks(record.results, view, names)
    # An estimate's own table has its measurement's layers beside it.
    if not any(result.estimate and result.estimate.measured_ms for result in record.results):
        blocks += operators.blocks(record.results, view, names)
    if record.calibrations:
        blocks += estimates.calibrations(record.calibrations)
    if len(record.comparisons or ()) != 1:  # one comparison has its scores in its own table
        blocks += quality.blocks(record.results, names)
    if record.comparisons:
        blocks += comparisons.blocks(record, names)
    for result in record.results:
        if result.memory and not result.fit:
            blocks += plans.blocks(result, result.memory, view)
        if result.export:
            blocks += devices.exported(result, result.export)
        if result.fit:
            blocks += fits.blocks(result, result.fit, view)
    blocks += verdicts.blocks(record, names)
    if record.sweep:
        blocks += sweeps.blocks(record, record.sweep, names)
    if with_warnings and (items := list(warnings(record))):
        blocks += [Heading("Warnings"), Notes(items)]
    return blocks


def _results(record: Record, view: View, names: Mapping[str, str]) -> list[Block]:
    """Return each model's cost, then all timings in one table."""
    # A log tells nothing of its model but the name.
    counted = [r for r in record.results if r.static or r.model.file_bytes is not None]
    counted = [result for result in counted if not result.memory]
    models = _distinct_models(counted)
    timed = [result for result in record.results if result.target]
    scored = list(filter(quality.is_only_scored, timed))
    if len(scored) == len(record.results) and not view.is_detailed:
        return list(timings.failures(scored, names))
    timed = [result for result in timed if not quality.is_only_scored(result)]
    blocks: list[Block] = []
    for result in models:
        is_one_source = len({each.model.path for each in models}) == 1 and any(map(form, models))
        is_row = timed or is_one_source or result.model.varied_sizes
        if len(models) == 1 or not is_row or view.is_detailed:
            blocks += costs.card(result)
            blocks += costs.details(
                result, view, show_costliest=not (timed or result.conversion or result.export)
            )
        else:
            blocks += costs.faults(result, sized_name(result, names))
    if len(models) > 1:
        blocks += [Heading("Cost of one inference"), costs.comparison(models, names)]
    run = [result for result in timed if not estimates.is_estimated(result)]
    if run:
        has_table = len(run) == len(timed) or any(result.latency for result in run)
        blocks += (timings.blocks if has_table else timings.failures)(run, names)
    return [*blocks, *timings.failures(scored, names)]


def warnings(record: Record) -> Iterator[str]:
    """Yield each warning once, after as much as it takes to say which results it concerns."""
    names = short_names(record.results)
    by_model: dict[str, list[Result]] = {}
    for result in record.results:
        by_model.setdefault(model_name(result, names), []).append(result)
    everywhere = Counter(warning for result in record.results for warning in {*result.warnings})
    first = record.results[0].warnings if len(by_model) > 1 else ()
    shared = dict.fromkeys(w for w in first if everywhere[w] == len(record.results))
    yield from shared
    for name, results in by_model.items():
        counts = Counter(w for result in results for w in result.warnings if w not in shared)
        # A long sweep says the same of many points, and a line for each would bury the rest.
        common = {w: n for w, n in counts.items() if n == len(results) or n > _MOST_REPEATS}
        for warning, count in common.items():
            subject = [name] * (len(by_model) > 1)
            subject += [f"{count:,} of {len(results):,} results"] * (count < len(results))
            yield f"{', '.join(subject)}: {warning}" if subject else warning
        for result in results:
            own = (w for w in result.warnings if w in counts and w not in common)
            yield from (f"{label(result, names)}: {warning}" for warning in own)
    yield from dict.fromkeys(w for each in record.comparisons or () for w in each.warnings)
    yield from dict.fromkeys(w for each in record.calibrations or () for w in each.warnings)


def _distinct_models(results: Sequence[Result]) -> list[Result]:
    """Keep one result for each model at each input shape."""
    first: dict[object, Result] = {}
    for result in results:
        model, static = result.model, result.static
        key = (
            model.path,
            form(result),
            model.file_bytes,
            model.inputs,
            model.signature,
            static and static.macs,
        )
        first.setdefault(key, result)
    return list(first.values())

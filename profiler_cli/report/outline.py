"""What a report for people says, and in what order."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.record import Record, Result
from profiler_cli.report import (
    comparisons,
    conversions,
    costs,
    deployments,
    devices,
    estimates,
    fit,
    generation,
    history,
    labels,
    memory,
    operators,
    optimization,
    placement,
    quality,
    sensitivity,
    sweeps,
    timings,
    verdicts,
)
from profiler_cli.report.document import Block, Heading, Notes, View, sections
from profiler_cli.report.fused_names import with_short_names

_MAX_REPEATS = 3
#: A larger sweep is summed up, with so many of its grids of batch by threads.
_MAX_POINTS, _MAX_GRIDS = 12, 4


def outline(record: Record, view: View, with_warnings: bool) -> list[Block]:
    """Return the blocks for a record: the verdicts, the answer, and then the evidence.

    After a table of every layer, the verdicts come last, where a terminal leaves them.
    """
    blocks = _brief_sweep(record, view) or _in_full(record, view)
    if not (view.layers or record.optimization):
        ranked = sorted(sections(blocks), key=lambda section: section.heading.rank)
        blocks = [b for heading, body in ranked for b in (heading, *body) if b != Heading("")]
    blocks = with_short_names(blocks, record.results)
    return [*blocks, *_warning_blocks(record, with_warnings)]


def _brief_sweep(record: Record, view: View) -> list[Block]:
    """Return the outcome alone of a sweep that has too many points for a screen."""
    sweep, results = record.sweep, record.results
    if not (view.is_brief and sweep and len(results) > _MAX_POINTS and sweep.all_rankings()):
        return []
    names = labels.short_names(results)
    more = f'To list all {len(results):,} points, run "mprof report" on the folder, with --all.'
    return [
        *timings.failures(results, view, names),
        *verdicts.blocks(record, names),
        *sweeps.blocks(record, sweep, names, _MAX_GRIDS),
        Heading("Every point"),
        Notes([more]),
    ]


def _in_full(record: Record, view: View) -> list[Block]:
    whole, record = record, history.latest_only(record)
    names = labels.short_names(record.results)
    if found := record.optimization:
        answer = optimization.answer(record, found, names)
        return [*answer, *verdicts.blocks(record, names), *optimization.details(found, view)]
    # An estimate has a table of layers of its own, and so has a sensitivity analysis.
    has_layers = any(estimates.is_estimated(r) or r.sensitivity for r in record.results)
    cost_view = View(shows_all=view.shows_all) if has_layers else view
    boards = [] if record.comparisons else list(deployments.blocks(record.results, names))
    is_search = bool(boards) and any(map(deployments.is_candidate, record.results))
    blocks = boards if is_search else []
    is_only_search = is_search and all(map(deployments.is_candidate, record.results))
    # The cost of a model is no part of a ranking of its layers, or of an export.
    is_beside_the_point = view.is_brief and all(
        result.sensitivity or conversions.is_written_export(result) for result in record.results
    )
    if view.is_detailed or not (record.comparisons or is_only_search or is_beside_the_point):
        blocks += _results(record, cost_view, names)
    blocks += costs.weight_blocks(record.results, view, names)
    blocks += conversions.blocks(record.results, names)
    if record.comparisons and not view.is_detailed:
        blocks += devices.board_blocks(record.results, names)
    blocks += estimates.blocks(record.results, view, names)
    blocks += [] if is_search else boards
    # An estimate's own table has its measurement's layers beside it.
    has_own = any(result.estimate and result.estimate.measured_ms for result in record.results)
    has_changes = any(pair.layers for pair in record.comparisons or ())
    if not has_own and (view.is_detailed or not has_changes):
        blocks += operators.blocks(record.results, view, names)
    if record.calibrations:
        blocks += estimates.calibrations(record.calibrations)
    if len(record.comparisons or ()) != 1:  # one comparison has its scores in its own table
        blocks += quality.blocks(record.results, names)
    if record.comparisons:
        blocks += comparisons.blocks(record, view, names)
    for result in record.results:
        if result.sensitivity is not None:
            blocks += sensitivity.blocks(result.sensitivity, view)
        if result.memory and not result.fit:
            blocks += memory.plan_blocks(result, result.memory, view)
        if result.export:
            blocks += devices.exported(result, result.export)
        if result.fit:
            blocks += fit.fit_blocks(result, result.fit, view)
    blocks += history.blocks(whole, names)
    blocks += verdicts.blocks(record, names, view.shows_all)
    if record.sweep:
        blocks += sweeps.blocks(record, record.sweep, names)
    return blocks


def _warning_blocks(record: Record, is_wanted: bool) -> list[Block]:
    items = list(warnings(record)) if is_wanted else []
    return [Heading("Warnings"), Notes(items)] if items else []


def _results(record: Record, view: View, names: Mapping[str, str]) -> list[Block]:
    """Return each model's cost, then all timings in one table."""
    # A log gives only the name of its model.
    counted = [r for r in record.results if r.static or r.model.file_bytes is not None]
    counted = [result for result in counted if not result.memory]
    models = _distinct_models(counted)
    timed = [result for result in record.results if result.target]
    scored = list(filter(quality.is_only_scored, timed))
    if len(scored) == len(record.results) and not view.is_detailed:
        return list(timings.failures(scored, view, names))
    timed = [result for result in timed if not quality.is_only_scored(result)]
    untimed = list(filter(placement.is_untimed, timed))
    blocks: list[Block] = []
    for result in models:
        is_one_source = len({other.model.path for other in models}) == 1 and any(
            map(labels.variant_name, models)
        )
        is_row = timed or is_one_source or result.model.varied_sizes
        if len(models) == 1 or not is_row or view.is_detailed:
            blocks += costs.card(result)
            is_only_counted = not (
                timed or result.conversion or result.export or result.sensitivity
            )
            blocks += costs.details(result, view, show_costliest=is_only_counted)
        else:
            blocks += costs.inexact_nodes(result, labels.sized_name(result, names))
    calls = [result for result in models if not result.decoder]
    if calls and len(models) > 1:
        blocks += [Heading("Cost of one inference"), costs.side_by_side(calls, names)]
    if len(models) > max(len(calls), 1):
        blocks += generation.cost_table(models, names)
    blocks += generation.blocks(timed, names)
    run = [result for result in timed if not estimates.is_estimated(result)]
    run = [result for result in run if not placement.is_untimed(result)]
    if run:
        has_table = len(run) + len(untimed) == len(timed) or any(result.latency for result in run)
        blocks += (timings.blocks if has_table else timings.failures)(run, view, names)
    blocks += placement.blocks(untimed, view, names)
    return [*blocks, *timings.failures([*untimed, *scored], view, names)]


def warnings(record: Record) -> Iterator[str]:
    """Yield each warning once, prefixed with the results that it concerns unless that is all."""
    record = history.latest_only(record)
    names = labels.short_names(record.results)
    by_model = labels.grouped(record.results, lambda result: labels.model_name(result, names))
    everywhere = Counter(warning for result in record.results for warning in {*result.warnings})
    first = record.results[0].warnings if len(by_model) > 1 else ()
    shared = dict.fromkeys(w for w in first if everywhere[w] == len(record.results))
    yield from shared
    for name, results in by_model.items():
        counts = Counter(w for result in results for w in result.warnings if w not in shared)
        # A long sweep says the same of many points, and a line for each would bury the rest.
        common = {w: n for w, n in counts.items() if n == len(results) or n > _MAX_REPEATS}
        for warning, count in common.items():
            scope = [name] if len(by_model) > 1 else []
            if count < len(results):
                scope.append(f"{count:,} of {len(results):,} results")
            yield f"{', '.join(scope)}: {warning}" if scope else warning
        for result in results:
            rare = (w for w in result.warnings if w in counts and w not in common)
            yield from (f"{labels.label(result, names)}: {warning}" for warning in rare)
    yield from dict.fromkeys(w for section in record.comparisons or () for w in section.warnings)
    yield from dict.fromkeys(w for section in record.calibrations or () for w in section.warnings)


def _distinct_models(results: Sequence[Result]) -> list[Result]:
    """Keep one result for each model at each input shape."""

    def key(result: Result) -> object:
        macs = result.static and result.static.macs
        return labels.model_identity(result), result.model.file_bytes, macs

    return [same[0] for same in labels.grouped(results, key).values()]

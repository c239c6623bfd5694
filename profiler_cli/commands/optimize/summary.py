"""Describe a search for the record: its candidates, its findings, and what stood in its way."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from profiler_cli.analysis.budgets import Budget
from profiler_cli.commands.optimize.candidates import SearchCandidate
from profiler_cli.commands.optimize.finals import Finalist
from profiler_cli.commands.optimize.limits import Limits
from profiler_cli.commands.optimize.search import Search, Trial
from profiler_cli.core.errors import listing
from profiler_cli.core.record import Outcome, Result, TriedCandidate
from profiler_cli.report import ranking
from profiler_cli.report.cells import counted
from profiler_cli.report.verdicts import format_value
from profiler_cli.transform.convert.options import ConversionOptions

#: A short run may be off by this factor, so a smaller difference is not reported.
_CLEARLY = 1.1


def candidate_name(candidate: SearchCandidate) -> str:
    """Name a candidate by what sets it apart."""
    target = ConversionOptions.for_runtime(candidate.runtime)
    words = [target.runtime or target.to, candidate.quantize or "original", candidate.scheme]
    words += [
        "weighted" if candidate.quantize_ops == "weighted" else None,
        candidate.calibration_method,
    ]
    parts = [" ".join(filter(None, words))]
    if candidate.keep_float:
        parts.append(f"{len(candidate.keep_float):,} in float")
    if candidate.is_split:
        parts.append("split")
    backend = candidate.backend
    where = [
        None if backend.accelerator == "cpu" else backend.accelerator,
        backend.runner,
        backend.cores,
    ]
    return ", ".join([*parts, *filter(None, where)])


def tried_candidates(
    search: Search, limits: Limits, chosen: SearchCandidate | None
) -> tuple[TriedCandidate, ...]:
    """Return a row for each candidate, the best on the goal first."""
    trials = sorted(
        search.tried.values(), key=lambda t: math.inf if t.error else search.value(t.sound)
    )
    rows = [_row(trial, search, limits, chosen) for trial in trials]
    is_maximised = limits.metric.better == "higher"
    standings = {
        position: (
            ranking.by_value(search.value(trial.sound), False, None),
            ranking.by_value(row.score, is_maximised, None),
        )
        for position, (trial, row) in enumerate(zip(trials, rows, strict=True))
        if row.score is not None
    }
    front = ranking.pareto_front(standings)
    return tuple(replace(row, on_front=position in front) for position, row in enumerate(rows))


def _row(
    trial: Trial, search: Search, limits: Limits, chosen: SearchCandidate | None
) -> TriedCandidate:
    name = candidate_name(trial.candidate)
    if error := trial.error or search.failed_proofs.get(trial.candidate):
        return TriedCandidate(name, "failed", error)
    result, missed = trial.sound, [budget.name for budget in limits.missed(trial.sound)]
    outcome: Outcome = "over_budget" if missed else "passed" if trial.is_scored else "pruned"
    if outcome == "passed" and trial not in search.passing():
        outcome = "too_noisy"
    if search.verdicts.get(trial.candidate) is False:
        outcome = "failed_held_out"
    if trial.candidate == chosen:
        outcome = "chosen"
    assert result.latency
    return TriedCandidate(
        name,
        outcome,
        listing(dict.fromkeys(missed)) if outcome == "over_budget" else None,
        result.model.file_bytes,
        ranking.typical_ms(result),
        result.latency.source,
        limits.on_quality[0].metric.read(result),
    )


def notes(search: Search, chosen: SearchCandidate | None) -> Iterator[str]:
    """Say where int8 is slower than float, and how often the held-out items were asked."""
    for candidate, trial in search.tried.items():
        plain = search.tried.get(SearchCandidate(candidate.runtime, candidate.backend))
        is_whole = not (
            candidate.keep_float or candidate.calibration_method or candidate.quantize_ops
        )
        if candidate.quantize == "int8" and is_whole and plain and not (trial.error or plain.error):
            factor = ranking.typical_ms(trial.sound) / ranking.typical_ms(plain.sound)
            is_kept = chosen is not None and not chosen.quantize
            if factor > (1 if is_kept else _CLEARLY) and candidate != chosen:
                ending = ", so the model stays in float." if is_kept else "."
                yield f"{candidate_name(candidate)} is {factor:.2f}x slower than float here{ending}"
    if failed := list(search.verdicts.values()).count(False) - len(search.failed_proofs):
        yield (
            f"{counted(failed, 'candidate')} passed on the search's items and failed "
            "on the held-out ones. Others then had to halve the noise. More data would help."
        )


def obstacles(search: Search, limits: Limits, nearest: Sequence[Finalist]) -> Iterator[str]:
    """Say for each budget that is in the way how near a candidate came."""
    finals = {each.setting.candidate: each.result for each in nearest}
    sound = [
        t for t in search.tried.values() if t.is_scored and t.candidate not in search.failed_proofs
    ]
    budgets = limits.checker.budgets
    if search.is_cut_short:
        yield "The time limit ended the search. Run the same command to go on."
    never = [b for b in budgets if all(b in limits.missed(trial.sound) for trial in sound)]
    for budget in never if sound else ():
        yield f"No candidate meets the budget on {budget.name}. {_best(budget, sound, finals)}"
        if budget in limits.missed(limits.source) and budget in limits.on_quality:
            value = format_value(budget.metric.read(limits.source) or 0, budget.metric.unit)
            yield f"That budget asks for more than the source itself has, which is {value}."
    if never or any(not limits.missed(trial.sound) for trial in sound):
        if not never:
            yield "Some candidates met the budgets in the search, and none in the final check."
        return
    yield "The budgets contradict each other: each can be met, but no candidate meets all."
    for budget in budgets:
        if others := [trial for trial in sound if limits.missed(trial.sound) == [budget]]:
            yield f"Within the others, {budget.name} is missed. {_best(budget, others, finals)}"


def _best(budget: Budget, trials: Sequence[Trial], finals: Mapping[SearchCandidate, Result]) -> str:
    """Give a finalist's final value, as the report's table does, unless that meets the budget."""
    metric = budget.metric
    values = {t.candidate: v for t in trials if (v := metric.read(t.sound)) is not None}
    best = (max if metric.higher_is_better else min)(values, key=values.__getitem__)
    value = metric.read(finals[best]) if best in finals else None
    value = values[best] if value is None or budget.allows(value) else value
    return f"The best is {format_value(value, metric.unit)}, by {candidate_name(best)}."

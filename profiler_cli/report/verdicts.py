"""Budgets, gates and checks in words, and the exit code that follows from them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal

from profiler_cli.core.errors import ExitCode
from profiler_cli.core.record import BudgetVerdict, Comparison, Proof, Record, Result, Unit
from profiler_cli.core.record.plans import EngineCheck
from profiler_cli.core.units import SPEED_SUFFIXES, format_bytes, format_number
from profiler_cli.report import deployments
from profiler_cli.report.advice import optimize_command
from profiler_cli.report.cells import counted, ratio_span
from profiler_cli.report.document import Block, Heading, Notes, Rank, ShellCommand
from profiler_cli.report.labels import grouped, label, model_identity
from profiler_cli.report.placement import is_untimed
from profiler_cli.report.quality import have_same_items, score_metrics

_WORDS = {"pass": "Passed", "fail": "Failed", "inconclusive": "Inconclusive"}
_SCOPES = {None: "", "activations": " (planned activations only)", "bundle": " of the bundle"}
_MAX_PASSES_SHOWN = 12
_MAX_FAILURES_SHOWN = 6
_PROOF_DATA = {
    "generated": "random input",
    "calibration": "calibration sample",
    "given": "given input",
}


def exit_code(record: Record) -> ExitCode:
    """Return the exit code. A failed run outranks a failed gate, and that an inconclusive one."""
    if record.optimization:
        return ExitCode.DONE if record.optimization.output else ExitCode.GATE_FAILED
    gates = {pair.gate.verdict for pair in record.comparisons or () if pair.gate}
    if any(result.status != "ok" and not is_too_big(result) for result in record.results):
        return ExitCode.DEVICE_FAILED
    if "fail" in gates or not budgets_pass(record) or unmet_goal(record) or failed_proofs(record):
        return ExitCode.GATE_FAILED
    named = (result for result in record.results if not deployments.is_candidate(result))
    if any(is_too_big(r) or (r.fit and not r.fit.written) for r in named):
        return ExitCode.GATE_FAILED
    if not record.comparisons and (deployments.unplaced(record.results) or _fits_nowhere(record)):
        return ExitCode.GATE_FAILED
    is_open = "inconclusive" in gates or _misses_target_ci(record)
    return ExitCode.INCONCLUSIVE if is_open else ExitCode.DONE


def _fits_nowhere(record: Record) -> bool:
    """Return whether some model, in one variant and at one size, fits none of the devices."""
    estimated = grouped((r for r in record.results if r.estimate), model_identity)
    return any(all(map(_lacks_memory, same)) for same in estimated.values())


def _lacks_memory(result: Result) -> bool:
    if not (result.estimate and result.estimate.lack_of_room):
        return False
    if result.deployments:
        return deployments.lack_room(result.deployments)
    # Where TFLite Micro's needs on an Ethos-U are unknown, the model may well fit.
    return not result.ethos_u or result.ethos_u.required_sram_bytes is not None


def _misses_target_ci(record: Record) -> bool:
    """Return whether a time, or in a comparison a ratio, is less precise than was asked."""
    if record.comparisons:
        return any(pair.latency and pair.latency.misses_target for pair in record.comparisons)
    return any(
        r.latency and r.method and r.method.target_ci and r.latency.margin > r.method.target_ci
        for r in record.results
    )


def is_too_big(result: Result) -> bool:
    """Return whether a model was rejected because its image does not fit a board."""
    image = result.footprint
    return bool(image and (image.flash_over_bytes or image.ram_over_bytes))


def failed_proofs(record: Record) -> list[tuple[Result, Proof]]:
    """List the results whose conversion is outside its tolerance, or under its minimum R²."""
    proofs = ((r, r.conversion.proof) for r in record.results if r.conversion)
    return [(result, proof) for result, proof in proofs if proof and proof.passed is False]


def budgets_pass(record: Record) -> bool:
    """Return whether every result passes its budgets, or any one under `must_pass: one`.

    Of `--device boards`, one board for each model is enough.
    """
    ran = [result for result in record.results if result.status == "ok"]
    kept = [passes_budgets(result) for result in ran if not deployments.is_candidate(result)]
    searches = deployments.by_model(filter(deployments.is_candidate, ran))
    kept += (any(map(passes_budgets, same)) for same in searches)
    return any(kept) if record.sweep and record.sweep.must_pass == "one" else all(kept)


def unmet_goal(record: Record) -> str | None:
    """Say why a sweep's goal picks nothing, though some points pass."""
    sweep = record.sweep
    if not (sweep and sweep.goal and sweep.chosen is None):
        return None
    passing = [result for result in record.results if result.latency and passes_budgets(result)]
    if not passing:
        if any(r.status == "ok" and is_untimed(r) and passes_budgets(r) for r in record.results):
            return f"Only timed points are ranked for {sweep.goal}. Add a device that gives times."
        return None
    if any(ranking.best_on_goal for ranking in sweep.rankings):
        return None
    if sweep.unranked:
        return f"No point is ranked for {sweep.goal}. {sweep.unranked[0]}"
    is_score = any(metric.name.lower() == sweep.goal for metric in score_metrics(passing))
    if is_score and not have_same_items(passing):
        return (
            f"The scores for {sweep.goal} are from different items, so none is the best. "
            "Give all points the same data, limit and reference."
        )
    return f"No point that passes has a value for {sweep.goal}. Choose another goal."


def passes_budgets(result: Result) -> bool:
    """Return whether a result passes all of its budgets."""
    return all(verdict.passed for verdict in result.budgets or ())


def budgets_verdict(result: Result) -> Literal["pass", "fail", "not checked"]:
    """Return one verdict for all of a result's budgets."""
    missed = [verdict for verdict in result.budgets or () if not verdict.passed]
    if not missed:
        return "pass"
    return "not checked" if all(map(_is_unchecked, missed)) else "fail"


def budget_mark(result: Result) -> str:
    """Return the remark for a highlighted result that does not pass a budget, or else ""."""
    marks = {"pass": "", "fail": "fails a budget", "not checked": "a budget is not checked"}
    return marks[budgets_verdict(result)]


def blocks(record: Record, names: Mapping[str, str], shows_all: bool = False) -> Iterator[Block]:
    """Yield the verdicts on budgets. Of many, only a line for each budget is given."""
    verdicts = [(r, verdict) for r in record.results if not r.fit for verdict in r.budgets or ()]
    if not verdicts:
        return
    has_names = len(record.results) > 1 and not (record.optimization and record.optimization.output)
    missed = [(result, verdict) for result, verdict in verdicts if not verdict.passed]
    if missed and budgets_pass(record):
        passing = sum(r.status == "ok" and passes_budgets(r) for r in record.results)
        noun = "points" if record.sweep else "devices"
        remark = f"passed: met by {passing:,} of {len(record.results):,} {noun}, and one is enough"
        lines = list(_met_counts(verdicts))
        if shows_all:
            lines += (f"{label(result, names)}: {budget_text(v)}" for result, v in missed)
    else:
        remark = _tally([verdict for _, verdict in verdicts])
        is_short = len(verdicts) <= _MAX_PASSES_SHOWN and not (missed and record.optimization)
        if missed and record.optimization and len(record.results) > 1:
            remark = "what the nearest candidates miss"
        if any(_is_on_median(*pair) for pair in verdicts):
            remark += "; latency is the median"
        passed = [pair for pair in verdicts if pair[1].passed]
        shown = [*missed, *passed] if is_short or shows_all else missed
        lines = [budget_line(v, label(r, names) if has_names else "") for r, v in shown]
        if len(missed) > _MAX_FAILURES_SHOWN and not (is_short or shows_all):
            lines = [*_worst_of_each(missed, names), "--all lists every verdict."]
    yield from (Heading("Budgets", remark, rank=Rank.VERDICT), Notes(lines))
    for command in optimize_advice(record):
        yield from (Notes(["To search for a variant that passes, try:"]), ShellCommand(command))


def _is_on_median(result: Result, verdict: BudgetVerdict) -> bool:
    """Return whether a verdict goes by a median, where the table of timings leads with the mean."""
    has_spread = bool(result.latency and result.latency.std_ms and not result.latency.range_ms)
    return verdict.name == "latency" and has_spread and not _is_unchecked(verdict)


def _is_unchecked(verdict: BudgetVerdict) -> bool:
    """Return whether a budget has no verdict, since its value is unknown or rests on a guess."""
    return verdict.value is None or bool(verdict.doubt)


def _tally(verdicts: Sequence[BudgetVerdict]) -> str:
    total, unchecked = len(verdicts), sum(map(_is_unchecked, verdicts))
    failed = sum(not (verdict.passed or _is_unchecked(verdict)) for verdict in verdicts)
    counts = [(n, word) for n, word in ((failed, "failed"), (unchecked, "not checked")) if n]
    if total == 1:
        return counts[0][1] if counts else "passed"
    parts = (f"{count:,} of {total:,} {word}" for count, word in counts)
    return ", ".join(parts) or f"all {total:,} passed"


def _met_counts(verdicts: Sequence[tuple[Result, BudgetVerdict]]) -> Iterator[str]:
    for title, same in grouped(verdicts, lambda pair: budget_title(pair[1])).items():
        met = sum(bool(verdict.passed) for _, verdict in same)
        yield f"{title}: met by {met:,} of {len(same):,}."


def budget_title(verdict: BudgetVerdict) -> str:
    """Name a budget with its limit, as in "latency at most 5 ms"."""
    side = "least" if verdict.at_least else "most"
    return f"{verdict.name} at {side} {format_value(verdict.limit, verdict.unit)}"


def _worst_of_each(
    missed: Sequence[tuple[Result, BudgetVerdict]], names: Mapping[str, str]
) -> Iterator[str]:
    groups = grouped(missed, lambda pair: (budget_title(pair[1]), _is_unchecked(pair[1])))
    for same in groups.values():
        result, verdict = max(same, key=lambda pair: abs((pair[1].value or 0) - pair[1].limit))
        others = f" The same verdict holds for {counted(len(same) - 1, 'other result')}."
        yield budget_line(verdict, label(result, names)) + (others if len(same) > 1 else "")


def budget_line(verdict: BudgetVerdict, subject: str = "") -> str:
    """Say that a budget passed, failed or was not checked: always just one of those."""
    word = "" if _is_unchecked(verdict) else outcome(verdict.passed)
    return ": ".join(filter(None, (word, subject, budget_text(verdict))))


def failure_messages(record: Record, names: Mapping[str, str]) -> Iterator[str]:
    """Say why the exit code is 1 or 4, for a format that has no such text of its own."""
    for result in record.results if not budgets_pass(record) else ():
        exceeded = (verdict for verdict in result.budgets or () if not verdict.passed)
        yield from (f"{label(result, names)}: {budget_text(verdict)}" for verdict in exceeded)
    yield from filter(None, [unmet_goal(record)])
    for same in () if record.comparisons else deployments.unplaced(record.results):
        yield f"{deployments.answer_title(same, names)}."
    yield from record.optimization.obstacles if record.optimization else ()
    yield from (
        f"To search for a variant that passes, try: {text}" for text in optimize_advice(record)
    )
    yield from (f"{label(r, names)}: {proof_text(proof)}" for r, proof in failed_proofs(record))
    for result in record.results:
        if result.fit:
            failed = (check for check in result.fit.checks if not check.passed)
            yield from (f"{label(result, names)}: {check_text(check)}" for check in failed)
            yield from filter(None, [result.fit.obstacle])
    for pair in record.comparisons or ():
        if pair.gate and pair.gate.verdict != "pass":
            yield f"{label(record.results[pair.b], names)}: {gate_text(pair)}"


def optimize_advice(record: Record) -> list[str]:
    """Return the command to try for the first result that breaks a budget on speed or size."""
    if record.optimization or budgets_pass(record):
        return []
    return list(islice(filter(None, map(optimize_command, record.results)), 1))


def outcome(passed: bool | None) -> str:
    """Return the word that leads a verdict."""
    return "Passed" if passed else "FAILED"


def budget_text(verdict: BudgetVerdict) -> str:
    """Say how far a value is from its limit, or why the budget could not be checked."""
    limit = format_value(verdict.limit, verdict.unit, exact=True)
    # The caveat goes on after a colon. A name such as LiteRT keeps its capital.
    caveat = re.sub(r"^[A-Z](?=[a-z]*\b)", lambda match: match[0].lower(), verdict.doubt or "")
    unchecked = f"Budget `{verdict.name}` not checked: {caveat}"
    if verdict.value is None:
        return f"{unchecked} The limit is {limit}."
    excess = verdict.value - verdict.limit
    what = "the activation arena" if verdict.name == "activations" else verdict.name
    what += _SCOPES[verdict.scope]
    stated = f"{what} is {format_value(verdict.value, verdict.unit, exact=True)}"
    side = "over" if excess > 0 else "under"
    has_percent = verdict.limit > 0 and verdict.unit not in ("fraction", "db")
    percent = f" ({_percent(abs(excess) / verdict.limit)})" if has_percent else ""
    margin = (
        f"{format_value(abs(excess), verdict.unit)}{percent} {side}" if excess else "exactly at"
    )
    bound = "minimum" if verdict.at_least else "limit"
    if caveat:  # a margin would read as a verdict
        return f"{unchecked} For reference, {stated}, and the {bound} is {limit}."
    return f"{stated}, {margin} the {bound} of {limit}."


def proof_inputs(proof: Proof) -> str:
    """Say what a conversion was tried on."""
    return counted(proof.samples, _PROOF_DATA[proof.data])


def proof_text(proof: Proof) -> str:
    """Say whether a converted model matches its source, and how closely."""
    found = []
    if proof.tolerance is not None and proof.error is not None:
        found.append(f"the error is {proof.error:.2g} of the peak (tolerance {proof.tolerance:g})")
    if proof.min_r2 is not None and proof.r2 is not None:
        r2 = math.floor(proof.r2 * 1000) / 1000  # never rounded up to the minimum
        found.append(f'R² is {r2:.3f} in "{proof.r2_output}" (minimum {proof.min_r2:g})')
    if not proof.passed and proof.error is None:
        found = ["an output is not finite, or its shape differs from the source's"]
    return f"{outcome(proof.passed)}: on {proof_inputs(proof)}, {'; '.join(found)}."


def check_text(check: EngineCheck) -> str:
    """Say whether a rewritten model matches its source in one runtime."""
    found = "are bit-identical" if check.error == 0 else "are not finite where the source's are"
    if check.error:
        found = f"differ by up to {check.error:.2g} of their peak"
    tensors = f"{check.tensors:,} tensors" if check.tensors != 1 else "the outputs"
    against = f" against the source in {check.against}" if check.against else ""
    text = f"in {check.engine}{against}, on {check.samples} inputs, {tensors} {found}."
    return f"{outcome(check.passed)}: {text}"


def gate_text(comparison: Comparison) -> str:
    """Say what a gate decided, and why."""
    gate = comparison.gate
    assert gate is not None
    if gate.cause:
        return f"{_WORDS[gate.verdict]}. {gate.cause}"
    allowed = f"the {gate.max_slowdown * 100:g}% slowdown allowed"
    if gate.verdict == "inconclusive":
        is_paired = comparison.latency and comparison.latency.test == "paired"
        remedy = "raise --processes or --time-limit"
        if not is_paired:
            remedy = "save the record again with more processes, as in --processes 20"
        reason = f"The timings are too noisy to show whether B is within {allowed}. "
        reason += f"Close other programs, or {remedy}."
    else:
        reason = f"That is {'within' if gate.verdict == 'pass' else 'more than'} {allowed}."
    change = change_text(comparison)
    if comparison.ttft:
        change = f"{'To the first token' if gate.metric == 'ttft' else 'For each token'}, {change}"
    return f"{_WORDS[gate.verdict]}. {change} {reason}"


def change_text(comparison: Comparison) -> str:
    """Say how B's time differs from A's."""
    is_ttft = comparison.gate and comparison.gate.metric == "ttft"
    latency = comparison.ttft if is_ttft else comparison.latency
    assert latency is not None
    bounds: tuple[float, ...] = latency.interval or ()
    factor, word = latency.ratio, "slower"
    if factor < 1 and min((factor, *bounds)) > 0:
        factor, word = 1 / factor, "faster"
        bounds = tuple(1 / bound for bound in reversed(bounds))
    change = f"B is {_factor(factor)} {word} than A"
    if not comparison.same_work:
        change = f"On different work, {change}"
    if not bounds:
        return f"{change}. One process gives no confidence interval."
    low, high = bounds
    level = f"{confidence(latency.confidence)} CI"
    if low < 1 < high and not comparison.gate:
        ratio = f"{_factor(latency.ratio)} ({level}: {ratio_span(latency.interval, _factor)})"
        work = "" if comparison.same_work else ", on different work"
        return f"No clear difference{work}. B's time over A's is {ratio}."
    return f"{change} ({level}: {ratio_span(bounds, _factor)})."


def _factor(value: float) -> str:
    """Near 1, a third decimal shows which side of a gate such as 5% the value is on."""
    return f"{value:.3f}x" if 0.9 < value < 1.1 else f"{value:,.2f}x"


def confidence(level: float) -> str:
    """Write an interval's level, which may be very near to 100%."""
    return f"{100 - float(f'{100 * (1 - level):.1g}'):g}%"


def format_value(value: float, unit: Unit, exact: bool = False) -> str:
    """Write a value with its unit. If `exact`, a size is repeated in bytes."""
    if unit == "bytes":
        in_bytes = f" ({round(value):,} bytes)" if exact and value >= 1024 else ""
        return format_bytes(round(value)) + in_bytes
    if unit == "count":
        return f"{round(value):,}"
    if unit in ("fraction", "number", "db"):
        return f"{value:.6g}" if unit != "db" else f"{value:.4g} dB"
    number = f"{value:,g}" if float(f"{value:.3g}") == value < 1e6 else format_number(value)
    return number + SPEED_SUFFIXES[unit]


def _percent(fraction: float) -> str:
    return f"{fraction:.1%}" if fraction >= 0.0005 else "under 0.1%"

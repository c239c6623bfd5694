"""Budgets and gates in words, and the exit code that they come to."""

import math
from collections.abc import Iterator, Mapping

from profiler_cli.core.errors import ExitCode
from profiler_cli.core.record import (
    BudgetVerdict,
    Comparison,
    EngineCheck,
    Proof,
    Record,
    Result,
    Unit,
)
from profiler_cli.core.units import format_bytes, format_number
from profiler_cli.report.cells import counted
from profiler_cli.report.document import Block, Heading, Notes
from profiler_cli.report.labels import label
from profiler_cli.report.quality import metrics_of, share_items

_WORDS = {"pass": "Passed", "fail": "Failed", "inconclusive": "Inconclusive"}
_SCOPES = {None: "", "activations": ", as planned activations alone,", "bundle": " of the bundle"}
_MOST_PASSES_SHOWN = 12
_PROOF_DATA = {
    "generated": "random input",
    "calibration": "calibration sample",
    "given": "given input",
}


def exit_code(record: Record) -> ExitCode:
    """A failed run comes first, then a broken budget or gate, and then an open one."""
    gates = {each.gate.verdict for each in record.comparisons or () if each.gate}
    if any(result.status != "ok" and not is_too_big(result) for result in record.results):
        return ExitCode.DEVICE_FAILED
    if "fail" in gates or not budgets_pass(record) or unmet_goal(record) or failed_proofs(record):
        return ExitCode.GATE_FAILED
    if any(is_too_big(r) or (r.fit and not r.fit.written) for r in record.results):
        return ExitCode.GATE_FAILED
    return ExitCode.INCONCLUSIVE if "inconclusive" in gates else ExitCode.DONE


def is_too_big(result: Result) -> bool:
    """Tell whether a model was refused because its image does not fit a board."""
    image = result.footprint
    return bool(image and (image.flash_over_bytes or image.ram_over_bytes))


def failed_proofs(record: Record) -> list[tuple[Result, Proof]]:
    """List the results whose conversion is outside its tolerance, or under its floor."""
    proofs = ((r, r.conversion.proof) for r in record.results if r.conversion)
    return [(result, proof) for result, proof in proofs if proof and proof.passed is False]


def budgets_pass(record: Record) -> bool:
    """Tell whether every result keeps its budgets, or one where a sweep asks no more."""
    kept = (keeps_budgets(result) for result in record.results if result.status == "ok")
    return any(kept) if record.sweep and record.sweep.must_pass == "one" else all(kept)


def unmet_goal(record: Record) -> str | None:
    """Say why a sweep's goal picks nothing, though some points pass."""
    sweep = record.sweep
    passing = [result for result in record.results if result.latency and keeps_budgets(result)]
    if not (sweep and sweep.goal and sweep.chosen is None and passing):
        return None
    if any(ranking.best_on_goal for ranking in sweep.rankings):
        return None
    if sweep.unranked:
        return f"No point is ranked for {sweep.goal}. {sweep.unranked[0]}"
    is_score = any(metric.name.lower() == sweep.goal for metric in metrics_of(passing))
    if is_score and not share_items(passing):
        return (
            f"The scores for {sweep.goal} are from different items, so none is the best. "
            "Give all points the same data, limit and reference."
        )
    return f"No point that passes has a figure for {sweep.goal}. Choose another goal."


def keeps_budgets(result: Result) -> bool:
    """Tell whether a result passes all of its budgets."""
    return all(verdict.passed for verdict in result.budgets or ())


def budget_mark(result: Result) -> str:
    """Word what must stand beside a result that is singled out, if it fails its budgets."""
    return "" if keeps_budgets(result) else "fails a budget"


def blocks(record: Record, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield the budgets: all of a few, and the broken ones of many."""
    judged = [(r, verdict) for r in record.results if not r.fit for verdict in r.budgets or ()]
    if not judged:
        return
    broken = sum(not verdict.passed for _, verdict in judged)
    remark = f"{broken:,} of {len(judged):,} failed" if broken else f"all {len(judged):,} passed"
    if broken and budgets_pass(record):
        passing = sum(r.status == "ok" and keeps_budgets(r) for r in record.results)
        remark = f"kept by {passing:,} of {len(record.results):,} points, and one is enough"
    yield Heading("Budgets", "passed" if len(judged) == 1 and not broken else remark)
    lines = [
        f"{'Passed' if verdict.passed else 'FAILED'}: "
        + (f"{label(result, names)}: " if len(record.results) > 1 else "")
        + budget_text(verdict)
        for result, verdict in judged
        if not verdict.passed or len(judged) <= _MOST_PASSES_SHOWN
    ]
    yield Notes(lines)


def complaints(record: Record, names: Mapping[str, str]) -> Iterator[str]:
    """Say why the exit code is 1 or 4, for a format that has no such text of its own."""
    for result in record.results if not budgets_pass(record) else ():
        broken = (verdict for verdict in result.budgets or () if not verdict.passed)
        yield from (f"{label(result, names)}: {budget_text(verdict)}" for verdict in broken)
    yield from filter(None, [unmet_goal(record)])
    yield from (f"{label(r, names)}: {proof_text(proof)}" for r, proof in failed_proofs(record))
    for result in (result for result in record.results if result.fit):
        assert result.fit
        failed = (check for check in result.fit.checks if not check.passed)
        yield from (f"{label(result, names)}: {check_text(check)}" for check in failed)
        yield from filter(None, [result.fit.obstacle])
    for each in record.comparisons or ():
        if each.gate and each.gate.verdict != "pass":
            yield f"{label(record.results[each.b], names)}: {gate_text(each)}"


def budget_text(verdict: BudgetVerdict) -> str:
    """Say how a figure stands to its limit, and by how much."""
    limit = amount(verdict.limit, verdict.unit, exact=True)
    if verdict.value is None:
        return f"{verdict.name} cannot be held to {limit}. {verdict.doubt}"
    excess = verdict.value - verdict.limit
    subject = "the activation arena" if verdict.name == "activations" else verdict.name
    subject += _SCOPES[verdict.scope]
    stated = f"{subject} is {amount(verdict.value, verdict.unit, exact=True)}"
    side = "over" if excess > 0 else "under"
    has_share = verdict.limit > 0 and verdict.unit not in ("fraction", "db")
    share = f" ({_percent(abs(excess) / verdict.limit)})" if has_share else ""
    margin = f"{amount(abs(excess), verdict.unit)}{share} {side}" if excess else "just at"
    text = f"{stated}, {margin} the {'minimum' if verdict.at_least else 'limit'} of {limit}."
    return f"{verdict.doubt} As it stands, {text}" if verdict.doubt else text


def proof_inputs(proof: Proof) -> str:
    """Say what a conversion was tried on."""
    return counted(proof.samples, _PROOF_DATA[proof.data])


def proof_text(proof: Proof) -> str:
    """Say how a conversion stands to its limits."""
    found = []
    if proof.tolerance is not None and proof.error is not None:
        found.append(
            f"the error is {proof.error:.2g} of the peak, and the tolerance {proof.tolerance:g}"
        )
    if proof.min_r2 is not None and proof.r2 is not None:
        r2 = math.floor(proof.r2 * 1000) / 1000  # it is never rounded up to its floor
        found.append(f'R² is {r2:.3f} in "{proof.r2_output}", and the floor {proof.min_r2:g}')
    if not proof.passed and proof.error is None:
        found = ["an output has another shape than the source's, or is not finite"]
    verdict = "Passed" if proof.passed else "FAILED"
    return f"{verdict}: on {proof_inputs(proof)}, {'; '.join(found)}."


def check_text(check: EngineCheck) -> str:
    """Say how a rewritten model stands to its source."""
    found = "are bit-identical" if check.error == 0 else "are not finite where the source's are"
    if check.error:
        found = f"differ by up to {check.error:.2g} of their peak"
    tensors = f"{check.tensors:,} tensors" if check.tensors != 1 else "the outputs"
    against = f" against the source in {check.against}" if check.against else ""
    text = f"in {check.engine}{against}, on {check.samples} inputs, {tensors} {found}."
    return f"{'Passed' if check.passed else 'FAILED'}: {text}"


def gate_text(comparison: Comparison) -> str:
    """Say what a gate decided, and why."""
    gate = comparison.gate
    assert gate is not None
    if gate.cause:
        return f"{_WORDS[gate.verdict]}. {gate.cause}"
    allowed = f"{gate.max_slowdown * 100:g}%"
    paired = comparison.latency and comparison.latency.test == "paired"
    remedy = "allow more --processes or --time-limit" if paired else "save more --processes"
    reasons = {
        "pass": f"That is within the {allowed} slowdown allowed.",
        "fail": f"That is more than the {allowed} slowdown allowed.",
        "inconclusive": f"That may or may not be within the {allowed} slowdown allowed. "
        f"Stop other work, or {remedy}.",
    }
    return f"{_WORDS[gate.verdict]}. {change_text(comparison)} {reasons[gate.verdict]}"


def change_text(comparison: Comparison) -> str:
    """Say how B's time differs from A's."""
    latency = comparison.latency
    assert latency is not None
    more = "more" if latency.ratio >= 1 else "less"
    change = f"B takes {abs(latency.ratio - 1):.1%} {more} time than A"
    if not comparison.same_work:
        change = f"For other work, {change}"
    if latency.interval is None:
        return f"{change}, with no interval from one process."
    low, high = (bound - 1 for bound in latency.interval)
    change += f" ({confidence(latency.confidence)} interval: {low:+.1%} to {high:+.1%})."
    return f"No clear difference. {change}" if low < 0 < high and not comparison.gate else change


def confidence(level: float) -> str:
    """Write an interval's level, which may be very near to 100%."""
    return f"{100 - float(f'{100 * (1 - level):.1g}'):g}%"


def amount(value: float, unit: Unit, exact: bool = False) -> str:
    """Write a figure with its unit. If `exact`, a size is repeated in bytes."""
    if unit == "bytes":
        in_bytes = f" ({round(value):,} bytes)" if exact and value >= 1024 else ""
        return format_bytes(round(value)) + in_bytes
    if unit == "count":
        return f"{round(value):,}"
    if unit in ("fraction", "number", "db"):
        return f"{value:.6g}" if unit != "db" else f"{value:.4g} dB"
    figure = f"{value:,g}" if float(f"{value:.3g}") == value < 1e6 else format_number(value)
    return f"{figure} {'ms' if unit == 'ms' else 'items/s'}"


def _percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.0005 else "under 0.1%"

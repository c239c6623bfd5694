"""What two finished results say of each other: their ratios, and the gate's verdict."""

from profiler_cli.core.intervals import Ratio
from profiler_cli.core.metrics import COMPARED, read_field
from profiler_cli.core.record import Gate, Result
from profiler_cli.measure.timing.warnings import non_finite_outputs
from profiler_cli.report.quality import why_incomparable

_MAX_NAN_GROWTH = 0.1


def ratios(a: Result, b: Result) -> dict[str, float | None]:
    """Return B's values over A's, by field name."""
    found = {metric.field: _ratio(a, b, metric.paths[-1]) for metric in COMPARED}
    if a.estimate:
        found["expected_ms"] = _ratio(a, b, "estimate.expected_ms")
    if a.training:
        found["step_ms"] = _ratio(a, b, "training.step_ms")
    b_scores = {} if why_incomparable(a, b) else b.quality or {}
    for name, first in (a.quality or {}).items():
        second = b_scores.get(name)
        found[f"quality.{name}"] = second / first if first and second is not None else None
    return found


def deciding(ratio: Ratio, first_token: Ratio | None, limit: float) -> Ratio:
    """Return the ratio with the worse verdict. A decoder must pass on both of its times."""
    order = "pass", "inconclusive", "fail"
    return max(
        filter(None, (ratio, first_token)), key=lambda each: order.index(each.verdict(limit))
    )


def gate_outcome(
    a: Result, b: Result, ratio: Ratio, first_token: Ratio | None, limit: float
) -> Gate:
    """Return the verdict. A model that computes NaN where A does not fails, however fast."""
    if b.latency and _has_more_nan(a, b):
        return Gate(limit, "fail", f"B is broken where A is not. {non_finite_outputs(b.latency)}")
    worse = deciding(ratio, first_token, limit)
    return Gate(limit, worse.verdict(limit), metric="latency" if worse is ratio else "ttft")


def _has_more_nan(a: Result, b: Result) -> bool:
    """Allow for as much as A has, as in masked logits. Outputs pair by name, or else in order."""
    before, after = (r.latency.non_finite_outputs if r.latency else {} for r in (a, b))
    ours, theirs = ([tensor.name for tensor in r.model.outputs] for r in (b, a))
    in_order = dict(zip(ours, theirs, strict=False))
    for name, fraction in after.items():
        earlier = before.get(name if name in theirs else in_order.get(name, name), 0)
        if fraction > earlier + min(earlier, _MAX_NAN_GROWTH):
            return True
    return False


def _ratio(a: Result, b: Result, path: str) -> float | None:
    is_partial = any(r.static and r.static.totals == "partial" for r in (a, b))
    if is_partial and path.startswith("static."):
        return None
    first, second = read_field(a, path), read_field(b, path)
    return second / first if first and second is not None else None

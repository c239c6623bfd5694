"""How right each model's outputs are, beside what it costs."""

import math
from collections.abc import Sequence

from profiler_cli.record import Metric, Result


def main_metric(results: Sequence[Result]) -> Metric | None:
    """Return the metric that results are ranked by."""
    return next((r.evaluation.metrics[0] for r in results if r.evaluation), None)


def format_score(metric: Metric, value: float | None) -> str:
    """Write a figure of `quality` as the record has it, so that a budget can be copied from it."""
    if value is None:
        return "-"
    return {"fraction": f"{value:.4f}", "db": f"{value:.1f} dB"}.get(metric.unit, f"{value:.4g}")


def quality_front(results: Sequence[Result]) -> list[int]:
    """Return the positions of those that no other beats on both latency and the main metric.

    They come quickest first. Only one kind of time, and scores on the same items, are compared.
    """
    metric = main_metric(results)
    ranked = {
        position: (r.latency.median_ms or r.latency.mean_ms, score)
        for position, r in enumerate(results)
        if metric and r.latency and (score := (r.quality or {}).get(metric.name)) is not None
    }
    kinds = {position: _kind(results[position]) for position in ranked}
    chosen = min(kinds.values(), key=lambda kind: kind[0] != "measured", default=None)
    sign, best, front = -1 if metric and metric.better == "lower" else 1, -math.inf, []
    for position in sorted(ranked, key=lambda p: (ranked[p][0], -sign * ranked[p][1])):
        if kinds[position] == chosen and sign * ranked[position][1] > best:
            best = sign * ranked[position][1]
            front.append(position)
    return front


def _kind(result: Result) -> tuple[object, ...]:
    assert result.latency
    found = result.evaluation
    return result.latency.source, found and (found.fingerprint, found.items, found.reference)

"""What a page is about, and what it comes to: failures, verdicts and warnings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from profiler_cli.core.record import Record, Result
from profiler_cli.report import fits, timings, verdicts
from profiler_cli.report.cells import counted
from profiler_cli.report.document import Block, Heading, Notes, View
from profiler_cli.report.labels import label, model_name
from profiler_cli.report.outline import warnings
from profiler_cli.report.page.contents import Section, sections

Tone = Literal["pass", "fail", "inconclusive", "plain", "warning"]
_MOST_NAMED = 2


class Finding(NamedTuple):
    """A section that stands at the top of the page."""

    tone: Tone
    section: Section


def title(record: Record, names: Mapping[str, str]) -> tuple[str, str]:
    """Return the title, and the line under it."""
    results = record.results
    models = _listed((names[result.model.path] for result in results), "model")
    devices = _listed((result.target.device for result in results if result.target), "device")
    subject = f"{models} on {devices}" if devices else models
    if record.calibrations:
        subject = record.calibrations[0].device
    elif record.comparisons and len(record.comparisons) == 1:
        a, b = (results[place] for place in (record.comparisons[0].a, record.comparisons[0].b))
        if model_name(a, names) != model_name(b, names):
            subject = f"{model_name(b, names)} against {model_name(a, names)}"
    elif len(results) == 1 and results[0].fit:
        subject = results[0].fit.source
    days = sorted({result.environment.time[:10] for result in results if result.environment})
    about = [_kind(record), counted(len(results), "result") * (len(results) > 1)]
    about.append(" to ".join(dict.fromkeys(days[:1] + days[-1:])))
    return subject or "No results", " · ".join(filter(None, about))


def findings(record: Record, names: Mapping[str, str]) -> Iterator[Finding]:
    """Yield whatever decides the exit code, and the warnings."""
    if not (record.results or record.calibrations):
        yield _finding("plain", "Nothing to show", ["The record has no results."])
    yield from _last("fail", timings.failures(record.results, names))
    yield from _gates(record, names)
    tone: Tone = "pass" if verdicts.budgets_pass(record) else "fail"
    yield from _last(tone, verdicts.blocks(record, names))
    for result in record.results:
        if result.fit:
            tone = "pass" if result.fit.written else "fail"
            yield from _last(tone, fits.blocks(result, result.fit, View()))
    yield from _proofs(record.results, names)
    if unmet := verdicts.unmet_goal(record):
        yield _finding("fail", "Goal", [unmet])
    if (sweep := record.sweep) and sweep.done < sweep.points:
        done = f"{sweep.done:,} of {sweep.points:,} points have run."
        yield _finding("inconclusive", "The sweep is not finished", [done])
    if items := list(warnings(record)):
        yield _finding("warning", "Warnings", items)


def _kind(record: Record) -> str:
    """Name the command behind a record, or those behind the records that it was made from."""
    whole = {"Calibration": record.calibrations, "Comparison": record.comparisons}
    kinds = [kind for kind, part in {**whole, "Sweep": record.sweep}.items() if part][:1]
    kinds = kinds or list(dict.fromkeys(filter(None, map(_kind_of, record.results))))
    return ", ".join([*kinds[:1], *(kind[0].lower() + kind[1:] for kind in kinds[1:])]) or "Report"


def _kind_of(result: Result) -> str | None:
    parts = {
        "Fit": result.fit,
        "Export to C": result.export,
        "Memory plan": result.memory,
        "Estimate of training": result.training,
        "Estimate": result.estimate,
        "Profile": result.latency or result.method,
        "Evaluation": result.evaluation,
        "Conversion": result.conversion,
        "Static figures": result.static and not result.target,
    }
    return next((kind for kind, part in parts.items() if part), None)


def _listed(items: Iterable[str], noun: str) -> str:
    distinct = list(dict.fromkeys(items))
    return " and ".join(distinct) if len(distinct) <= _MOST_NAMED else counted(len(distinct), noun)


def _finding(tone: Tone, heading: str, items: list[str], remark: str = "") -> Finding:
    return Finding(tone, Section(Heading(heading, remark), [Notes(items)] if items else []))


def _last(tone: Tone, blocks: Iterable[Block]) -> list[Finding]:
    """Take the last section of some blocks, which is where the outline puts a verdict."""
    return [Finding(tone, section) for section in sections(blocks)[-1:]]


def _gates(record: Record, names: Mapping[str, str]) -> Iterator[Finding]:
    gated = [(c, c.gate.verdict) for c in record.comparisons or () if c.gate and c.latency]
    if not gated:
        return
    counts = Counter(verdict for _, verdict in gated)
    tone: Tone = "fail" if counts["fail"] else "inconclusive" if counts["inconclusive"] else "pass"
    if len(gated) == 1:
        yield _finding(tone, "Gate", [verdicts.gate_text(gated[0][0])])
        return
    items = [
        f"{label(record.results[each.b], names)}: {verdicts.gate_text(each)}"
        for each, verdict in gated
        if verdict != "pass"
    ]
    yield _finding(tone, "Gate", items, f"{counts['pass']:,} of {len(gated):,} passed")


def _proofs(results: Iterable[Result], names: Mapping[str, str]) -> Iterator[Finding]:
    judged = {
        f"{model_name(result, names)}: {verdicts.proof_text(proof)}": proof.passed
        for result in results
        if result.conversion and (proof := result.conversion.proof) and proof.passed is not None
    }
    if judged:
        items = sorted(judged, key=judged.__getitem__)
        yield _finding("pass" if all(judged.values()) else "fail", "Against the source", items)

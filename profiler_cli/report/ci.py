"""JUnit XML: a test case for each run, each budget and each gate."""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from profiler_cli.core.record import Record, Result
from profiler_cli.report import cells, quality, verdicts
from profiler_cli.report.document import View, printable
from profiler_cli.report.estimates import is_estimated
from profiler_cli.report.labels import is_partly_estimated, series_names, time_source

# The JSON that github-action-benchmark and Bencher read, to track figures from commit to commit.
#
# Neither has a place for how a figure came about. So a partial count is left out, and a time that
# was not measured, or an upper bound, gets a name of its own.

_NS_IN_MS = 1e6


class _TrackedValue(NamedTuple):
    #: Bencher's slug, where it has the measure built in.
    name: str
    unit: str
    value: float
    bounds: tuple[float, float] | None = None
    higher_is_better: bool = False


def render_github_benchmark(record: Record, _view: View) -> str:
    """Return the input of the tool `customSmallerIsBetter`, which leaves out what should be big."""
    entries = []
    for name, result in _tracked(record):
        target = result.target
        facts = (
            [target.adapter or target.processor, target.runtime, target.runtime_version]
            if target
            else []
        )
        if result.point and result.point.reused:
            facts.append("(reused)")
        for metric in (each for each in _metrics(result) if not each.higher_is_better):
            entry = {"name": f"{name}: {metric.name}", "unit": metric.unit, "value": metric.value}
            if metric.bounds:
                entry["range"] = f"± {(metric.bounds[1] - metric.bounds[0]) / 2:.3g}"
            if target:
                entry["extra"] = printable(" ".join(filter(None, facts)))
            entries.append(entry)
    return json.dumps(entries, indent=2) + "\n"


def render_bencher(record: Record, _view: View) -> str:
    """Return the Bencher Metric Format, whose latency is in nanoseconds."""
    benchmarks: dict[str, dict[str, dict[str, float]]] = {}
    for name, result in _tracked(record):
        for metric in _metrics(result):
            scale = _NS_IN_MS if metric.unit == "ms" else 1
            values = dict(zip(("lower_value", "upper_value"), metric.bounds or (), strict=False))
            values = {"value": metric.value, **values}
            benchmarks.setdefault(name, {})[metric.name] = {k: v * scale for k, v in values.items()}
    return json.dumps(benchmarks, indent=2) + "\n"


def _tracked(record: Record) -> Iterator[tuple[str, Result]]:
    """Of a comparison, only B is the commit's own."""
    results = [record.results[each.b] for each in record.comparisons or ()] or record.results
    for name, result in zip(series_names(results), results, strict=True):
        if result.status == "ok":
            source = (time_source(result) or "measured") + ", partial" * is_partly_estimated(result)
            yield printable(name if source == "measured" else f"{name} ({source})"), result


def _metrics(result: Result) -> Iterator[_TrackedValue]:
    if latency := result.latency:
        # The mean, since the interval is the mean's.
        yield _TrackedValue("latency", "ms", latency.mean_ms, latency.ci95_ms)
        if latency.throughput_per_s:
            yield _TrackedValue(
                "throughput", "items/s", latency.throughput_per_s, higher_is_better=True
            )
    if result.training:
        yield _TrackedValue("training-step", "ms", result.training.step_ms)
    if result.energy:
        yield _TrackedValue("energy", "mJ", result.energy.inference_mj, result.energy.ci95_mj)
    for metric in result.evaluation.metrics if result.evaluation else ():
        if (score := (result.quality or {}).get(metric.name)) is not None:
            is_noise = result.evaluation and result.evaluation.is_generated
            name = f"{'generated-inputs' if is_noise else 'quality'}-{printable(metric.name)}"
            yield _TrackedValue(name, metric.unit, score, metric.ci95, metric.better == "higher")
    figures = [
        ("file-size", "bytes", result.model.file_bytes),
        ("peak-rss", "bytes", result.footprint.peak_rss_bytes if result.footprint else None),
    ]
    if (static := result.static) and static.totals != "partial":
        bound = "" if static.exact else f"-{static.totals.replace('_', '-')}"
        figures += [
            (f"macs{bound}", "MACs", static.macs),
            (f"arena{bound}", "bytes", static.arena_bytes),
        ]
    if image := result.footprint:
        figures += [("flash", "bytes", image.flash_bytes), ("ram", "bytes", image.ram_bytes)]
    figures.append(("instructions", "instructions", latency.instructions if latency else None))
    if memory := result.memory:
        figures.append(("planned-arena", "bytes", memory.arena_bytes))
        figures.append(("tflm-arena", "bytes", memory.tflm.arena_bytes if memory.tflm else None))
    yield from (
        _TrackedValue(name, unit, value) for name, unit, value in figures if value is not None
    )


_Outcome = Literal["failure", "error", "skipped"] | None
# An inconclusive gate fails a job, with exit code 4, so it must not look like a pass.
_GATES: dict[str, _Outcome] = {"pass": None, "fail": "failure", "inconclusive": "error"}


class _Case(NamedTuple):
    subject: str
    name: str
    outcome: _Outcome
    text: str


def render_junit(record: Record, _view: View) -> str:
    """Return the text."""
    cases = list(_cases(record))
    kinds = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {key: str(sum(c.outcome == kind for c in cases)) for key, kind in kinds.items()}
    totals = {"name": "mprof", "tests": str(len(cases)), **totals}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for case in cases:
        # GitLab keeps one case for each class and name, and shows a failure's text alone.
        names = {"classname": _text(case.subject), "name": _text(case.name)}
        element = ElementTree.SubElement(suite, "testcase", names)
        message = {"message": _text(case.text)} if case.outcome else {}
        ElementTree.SubElement(element, case.outcome or "system-out", message).text = _text(
            case.text
        )
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _cases(record: Record) -> Iterator[_Case]:
    names = series_names(record.results)
    breach: _Outcome = "skipped" if verdicts.budgets_pass(record) else "failure"
    for name, result in zip(names, record.results, strict=True):
        outcome: _Outcome = None if result.status == "ok" else "error"
        yield _Case(name, _action(result), outcome, _summary(result))
        proof = result.conversion.proof if result.conversion else None
        if proof and proof.passed is not None:
            failure: _Outcome = None if proof.passed else "failure"
            yield _Case(name, "matches its source", failure, verdicts.proof_text(proof))
        for check in result.fit.checks if result.fit else ():
            title = f"matches its source in {check.engine}"
            yield _Case(
                name, title, None if check.passed else "failure", verdicts.check_text(check)
            )
        for verdict in result.budgets or ():
            limit = verdicts.amount(verdict.limit, verdict.unit)
            title = f"{verdict.name} at {'least' if verdict.at_least else 'most'} {limit}"
            yield _Case(
                name, title, None if verdict.passed else breach, verdicts.budget_text(verdict)
            )
    for each in record.comparisons or ():
        if each.gate:
            title = f"slowdown at most {each.gate.max_slowdown * 100:g}%"
            yield _Case(names[each.b], title, _GATES[each.gate.verdict], verdicts.gate_text(each))
    if (sweep := record.sweep) and sweep.done < sweep.points:
        yield _Case(
            sweep.config, "finishes", "error", f"{sweep.done} of {sweep.points} points ran."
        )


def _action(result: Result) -> str:
    return "is estimated" if is_estimated(result) else "runs" if result.target else "is read"


def _summary(result: Result) -> str:
    if result.error:
        return f"{result.status}: {result.error}"
    static = result.static
    figures = [f"{cells.exact(static.macs)} MACs{cells.mark(static)}."] if static else []
    if latency := result.latency:
        spread = f"{cells.figure(latency.mean_ms)} ± {cells.figure(latency.std_ms)} ms"
        if estimate := result.estimate:
            ends = " to ".join(map(cells.figure, (estimate.low_ms, estimate.high_ms)))
            spread = f"{cells.figure(estimate.expected_ms)} ms ({ends})"
        figures.append(f"{spread}, {latency.source}.")
    if result.training:
        figures.append(
            f"A step of training takes {cells.figure(result.training.step_ms)} ms, estimated."
        )
    for metric in quality.metrics_of([result]):
        score = (result.quality or {}).get(metric.name)
        basis = quality.measured_on(result, metric.name)
        figures.append(f"{metric.name}: {quality.format_score(metric, score)}, {basis}.")
    if result.point and result.point.reused:
        figures.append("Reused from an unfinished run.")
    return " ".join([*figures, *result.warnings])


def _text(text: str) -> str:
    """XML has no way to write a control character, or the last two of the basic plane."""
    return printable(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")

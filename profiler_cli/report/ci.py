"""Formats for CI: JUnit XML, and the JSON that github-action-benchmark and Bencher read.

JUnit gets a test case for each run, each budget and each gate. The two trackers follow metrics from
commit to commit, and have no place for how a value came about. So they get no partial count, and an
upper bound or a time that was not measured gets a name of its own.
"""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from profiler_cli.core.record import Record, Result
from profiler_cli.report import cells, quality, verdicts
from profiler_cli.report.document import View, printable
from profiler_cli.report.estimates import is_estimated
from profiler_cli.report.labels import is_partly_estimated, series_names, short_names, time_source
from profiler_cli.report.outline import warnings

_NS_IN_MS = 1e6
_Outcome = Literal["failure", "error", "skipped"] | None
# An inconclusive gate fails a job, with exit code 4, so it must not look like a pass.
_GATES: dict[str, _Outcome] = {"pass": None, "fail": "failure", "inconclusive": "error"}


class _Case(NamedTuple):
    classname: str
    name: str
    outcome: _Outcome
    text: str


class _TrackedValue(NamedTuple):
    #: Bencher's slug, where it has the measure built in.
    name: str
    unit: str
    value: float
    bounds: tuple[float, float] | None = None
    higher_is_better: bool = False


def render_junit(record: Record, _view: View) -> str:
    """Return the XML."""
    cases = list(_cases(record))
    if verdicts.exit_code(record) and not any(c.outcome in ("failure", "error") for c in cases):
        causes = [*verdicts.failure_messages(record, short_names(record.results))]
        text = " ".join(causes or warnings(record))
        cases.append(_Case("mprof", "exits with 0", "failure", text))
    kinds = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {key: str(sum(c.outcome == kind for c in cases)) for key, kind in kinds.items()}
    totals = {"name": "mprof", "tests": str(len(cases)), **totals}
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for case in cases:
        # GitLab keeps one case for each class and name, and shows a failure's text alone.
        names = {"classname": _xml_text(case.classname), "name": _xml_text(case.name)}
        element = ElementTree.SubElement(suite, "testcase", names)
        message = {"message": _xml_text(case.text)} if case.outcome else {}
        body = ElementTree.SubElement(element, case.outcome or "system-out", message)
        body.text = _xml_text(case.text)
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
            outcome = None if proof.passed else "failure"
            yield _Case(name, "matches its source", outcome, verdicts.proof_text(proof))
        for check in result.fit.checks if result.fit else ():
            title = f"matches its source in {check.engine}"
            outcome = None if check.passed else "failure"
            yield _Case(name, title, outcome, verdicts.check_text(check))
        for verdict in result.budgets or ():
            outcome = None if verdict.passed else breach
            title = verdicts.budget_title(verdict)
            yield _Case(name, title, outcome, verdicts.budget_text(verdict))
    for comparison in record.comparisons or ():
        if comparison.gate:
            title = f"slowdown at most {comparison.gate.max_slowdown * 100:g}%"
            yield _Case(
                names[comparison.b],
                title,
                _GATES[comparison.gate.verdict],
                verdicts.gate_text(comparison),
            )
    if (sweep := record.sweep) and sweep.done < sweep.points:
        text = f"{sweep.done} of {sweep.points} points ran."
        yield _Case(sweep.config, "finishes", "error", text)


def _action(result: Result) -> str:
    return "is estimated" if is_estimated(result) else "runs" if result.target else "is read"


def _summary(result: Result) -> str:
    if result.error:
        return f"{result.status}: {result.error}"
    static = result.static
    sentences = [f"{cells.exact(static.macs)} MACs{cells.mark(static)}."] if static else []
    if latency := result.latency:
        spread = f"{cells.number(latency.mean_ms)} ± {cells.number(latency.std_ms)} ms"
        if estimate := result.estimate:
            ends = cells.span((estimate.low_ms, estimate.high_ms))
            spread = f"{cells.number(estimate.expected_ms)} ms ({ends})"
        sentences.append(f"{spread}, {latency.source}.")
    if generation := result.generation:
        first, rate = map(cells.number, (generation.ttft_ms, generation.decode_tokens_per_s))
        sentences.append(f"The first token takes {first} ms, then {rate} tokens/s.")
    if step := result.training:
        sentences.append(f"A training step takes {cells.number(step.step_ms)} ms, estimated.")
    for metric in quality.score_metrics([result]):
        score = (result.quality or {}).get(metric.name)
        basis = quality.measured_on(result, metric.name)
        sentences.append(f"{metric.name}: {quality.format_score(metric, score)}, {basis}.")
    if result.point and result.point.reused:
        sentences.append("Reused from an unfinished run.")
    return " ".join([*sentences, *result.warnings])


def _xml_text(text: str) -> str:
    """XML has no way to write a control character, or the last two of the basic plane."""
    return printable(text).replace("\ufffe", "\\ufffe").replace("\uffff", "\\uffff")


def render_github_benchmark(record: Record, _view: View) -> str:
    """Return the input of `customSmallerIsBetter`, so without metrics that should be high."""
    entries = []
    for name, result in _tracked(record):
        facts: list[str | None] = []
        if target := result.target:
            facts += target.adapter or target.processor, target.runtime, target.runtime_version
        if result.point and result.point.reused:
            facts.append("(reused)")
        for metric in (m for m in _metrics(result) if not m.higher_is_better):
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
    """Yield the results to track, with their names. In a comparison, only B is from this commit."""
    results = [record.results[pair.b] for pair in record.comparisons or ()] or record.results
    for name, result in zip(series_names(results), results, strict=True):
        if result.status == "ok":
            source = (time_source(result) or "measured") + (
                ", partial" if is_partly_estimated(result) else ""
            )
            yield printable(name if source == "measured" else f"{name} ({source})"), result


def _metrics(result: Result) -> Iterator[_TrackedValue]:
    if latency := result.latency:
        # The mean, since the interval is the mean's.
        yield _TrackedValue("latency", "ms", latency.mean_ms, latency.ci95_ms)
        if latency.throughput_per_s:
            yield _TrackedValue(
                "throughput", "items/s", latency.throughput_per_s, higher_is_better=True
            )
        if latency.real_time_factor is not None:
            factor, interval = latency.real_time_factor, latency.real_time_factor_ci95
            yield _TrackedValue("real-time-factor", "number", factor, interval)
    if generation := result.generation:
        yield _TrackedValue("ttft", "ms", generation.ttft_ms, generation.ttft_ci95_ms)
        for phase in ("prefill", "decode"):
            rate, interval = (
                getattr(generation, f"{phase}{part}_tokens_per_s") for part in ("", "_ci95")
            )
            yield _TrackedValue(phase, "tokens/s", rate, interval, higher_is_better=True)
    if result.training:
        yield _TrackedValue("training-step", "ms", result.training.step_ms)
    if result.energy:
        yield _TrackedValue("energy", "mJ", result.energy.inference_mj, result.energy.ci95_mj)
    for metric in result.evaluation.metrics if result.evaluation else ():
        if (score := (result.quality or {}).get(metric.name)) is not None:
            is_generated = result.evaluation and result.evaluation.is_generated
            name = f"{'generated-inputs' if is_generated else 'quality'}-{printable(metric.name)}"
            yield _TrackedValue(name, metric.unit, score, metric.ci95, metric.better == "higher")
    values = [
        ("file-size", "bytes", result.model.file_bytes),
        ("peak-rss", "bytes", result.footprint.peak_rss_bytes if result.footprint else None),
    ]
    if (static := result.static) and static.totals != "partial":
        bound = "" if static.exact else f"-{static.totals.replace('_', '-')}"
        values += [
            (f"macs{bound}", "MACs", static.macs),
            (f"arena{bound}", "bytes", static.arena_bytes),
        ]
    if image := result.footprint:
        values += [("flash", "bytes", image.flash_bytes), ("ram", "bytes", image.ram_bytes)]
    if npu := result.ethos_u:
        values.append(("flash", "bytes", npu.required_flash_bytes))
        values.append(("ram", "bytes", npu.required_ram_bytes))
    values.append(("instructions", "instructions", latency.instructions if latency else None))
    if memory := result.memory:
        values.append(("planned-arena", "bytes", memory.arena_bytes))
        values.append(("tflm-arena", "bytes", memory.tflm.arena_bytes if memory.tflm else None))
    yield from (
        _TrackedValue(name, unit, value) for name, unit, value in values if value is not None
    )

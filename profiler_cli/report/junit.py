"""JUnit XML: a test case for each run, each budget and each gate."""

from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from profiler_cli.core.record import Record, Result
from profiler_cli.report import cells, quality, verdicts
from profiler_cli.report.document import printable
from profiler_cli.report.estimates import is_estimated
from profiler_cli.report.labels import series_names

_Outcome = Literal["failure", "error", "skipped"] | None
# An inconclusive gate fails a job, with exit code 4, so it must not look like a pass.
_GATES: dict[str, _Outcome] = {"pass": None, "fail": "failure", "inconclusive": "error"}


class _Case(NamedTuple):
    subject: str
    name: str
    outcome: _Outcome
    text: str


def render_junit(record: Record) -> str:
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

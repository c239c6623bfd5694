"""The parts of a report that set one result against another."""

from collections import Counter
from collections.abc import Iterator, Mapping

from profiler_cli.core.metrics import COMPARED, MetricSpec, read_field
from profiler_cli.core.record import Comparison, LatencyRatio, OutputDifference, Record, Result
from profiler_cli.report import cells, quality, timings, verdicts
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table
from profiler_cli.report.estimates import is_estimated
from profiler_cli.report.labels import label, time_source, unit

DIFFERENCE_COLUMNS = tuple(map(Column, ("Largest error", "SNR, dB", "Same top-1")))
_TESTS = {"paired": "interleaved", "welch": "by Welch's t"}


def blocks(record: Record, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one comparison in full, or a row for each of several."""
    comparisons = record.comparisons or ()
    if len(comparisons) == 1:
        yield from _in_full(comparisons[0], record, names)
    else:
        yield from _in_rows(record, names)
    yield from timings.failures(record.results, names)


def _in_full(comparison: Comparison, record: Record, names: Mapping[str, str]) -> Iterator[Block]:
    a, b = record.results[comparison.a], record.results[comparison.b]
    yield Heading("B against A")
    data = dict.fromkeys(", ".join(quality.described(r.evaluation)) for r in (a, b) if r.evaluation)
    facts = [("A", _describe(a, names)), ("B", _describe(b, names))]
    yield Facts(facts + [("Scored on", "; ".join(data))] * bool(data))
    rows = [
        [m.title, _cell(a, m), _cell(b, m), _ratio(comparison.ratios.get(m.field))]
        for m in COMPARED
        if any(getattr(result, m.paths[-1].partition(".")[0]) for result in (a, b))
    ]
    if any(map(is_estimated, (a, b))):
        rows.append(["Step, ms" if a.training else "Expected, ms", *_estimated(comparison, a, b)])
    elif a.latency or b.latency:
        rows.append(["Mean ± SD, ms", *map(timings.mean_and_deviation, (a, b)), ""])
    if comparison.latency:
        rows.append(["Latency, ms", *_times(comparison.latency)])
    for metric in quality.metrics_of((a, b)):
        scores = (quality.format_score(metric, (r.quality or {}).get(metric.name)) for r in (a, b))
        rows.append([metric.name, *scores, _ratio(comparison.ratios.get(f"quality.{metric.name}"))])
    yield Table([Column("Figure", False), *map(Column, ("A", "B", "B/A"))], rows)
    if comparison.outputs:
        rows = [[each.name, *difference_cells(each)] for each in comparison.outputs]
        yield Heading("Outputs", f"on {_input_of(a)}" + ", and not on --data" * bool(data))
        yield Table([Column("Output", False, 16), *DIFFERENCE_COLUMNS], rows)
    if latency := comparison.latency:
        counts = dict.fromkeys(len(r.latency.processes) for r in (a, b) if r.latency)
        processes = " and ".join(map(str, counts)) + " process" + "es" * (max(counts) > 1)
        basis = f"the {latency.statistic}s of {processes}, {_TESTS[latency.test]}"
        yield Heading("Gate" if comparison.gate else "Latency", f"from {basis}")
        yield Notes([(verdicts.gate_text if comparison.gate else verdicts.change_text)(comparison)])


def _in_rows(record: Record, names: Mapping[str, str]) -> Iterator[Block]:
    comparisons, rows = record.comparisons or (), []
    for each in comparisons:
        bounds = each.latency.interval if each.latency else None
        interval = " to ".join(map(_ratio, bounds)) if bounds else cells.UNKNOWN
        verdict = each.gate.verdict if each.gate else "-"
        a, b = record.results[each.a], record.results[each.b]
        if is_estimated(b):
            rows.append([f"{label(b, names)} (estimated)", *_estimated(each, a, b), "-", verdict])
        else:
            rows.append([label(b, names), *_times(each.latency), interval, verdict])
    levels = {verdicts.confidence(each.latency.confidence) for each in comparisons if each.latency}
    sources = sorted({result.latency.source for result in record.results if result.latency})
    yield Heading("B against A", ", ".join([*sources, *(f"{c} intervals" for c in levels)]))
    figures = map(Column, ("A, ms", "B, ms", "B/A", "Interval"))
    columns = [Column("Result", False, 30), *figures, Column("Gate", False)]
    shown = len(columns) - (not any(each.gate for each in comparisons))
    yield Table(columns[:shown], [row[:shown] for row in rows])
    if gates := [each.gate for each in comparisons if each.gate]:
        counts = Counter(gate.verdict for gate in gates)
        yield Heading("Gate", f"a slowdown of {gates[0].max_slowdown * 100:g}% is allowed")
        yield Facts([(verdict.capitalize(), f"{count:,}") for verdict, count in counts.items()])


def _input_of(result: Result) -> str:
    method = result.method
    if not (method and method.input_files):
        return "1 random input"
    if method.generated_inputs:
        return "1 given input, with random data in its other tensors"
    return "1 given input"


def _describe(result: Result, names: Mapping[str, str]) -> str:
    target, environment = result.target, result.environment
    engine = " ".join(filter(None, (target.runtime, target.runtime_version))) if target else None
    when = f" {environment.time[:10]}" if environment else ""
    source = time_source(result)
    parts = label(result, names), unit(result), engine, source and f"{source}{when}"
    return "; ".join(filter(None, parts))


def _estimated(comparison: Comparison, a: Result, b: Result) -> list[str]:
    part, name = ("training", "step_ms") if a.training else ("estimate", "expected_ms")
    times = (getattr(getattr(result, part), name, None) for result in (a, b))
    return [*map(cells.figure, times), _ratio(comparison.ratios.get(name))]


def _cell(result: Result, metric: MetricSpec) -> str:
    write = cells.size if metric.unit == "bytes" else cells.exact
    text = write(read_field(result, metric.paths[-1]))
    # Counts that depend on the shapes are the ones that can be inexact.
    is_total = metric.needs == "model" and "defaults" in metric.caveats
    return text + cells.mark(result.static) if is_total else text


def _times(latency: LatencyRatio | None) -> list[str]:
    if latency is None:
        return ["-"] * 3
    return [cells.figure(latency.a_ms), cells.figure(latency.b_ms), _ratio(latency.ratio)]


def _ratio(value: float | None) -> str:
    return (
        cells.UNKNOWN if value is None else f"{value:,.3f}" if value >= 0.1 else cells.figure(value)
    )


def difference_cells(found: OutputDifference) -> list[str]:
    """Write how far an output is off."""
    same, top1 = found.max_error == 0, found.top1_agreement
    return [
        cells.UNKNOWN if found.max_error is None else f"{found.max_error:.3g}",
        "identical" if same else cells.figure(found.snr_db),
        "-" if top1 is None else f"{top1:.0%}",
    ]

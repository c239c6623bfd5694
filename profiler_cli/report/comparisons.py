"""The parts of a report that compare two results."""

from collections import Counter
from collections.abc import Iterator, Mapping

from profiler_cli.core.metrics import COMPARED, MetricSpec, read_field
from profiler_cli.core.record import Comparison, LatencyRatio, Record, Result
from profiler_cli.report import cells, layer_changes, quality, timings, verdicts
from profiler_cli.report.conversions import difference_table
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Rank, Table, View
from profiler_cli.report.estimates import is_estimated
from profiler_cli.report.labels import lab_unit, label, time_source

_TESTS = {"paired": "interleaved", "welch": "by Welch's t"}


def blocks(record: Record, view: View, names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one comparison in full, or a row for each of several."""
    comparisons = record.comparisons or ()
    if len(comparisons) == 1:
        yield from _in_full(comparisons[0], record, view, names)
    else:
        for pair in comparisons:
            title = f" of {label(record.results[pair.b], names)}"
            yield from layer_changes.blocks(pair, record, view, title)
        yield from _in_rows(record, names)
    yield Notes(layer_changes.advice(record))
    yield from timings.failures(record.results, view, names)


def _in_full(
    comparison: Comparison, record: Record, view: View, names: Mapping[str, str]
) -> Iterator[Block]:
    a, b = record.results[comparison.a], record.results[comparison.b]
    yield Heading("B against A", rank=Rank.ANSWER)
    data = dict.fromkeys(", ".join(quality.describe_data(r)) for r in (a, b) if r.evaluation)
    facts = [("A", _describe(a, names)), ("B", _describe(b, names))]
    if data:
        facts.append(("Scored on", "; ".join(data)))
    yield Facts(facts)
    rows = [
        [m.title, _cell(a, m), _cell(b, m), cells.ratio(comparison.ratios.get(m.field))]
        for m in COMPARED
        if any(getattr(result, m.paths[-1].partition(".")[0]) for result in (a, b))
    ]
    if any(map(is_estimated, (a, b))):
        rows.append(["Step, ms" if a.training else "Expected, ms", *_estimated(comparison, a, b)])
    elif a.latency or b.latency:
        rows.append(["Mean ± SD, ms", *map(timings.mean_and_deviation, (a, b)), ""])
    if comparison.latency:
        title = (
            "Each token, ms" if comparison.ttft else f"Latency ({comparison.latency.statistic}), ms"
        )
        rows.append([title, *_times(comparison.latency)])
    if comparison.ttft:
        rows.append(["First token, ms", *_times(comparison.ttft)])
    for metric in quality.score_metrics((a, b)):
        scores = (quality.format_score(metric, (r.quality or {}).get(metric.name)) for r in (a, b))
        rows.append(
            [metric.name, *scores, cells.ratio(comparison.ratios.get(f"quality.{metric.name}"))]
        )
    yield Table([Column.text("Metric"), *map(Column, ("A", "B", "B/A"))], rows, row_kind="metric")
    if comparison.outputs:
        remark = f"on {_describe_input(a)}"
        yield Heading("Outputs", f"{remark}, and not on --data" if data else remark)
        yield difference_table(comparison.outputs)
    yield from layer_changes.blocks(comparison, record, view)
    if latency := comparison.latency:
        counts = dict.fromkeys(len(r.latency.processes) for r in (a, b) if r.latency)
        processes = " and ".join(map(str, counts)) + (
            " processes" if max(counts) > 1 else " process"
        )
        how = "in short turns" if latency.in_turns else _TESTS[latency.test]
        basis = f"the {latency.statistic}s of {processes}, {how}"
        yield Heading("Gate" if comparison.gate else "Latency", f"from {basis}", rank=Rank.VERDICT)
        yield Notes([(verdicts.gate_text if comparison.gate else verdicts.change_text)(comparison)])


def _in_rows(record: Record, names: Mapping[str, str]) -> Iterator[Block]:
    comparisons, rows = record.comparisons or (), []
    for pair in comparisons:
        bounds = pair.latency.interval if pair.latency else None
        interval = cells.ratio_span(bounds)
        verdict = pair.gate.verdict if pair.gate else "-"
        a, b = record.results[pair.a], record.results[pair.b]
        if is_estimated(b):
            rows.append([f"{label(b, names)} (estimated)", *_estimated(pair, a, b), "-", verdict])
        else:
            rows.append([label(b, names), *_times(pair.latency), interval, verdict])
    levels = {verdicts.confidence(pair.latency.confidence) for pair in comparisons if pair.latency}
    sources = sorted({result.latency.source for result in record.results if result.latency})
    remark = ", ".join([*sources, *(f"{c} intervals" for c in levels)])
    yield Heading("B against A", remark, rank=Rank.ANSWER)
    numbers = map(Column, ("A, ms", "B, ms", "B/A", "Interval"))
    columns = [Column.text("Result", 30), *numbers, Column.text("Gate")]
    if gates := [pair.gate for pair in comparisons if pair.gate]:
        yield Table(columns, rows)
        counts = Counter(gate.verdict for gate in gates)
        yield Heading(
            "Gate", f"a slowdown of {gates[0].max_slowdown * 100:g}% is allowed", rank=Rank.VERDICT
        )
        yield Facts([(verdict.capitalize(), f"{count:,}") for verdict, count in counts.items()])
    else:
        yield Table(columns[:-1], [row[:-1] for row in rows])


def _describe_input(result: Result) -> str:
    method = result.method
    if not (method and method.input_files):
        return "1 random input"
    if method.generated_inputs:
        return "1 given input, with random data in its other tensors"
    return "1 given input"


def _describe(result: Result, names: Mapping[str, str]) -> str:
    target, environment = result.target, result.environment
    runtime = " ".join(filter(None, (target.runtime, target.runtime_version))) if target else None
    when = f" {environment.time[:10]}" if environment else ""
    source = time_source(result)
    parts = (
        label(result, names),
        result.label,
        lab_unit(result),
        runtime,
        source and f"{source}{when}",
    )
    return "; ".join(filter(None, parts))


def _estimated(comparison: Comparison, a: Result, b: Result) -> list[str]:
    part, name = ("training", "step_ms") if a.training else ("estimate", "expected_ms")
    times = (getattr(getattr(result, part), name, None) for result in (a, b))
    return [*map(cells.number, times), cells.ratio(comparison.ratios.get(name))]


def _cell(result: Result, metric: MetricSpec) -> str:
    write = cells.size if metric.unit == "bytes" else cells.exact
    text = write(read_field(result, metric.paths[-1]))
    # Counts that depend on the shapes are the ones that can be inexact.
    is_total = metric.needs == "model" and "defaults" in metric.caveats
    return text + cells.mark(result.static) if is_total else text


def _times(latency: LatencyRatio | None) -> list[str]:
    if latency is None:
        return ["-"] * 3
    return [cells.number(latency.a_ms), cells.number(latency.b_ms), cells.ratio(latency.ratio)]

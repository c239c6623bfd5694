"""The parts of a report that compare two results, or a converted model with its source."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.errors import listing
from profiler_cli.core.metrics import COMPARED, MetricSpec, read_field
from profiler_cli.core.options.shared import STATIC_QUANTIZATIONS
from profiler_cli.core.record import Comparison, LatencyRatio, OutputDifference, Record, Result
from profiler_cli.core.record.conversions import Conversion, Proof
from profiler_cli.report import cells, layer_changes, quality, timings, verdicts
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Rank, Table, View
from profiler_cli.report.estimates import is_estimated
from profiler_cli.report.labels import lab_unit, label, model_name, quantizer_settings, time_source

_DIFFERENCE_COLUMNS = tuple(map(Column, ("Largest error", "SNR, dB", "Cosine", "Same top-1")))
_TESTS = {"paired": "interleaved", "welch": "by Welch's t"}
_MAX_OUTPUTS = 12
_VERDICTS = {True: "passed", False: "FAILED", None: "-"}
_NO_ACCURACY = 'These numbers do not measure accuracy. For that, use "mprof evaluate --data".'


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
    yield from timings.failures(record.results, names)


def _in_full(
    comparison: Comparison, record: Record, view: View, names: Mapping[str, str]
) -> Iterator[Block]:
    a, b = record.results[comparison.a], record.results[comparison.b]
    yield Heading("B against A")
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
        title = "Each token, ms" if comparison.ttft else "Latency, ms"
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
        yield _differences(comparison.outputs)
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
    yield Heading("B against A", ", ".join([*sources, *(f"{c} intervals" for c in levels)]))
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


def _differences(outputs: Sequence[OutputDifference]) -> Table:
    rows = [[output.name, *difference_cells(output)] for output in outputs]
    return Table([Column.text("Output", 16), *_DIFFERENCE_COLUMNS], rows)


def difference_cells(output: OutputDifference) -> list[str]:
    """Write how far an output is from its reference."""
    same, top1 = output.max_error == 0, output.top1_agreement
    return [
        cells.UNKNOWN if output.max_error is None else f"{output.max_error:.3g}",
        "identical" if same else cells.number(output.snr_db),
        "-" if output.cosine is None else f"{output.cosine:.4f}",
        "-" if top1 is None else f"{top1:.0%}",
    ]


def conversion_blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one conversion in full, or a row for each of several."""
    found = {
        (model_name(result, names), result.conversion.proof): (result, result.conversion)
        for result in results
        if result.conversion and result.conversion.proof
    }
    if len(found) == 1:
        (((_, proof), (result, conversion)),) = found.items()
        yield from _before_and_after(result, conversion)
        if not _is_for_timing(conversion) or proof.passed is not None:
            yield from _proof(proof)
    elif found:
        rows = [
            [
                name,
                cells.shapes(result.model.inputs[:1]),
                verdicts.proof_inputs(proof),
                *difference_cells(_worst(proof)),
                "-" if proof.r2 is None else f"{proof.r2:.3f}",
                "timing only" if _is_for_timing(conversion) else _VERDICTS[proof.passed],
            ]
            for (name, proof), (result, conversion) in found.items()
        ]
        yield Heading("Against the source", "the worst of all outputs and logits")
        columns = [Column.text("Model", 24), *map(Column.text, ("Input", "Measured on"))]
        yield Table([*columns, *_DIFFERENCE_COLUMNS, Column("R²"), Column.text("Proof")], rows)
        if any(conversion.quantize for _, conversion in found.values()):
            yield Notes([_NO_ACCURACY])


def _before_and_after(result: Result, conversion: Conversion) -> Iterator[Block]:
    source, static = conversion.source, result.static
    tools = ", ".join(f"{name} {version}" for name, version in conversion.tools.items())
    facts = [("By", f"{tools}; from the cache" if conversion.cached else tools)]
    if conversion.quantize:
        facts.append(("Quantized", ", ".join(_quantized_with(conversion))))
    in_float = [listing(conversion.float_layers, 4)] if conversion.float_layers else []
    in_float += ["the operators with no weights"] if conversion.only_weighted else []
    if in_float:
        facts.append(("In float", ", and ".join(in_float)))
    if conversion.channels_last:
        facts.append(("Layout", f"channels now come last in {', '.join(conversion.channels_last)}"))
    yield from (Heading(f"Converted from {source.path}", source.format), Facts(facts))
    rows = [["Size", cells.size(source.file_bytes), cells.size(result.model.file_bytes)]]
    for title, name, write in (
        ("Parameters", "parameters", cells.exact),
        ("MACs", "macs", cells.exact),
        ("Peak activations", "peak_live_bytes", cells.size),
    ):
        after = getattr(static, name) if static and static.totals != "partial" else None
        rows.append([title, write(getattr(source, name)), write(after)])
    yield Table([Column.text("Metric"), Column("Before"), Column("After")], rows, row_kind="metric")
    if source.counted_as not in (None, source.format):
        yield Notes([f'"Before" is counted on an unquantized {source.counted_as} export.'])


def _quantized_with(conversion: Conversion) -> Iterator[str]:
    yield from quantizer_settings(conversion)
    if conversion.quantize in STATIC_QUANTIZATIONS:
        yield f"on {conversion.calibration or 'random inputs, for timing only'}"


def _proof(proof: Proof) -> Iterator[Block]:
    steps = f", and over {proof.steps:,} steps with its state" if proof.steps else ""
    yield Heading("Proof", f"on {verdicts.proof_inputs(proof)}{steps}")
    yield _differences(proof.outputs[:_MAX_OUTPUTS])
    more = len(proof.outputs) - _MAX_OUTPUTS
    notes = [f"--format json shows {more:,} more outputs."] if more > 0 else []
    if proof.passed is not None:
        notes.append(verdicts.proof_text(proof))
    if proof.passed and proof.min_r2 is not None:
        notes.append(_NO_ACCURACY)
    yield Notes(notes)


def _is_for_timing(conversion: Conversion) -> bool:
    return conversion.quantize in STATIC_QUANTIZATIONS and conversion.calibration is None


def _worst(proof: Proof) -> OutputDifference:
    """Take each metric from the output in which it is worst."""
    errors = [output.max_error for output in proof.outputs]
    snr_db = [output.snr_db for output in proof.outputs if output.snr_db is not None]
    top1 = [o.top1_agreement for o in proof.outputs if o.top1_agreement is not None]
    worst = None if None in errors else max((error or 0 for error in errors), default=None)
    cosine = min((o.cosine for o in proof.outputs if o.cosine is not None), default=None)
    lowest = min(snr_db, default=None), min(top1, default=None)
    return OutputDifference("", worst, *lowest, cosine=cosine)

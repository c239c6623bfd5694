"""The parts of a report that compare a converted model with its source."""

from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.errors import listing
from profiler_cli.core.options.shared import STATIC_QUANTIZATIONS
from profiler_cli.core.record import OutputDifference, Result
from profiler_cli.core.record.conversions import Conversion, Proof
from profiler_cli.report import cells, verdicts
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Rank, Table
from profiler_cli.report.labels import model_name, quantizer_settings

_DIFFERENCE_COLUMNS = tuple(map(Column, ("Largest error", "SNR, dB", "Cosine", "Same top-1")))
_MAX_OUTPUTS = 12
_VERDICTS = {True: "passed", False: "FAILED", None: "not checked"}
_NO_ACCURACY = 'These numbers do not measure accuracy. For that, use "mprof evaluate --data".'


def difference_table(outputs: Sequence[OutputDifference]) -> Table:
    """Return how far each output is from its reference."""
    rows = [[output.name, *_difference_cells(output)] for output in outputs]
    return Table([Column.text("Output", 16), *_DIFFERENCE_COLUMNS], rows)


def _difference_cells(output: OutputDifference) -> list[str]:
    """Write how far an output is from its reference."""
    same, top1 = output.max_error == 0, output.top1_agreement
    return [
        cells.UNKNOWN if output.max_error is None else f"{output.max_error:.3g}",
        "identical" if same else cells.number(output.snr_db),
        "-" if output.cosine is None else f"{output.cosine:.4f}",
        "-" if top1 is None else f"{top1:.0%}",
    ]


def blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one conversion in full, or a row for each of several."""
    for result in filter(is_written_export, results):
        yield from _export(result)
    found = {
        (model_name(result, names), result.conversion.proof): (result, result.conversion)
        for result in results
        if result.conversion and result.conversion.proof
    }
    if len(found) == 1:
        (((_, proof), (result, conversion)),) = found.items()
        # For `convert`, the conversion is the answer. For other commands it is only the evidence.
        is_answer = not (result.target or result.sensitivity)
        yield from _before_and_after(result, conversion, is_answer)
        if not _is_for_timing(conversion) or proof.passed is not None:
            yield from _proof(proof, is_answer or proof.passed is False)
    elif found:
        rows = [
            [
                name,
                cells.shapes(result.model.inputs[:1]),
                verdicts.proof_inputs(proof),
                *_difference_cells(_worst(proof)),
                "-" if proof.r2 is None else f"{proof.r2:.3f}",
                "timing only" if _is_for_timing(conversion) else _VERDICTS[proof.passed],
            ]
            for (name, proof), (result, conversion) in found.items()
        ]
        rank = Rank.VERDICT if any(proof.passed is False for _, proof in found) else Rank.EVIDENCE
        yield Heading("Against the source", "the worst of all outputs and logits", rank=rank)
        columns = [Column.text("Model", 24), *map(Column.text, ("Input", "Measured on"))]
        yield Table([*columns, *_DIFFERENCE_COLUMNS, Column("R²"), Column.text("Verdict")], rows)
        if any(conversion.quantize for _, conversion in found.values()):
            yield Notes([_NO_ACCURACY])


def is_written_export(result: Result) -> bool:
    """Return whether `convert` wrote a result as Transformers' or timm's exporter made it."""
    source = result.conversion and not result.conversion.proof and result.conversion.source
    return bool(source and source.format == "pretrained" and source.path != result.model.path)


def _export(result: Result) -> Iterator[Block]:
    """An export that differs from its source is an error, so it never reaches a report."""
    conversion, static = result.conversion, result.static
    assert conversion
    variant = " ".join(filter(None, (conversion.to, conversion.quantize)))
    size = f"{cells.size(result.model.file_bytes)}, from {cells.size(conversion.source.file_bytes)}"
    facts = [
        ("Source", conversion.source.path),
        ("Revision", result.model.revision),
        ("By", _tools(conversion)),
        ("Size", size),
        ("Parameters", cells.exact(static.trainable_parameters if static else None)),
    ]
    yield Heading(f"Wrote {result.model.path}", variant, rank=Rank.VERDICT)
    yield Notes(["Passed: on one input, the export's outputs are close to the source's."])
    yield Facts([(title, value) for title, value in facts if value])
    if conversion.quantize:
        yield Notes(['That does not measure accuracy. For that, use "mprof evaluate --data".'])


def _tools(conversion: Conversion) -> str:
    tools = ", ".join(f"{name} {version}" for name, version in conversion.tools.items())
    return f"{tools}; from the cache" if conversion.cached else tools


def _before_and_after(result: Result, conversion: Conversion, is_answer: bool) -> Iterator[Block]:
    source, static = conversion.source, result.static
    facts = [("By", _tools(conversion))]
    if conversion.quantize:
        facts.append(("Quantized", ", ".join(_quantized_with(conversion))))
    in_float = [listing(conversion.float_layers, 4)] if conversion.float_layers else []
    in_float += ["the operators with no weights"] if conversion.only_weighted else []
    if in_float:
        facts.append(("In float", ", and ".join(in_float)))
    if conversion.channels_last:
        facts.append(("Layout", f"channels now come last in {', '.join(conversion.channels_last)}"))
    rank = Rank.ANSWER if is_answer else Rank.EVIDENCE
    yield from (Heading(f"Converted from {source.path}", source.format, rank=rank), Facts(facts))
    rows = [["Size", cells.size(source.file_bytes), cells.size(result.model.file_bytes)]]
    for title, name, write in (
        ("Parameters", "parameters", cells.exact),
        ("MACs", "macs", cells.exact),
        ("Peak activations", "peak_live_bytes", cells.size),
    ):
        after = getattr(static, name) if static and static.totals != "partial" else None
        rows.append([title, write(getattr(source, name)), write(after)])
    if any(row[1] != cells.UNKNOWN for row in rows):
        columns = [Column.text("Metric"), Column("Before"), Column("After")]
        yield Table(columns, rows, row_kind="metric")
    has_more = static and source.parameters and (static.parameters or 0) > source.parameters
    if has_more and conversion.quantize and conversion.to == "onnx":
        yield Notes(["ONNX stores scales and zero points as tensors, so they count as parameters."])
    if source.counted_as not in (None, source.format):
        yield Notes([f'"Before" is counted on an unquantized {source.counted_as} export.'])


def _quantized_with(conversion: Conversion) -> Iterator[str]:
    yield from quantizer_settings(conversion)
    if conversion.quantize in STATIC_QUANTIZATIONS:
        yield f"on {conversion.calibration or 'random inputs, for timing only'}"


def _proof(proof: Proof, is_first: bool) -> Iterator[Block]:
    steps = f", and over {proof.steps:,} steps with its state" if proof.steps else ""
    rank = Rank.VERDICT if is_first else Rank.EVIDENCE
    yield Heading("Against the source", f"on {verdicts.proof_inputs(proof)}{steps}", rank=rank)
    if proof.passed is not None:
        yield Notes([verdicts.proof_text(proof)])
    yield difference_table(proof.outputs[:_MAX_OUTPUTS])
    more = len(proof.outputs) - _MAX_OUTPUTS
    notes = [f"--format json shows {more:,} more outputs."] if more > 0 else []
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

"""The parts of a report that show how models were converted, and how well."""

from collections.abc import Iterator, Mapping, Sequence

from profiler_cli.core.record import Conversion, OutputDifference, Proof, Result
from profiler_cli.report import cells, verdicts
from profiler_cli.report.comparisons import DIFFERENCE_COLUMNS, difference_cells
from profiler_cli.report.document import Block, Column, Facts, Heading, Notes, Table
from profiler_cli.report.labels import model_name

_MOST_OUTPUTS = 12
_NO_ACCURACY = 'These figures do not measure accuracy. For that, use "mprof evaluate --data".'


def blocks(results: Sequence[Result], names: Mapping[str, str]) -> Iterator[Block]:
    """Yield one conversion in full, or a row for each of several."""
    found = {
        (model_name(result, names), result.conversion.proof): (result, result.conversion)
        for result in results
        if result.conversion and result.conversion.proof
    }
    if len(found) == 1:
        (((_, proof), (result, conversion)),) = found.items()
        yield from _figures(result, conversion)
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
                "timing only" if _is_for_timing(conversion) else _verdict(proof),
            ]
            for (name, proof), (result, conversion) in found.items()
        ]
        yield Heading("Against the source", "the worst of all outputs and logits")
        yield Table(
            [
                Column("Model", False, 24),
                Column("Input", False),
                Column("Measured on", False),
                *DIFFERENCE_COLUMNS,
                Column("R²"),
                Column("Proof", False),
            ],
            rows,
        )
        if any(conversion.quantize for _, conversion in found.values()):
            yield Notes([_NO_ACCURACY])


def _figures(result: Result, conversion: Conversion) -> Iterator[Block]:
    source, static = conversion.source, result.static
    tools = ", ".join(f"{name} {version}" for name, version in conversion.tools.items())
    facts = [("By", tools + "; from the cache" * conversion.cached)]
    if conversion.quantize:
        data = conversion.calibration or "random inputs, for timing only"
        facts.append(
            ("Quantized", conversion.quantize + f", on {data}" * (conversion.quantize == "int8"))
        )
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
    yield Table([Column("Figure", False), Column("Before"), Column("After")], rows)
    if source.counted_as not in (None, source.format):
        yield Notes([f"Before, it is counted as its unquantized {source.counted_as} export."])


def _proof(proof: Proof) -> Iterator[Block]:
    yield Heading("Proof", f"on {verdicts.proof_inputs(proof)}")
    rows = [[each.name, *difference_cells(each)] for each in proof.outputs[:_MOST_OUTPUTS]]
    yield Table([Column("Output", False, 16), *DIFFERENCE_COLUMNS], rows)
    more = len(proof.outputs) - len(rows)
    notes = [f"The record has {more:,} more."] * bool(more)
    if proof.passed is not None:
        notes.append(verdicts.proof_text(proof))
    if proof.passed and proof.min_r2 is not None:
        notes.append(_NO_ACCURACY)
    yield Notes(notes)


def _is_for_timing(conversion: Conversion) -> bool:
    return conversion.quantize == "int8" and conversion.calibration is None


def _worst(proof: Proof) -> OutputDifference:
    """Take each figure from the output in which it is worst."""
    errors = [each.max_error for each in proof.outputs]
    snr_db, top1 = (
        min(
            (value for each in proof.outputs if (value := getattr(each, name)) is not None),
            default=None,
        )
        for name in ("snr_db", "top1_agreement")
    )
    worst = None if None in errors else max((each or 0 for each in errors), default=None)
    return OutputDifference("", worst, snr_db, top1)


def _verdict(proof: Proof) -> str:
    return {True: "passed", False: "FAILED", None: "-"}[proof.passed]

"""Run a source and its result on the same inputs, and say how far apart they are."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from profiler_cli.conversion import readings
from profiler_cli.conversion.distance import distance, without_ties
from profiler_cli.conversion.outcome import TOLERANCE, Proven
from profiler_cli.conversion.readings import Reading
from profiler_cli.conversion.specimen import Specimen, is_quantized
from profiler_cli.conversion.worker import Reply
from profiler_cli.errors import DeviceError, InputError, listing
from profiler_cli.evaluation.outputs import RunError
from profiler_cli.evaluation.ports import counterparts
from profiler_cli.graph.model import Model, Role
from profiler_cli.measure.processes import this_machine
from profiler_cli.notices import Notify
from profiler_cli.record import Original, Proof, TensorInfo
from profiler_cli.static import analyse

_POOR_DB = 10
_RANKING = ("nonmaxsuppression", "topk")


def prove(
    specimen: Specimen,
    path: Path,
    run_source: Callable[[], tuple[Path, Reply]] | None,
    is_counted: bool,
    notify: Notify,
) -> Proven:
    """`run_source` is for a source that is not the specimen itself."""
    (samples, data), twin, operator = specimen.trial, specimen.twin(path), this_machine(notify)
    if run_source:
        folder, reply = run_source()
        expected = readings.of_framework(folder, reply.outputs, len(samples))
    else:
        try:
            expected = readings.of_graph(specimen.model, samples, operator)
        except RunError as error:
            advice = " ".join(specimen.model.resolution.warnings)
            raise InputError(
                f"it does not run, so nothing can be proved: {error} {advice}"
            ) from error
    try:
        found = readings.of_graph(twin.model, list(map(twin.take, samples)), operator)
    except RunError as error:
        advice = "another --quantize" if specimen.recipe.quantize else "the other format"
        raise DeviceError(
            f"The converter's result does not run ({str(error).rstrip('. ')}). Try {advice}. "
            f"The file is {path}"
        ) from error

    may_move = (specimen.model.format, twin.model.format) == ("onnx", "tflite")
    pairs, class_axis = list(_pairs(expected, found)), 1 if specimen.channels_first else -1
    ranks = any(
        word in node.op.lower().replace("_", "")
        for node in specimen.model.graph.walk()
        for word in _RANKING
    )
    pairs, tied = without_ties(pairs, TOLERANCE) if ranks else (pairs, 0)
    findings = [distance(*pair, may_move, class_axis) for pair in pairs]
    # Quantizing may change how many boxes are found, but no other shape, and it makes no NaN.
    may_vary = any(node.gap for node in specimen.model.graph.walk())
    error_found = max((error for _, error in findings), default=math.inf)
    is_exact = not (specimen.recipe.quantize or is_quantized(specimen.model.graph))
    proof = Proof(
        samples=len(samples),
        data=data,
        outputs=tuple(entry for entries, _ in findings for entry in entries),
        error=error_found if math.isfinite(error_found) else None,
        tolerance=TOLERANCE if is_exact else None,
        passed=None if math.isfinite(error_found) or may_vary else False,
    )
    warnings = (
        *specimen.model.warnings,
        *specimen.notes,
        *_warnings(specimen, twin.model, proof, pairs),
    )
    if tied:
        warnings += (
            f"{tied:,} rows of its outputs tie on score, so only their scores are compared.",
        )
    return Proven(_original(specimen, is_counted), proof, twin.links, warnings, specimen.unmatched)


def _pairs(
    expected: Sequence[Reading], found: Sequence[Reading]
) -> Iterator[tuple[Reading, Reading]]:
    first, second = ([reading.port for reading in side] for side in (expected, found))
    shapeless = [port._replace(shape=None) for port in first]
    order = counterparts(first, second) or counterparts(shapeless, second)
    if order is None:
        names = listing(port.names[0] for port in first)
        raise DeviceError(f"The converter's result lacks one of the outputs {names}.")
    return zip(expected, (found[position] for position in order), strict=True)


def _original(specimen: Specimen, is_counted: bool) -> Original:
    source = specimen.source
    inputs = tuple(TensorInfo(port.names[0], port.shape, port.dtype) for port in specimen.ports)
    original = Original("", source.kind, "", source.file_bytes, inputs)
    if not is_counted or (static := analyse(specimen.model)).totals == "partial":
        return original
    return replace(
        original,
        counted_as=specimen.model.format,
        parameters=static.parameters,
        macs=static.macs,
        peak_live_bytes=static.peak_live_bytes,
    )


def _warnings(
    specimen: Specimen, result: Model, proof: Proof, pairs: Sequence[tuple[Reading, Reading]]
) -> Iterator[str]:
    recipe = specimen.recipe
    runs = [list(each) for reading, _ in pairs for each in (reading.arrays, reading.logits or ())]
    if any(a.dtype.kind == "f" and np.isnan(a).any() for each in runs for a in each):
        yield "The source gives NaN on these inputs, so the proof shows little. Try --input."
    if unseen := [a.port.names[0] for a, b in pairs if a.logits and not b.logits]:
        yield f"The logits of {listing(unseen, 3)} could not be read in the result, to compare."
    if proof.samples > 1 and all(np.array_equal(each[0], a) for each in runs for a in each):
        yield "Its outputs were the same for every input, so the proof shows little. Try --input."
    if recipe.quantize == "int8" and not recipe.calibration:
        yield (
            "With no --calibration, random inputs set its ranges, so it is good for timing only."
        )
    if proof.tolerance is None:
        poor = [o.name for o in proof.outputs if o.max_error != 0 and (o.snr_db or 0) < _POOR_DB]
        if poor:
            yield f"The result is far from the source in {listing(poor, 3)}. Check its accuracy."
    if recipe.quantize == "int8" and result.format == "tflite":
        floats = [
            node.op
            for node in result.graph.walk()
            if "QUANTIZE" not in node.op
            if any(t and t.role is Role.ACTIVATION and t.dtype == "float32" for t in node.inputs)
        ]
        if floats:
            yield f"The quantizer left {listing(dict.fromkeys(floats))} in float32."

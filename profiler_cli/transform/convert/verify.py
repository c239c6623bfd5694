"""Run a source and its result on the same inputs, and say how far apart they are."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from profiler_cli.analysis.static import analyse
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Original, Proof, TensorInfo
from profiler_cli.graph.ir.model import Model, Role
from profiler_cli.measure.accuracy.io_matching import counterparts
from profiler_cli.measure.accuracy.outputs import RunError, agrees
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.timing.executor import this_machine
from profiler_cli.transform.convert import outputs
from profiler_cli.transform.convert.output_error import (
    OutputDistance,
    distance,
    r_squared_in_any_order,
    without_ties,
)
from profiler_cli.transform.convert.outputs import OutputSamples
from profiler_cli.transform.convert.reference_graph import ReferenceGraph, is_quantized
from profiler_cli.transform.convert.result import (
    CLEAN_SNR_DB,
    CLEAN_TOLERANCE,
    MIN_R2,
    TOLERANCE,
    Verification,
)
from profiler_cli.transform.convert.worker import ConverterReply

_RANKING = ("nonmaxsuppression", "topk")


def prove(
    specimen: ReferenceGraph,
    path: Path,
    run_source: Callable[[], tuple[Path, ConverterReply]] | None,
    is_counted: bool,
    notify: Notify,
) -> Verification:
    """`run_source` is for a source that is not the specimen itself."""
    (samples, data), twin, operator = specimen.trial, specimen.twin(path), this_machine(notify)
    if run_source:
        folder, reply = run_source()
        expected = outputs.of_framework(folder, reply.outputs, len(samples))
    else:
        try:
            expected = outputs.of_graph(specimen.model, samples, operator)
        except RunError as error:
            advice = " ".join(specimen.model.resolution.warnings)
            raise InputError(
                f"it does not run, so nothing can be proved: {error} {advice}"
            ) from error
    try:
        found = outputs.of_graph(twin.model, list(map(twin.take, samples)), operator)
    except RunError as error:
        advice = "another --quantize" if specimen.variant.quantize else "the other format"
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
    error_found = max((each.error for each in findings), default=math.inf)
    is_exact = not (specimen.variant.quantize or is_quantized(specimen.model.graph))
    r2, r2_output = min(_kept(pairs, findings, ranks, may_vary), default=(0.0, None))
    proof = Proof(
        samples=len(samples),
        data=data,
        outputs=tuple(entry for each in findings for entry in each.entries),
        error=error_found if math.isfinite(error_found) else None,
        tolerance=_tolerance(pairs, findings) if is_exact else None,
        passed=None if math.isfinite(error_found) or may_vary else False,
        r2=r2,
        r2_output=r2_output,
        min_r2=None if is_exact else MIN_R2,
        doubt=_doubt([reading for reading, _ in pairs], data),
    )
    if (
        specimen.variant.has_random_ranges
    ):  # it agrees with the source on noise, and on nothing else
        entries = tuple(replace(each, top1_agreement=None) for each in proof.outputs)
        proof = replace(proof, outputs=entries, r2=None, r2_output=None, min_r2=None, doubt=None)
    warnings = (*specimen.model.warnings, *specimen.notes, *_warnings(specimen, twin.model, pairs))
    if tied:
        warnings += (
            f"{tied:,} rows of its outputs tie on score, so only their scores are compared.",
        )
    return Verification(
        _original(specimen, is_counted), proof, twin.links, warnings, specimen.unmatched
    )


def _tolerance(
    pairs: Sequence[tuple[OutputSamples, OutputSamples]], findings: Sequence[OutputDistance]
) -> float:
    """Return the wider tolerance if each output that needs it has only the noise of rounding."""
    clean = [
        expected.arrays[0].dtype.kind in "fc" and all(agrees(e, CLEAN_SNR_DB) for e in each.entries)
        for (expected, _), each in zip(pairs, findings, strict=True)
        if each.error > TOLERANCE
    ]
    return CLEAN_TOLERANCE if clean and all(clean) else TOLERANCE


def _kept(
    pairs: Sequence[tuple[OutputSamples, OutputSamples]],
    findings: Sequence[OutputDistance],
    ranks: bool,
    may_vary: bool,
) -> Iterator[tuple[float, str | None]]:
    """Yield R² and the name of each output. Where the model ranks rows, they come in any order."""
    has_floats = any(_real(*pair)[0].dtype.kind == "f" for pair in pairs)
    for (expected, found), each in zip(pairs, findings, strict=True):
        name, sides = expected.port.names[0], (_real(expected, found), _real(found, expected))
        kind = sides[0][0].dtype.kind
        if kind not in "biuf" or not (ranks or (may_vary and math.isinf(each.error))):
            yield each.r2, name
        elif kind == "f" or not has_floats:  # the classes of reordered rows tell nothing more
            yield max(each.r2, r_squared_in_any_order(*sides)), name


def _real(reading: OutputSamples, other: OutputSamples) -> list[Array]:
    return list(map(reading.port.scaled_like(other.port).real, reading.arrays))


def _doubt(expected: Sequence[OutputSamples], data: str) -> str | None:
    """Say why a wrong result would agree with the source as well."""
    for reading in expected:
        arrays = [array for array in reading.arrays if array.size]
        if arrays and all(a.dtype.kind == "f" and np.isnan(a).all() for a in arrays):
            return f'the source\'s output "{reading.port.names[0]}" is NaN on these inputs.'
    runs = [each for reading in expected for each in (reading.arrays, reading.logits or ())]
    if data == "generated" and all(np.array_equal(each[0], a) for each in runs for a in each):
        return "the source gives the same outputs for all generated inputs."
    return None


def _pairs(
    expected: Sequence[OutputSamples], found: Sequence[OutputSamples]
) -> Iterator[tuple[OutputSamples, OutputSamples]]:
    first, second = ([reading.port for reading in side] for side in (expected, found))
    shapeless = [port._replace(shape=None) for port in first]
    order = counterparts(first, second) or counterparts(shapeless, second)
    if order is None:
        names = listing(port.names[0] for port in first)
        raise DeviceError(f"The converter's result lacks one of the outputs {names}.")
    return zip(expected, (found[position] for position in order), strict=True)


def _original(specimen: ReferenceGraph, is_counted: bool) -> Original:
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
    specimen: ReferenceGraph, result: Model, pairs: Sequence[tuple[OutputSamples, OutputSamples]]
) -> Iterator[str]:
    variant = specimen.variant
    if any(a.dtype.kind == "f" and np.isnan(a).any() for each, _ in pairs for a in each.arrays):
        yield "The source gives NaN on these inputs. Only its other values are compared."
    if unseen := [a.port.names[0] for a, b in pairs if a.logits and not b.logits]:
        yield f"The logits of {listing(unseen, 3)} could not be read in the result, to compare."
    if variant.quantize == "int8" and result.format == "tflite":
        floats = [
            node.op
            for node in result.graph.walk()
            if "QUANTIZE" not in node.op
            if any(t and t.role is Role.ACTIVATION and t.dtype == "float32" for t in node.inputs)
        ]
        if floats:
            yield f"The quantizer left {listing(dict.fromkeys(floats))} in float32."

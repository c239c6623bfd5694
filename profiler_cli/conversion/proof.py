"""Run a source and its result on the same inputs, and say how far apart they are."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from profiler_cli.conversion import readings
from profiler_cli.conversion.outcome import TOLERANCE, Proven
from profiler_cli.conversion.readings import LOGITS, Reading
from profiler_cli.conversion.specimen import Specimen, is_quantized
from profiler_cli.conversion.worker import Reply
from profiler_cli.errors import DeviceError, InputError, listing
from profiler_cli.evaluate.agreement import difference
from profiler_cli.evaluate.outputs import RunError
from profiler_cli.evaluate.ports import counterparts, layouts, moved
from profiler_cli.graph.model import Model, Role
from profiler_cli.measure.generated import Array
from profiler_cli.measure.processes import this_machine
from profiler_cli.notices import Notify
from profiler_cli.record import Original, OutputDifference, Proof
from profiler_cli.static import analyse

_POOR_DB = 10
#: An output's entries in the proof, and its error.
_Finding = tuple[list[OutputDifference], float]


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
        raise DeviceError(f"The converter's result does not run: {error}") from error

    findings = [_compare(*pair) for pair in _pairs(expected, found)]
    error_found = max((error for _, error in findings), default=math.inf)
    is_exact = not (specimen.recipe.quantize or is_quantized(specimen.model.graph))
    proof = Proof(
        samples=len(samples),
        data=data,
        outputs=tuple(entry for entries, _ in findings for entry in entries),
        error=error_found if math.isfinite(error_found) else None,
        tolerance=TOLERANCE if is_exact else None,
        passed=None,
    )
    warnings = (
        *specimen.model.warnings,
        *specimen.notes,
        *_warnings(specimen, twin.model, proof, expected),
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


def _compare(expected: Reading, found: Reading) -> _Finding:
    """Of the layouts that fit, as for 3 x 3 x 3, the best one counts."""
    moves = list(layouts(found.port.shape, expected.port.shape)) or [(0, 0)]
    return min((_in_layout(expected, found, move) for move in moves), key=lambda each: each[1])


def _in_layout(expected: Reading, found: Reading, move: tuple[int, int]) -> _Finding:
    name = expected.port.names[0]
    theirs = list(map(expected.port.scaled_like(found.port).real, expected.arrays))
    ours = [moved(found.port.scaled_like(expected.port).real(a), move) for a in found.arrays]
    if any(a.squeeze().shape != b.squeeze().shape for a, b in zip(theirs, ours, strict=True)):
        return [OutputDifference(name, None, None, None)], math.inf
    reference, other = _joined(theirs), _joined(ours)
    output = difference(name, reference, other)
    if reference.dtype.kind not in "fc":
        return [output], float((reference != other).mean()) if reference.size else 0.0
    if expected.logits is None or found.logits is None:
        return [output], _share(output, 0)
    given = [a.reshape(b.shape) for a, b in zip(expected.logits, theirs, strict=True)]
    taken = [
        moved(a.reshape(b.shape), move) for a, b in zip(found.logits, found.arrays, strict=True)
    ]
    logits = difference(name + LOGITS, _joined(given), _joined(taken))
    # Large logits round coarsely, and a softmax passes that on, though it never adds to it.
    return [output, logits], max(_share(output, logits.max_error or 0), _share(logits, 0))


def _joined(arrays: Sequence[Array]) -> Array:
    """Stack the samples, with the classes last. Outputs of varying size have no classes."""
    if len({array.shape for array in arrays}) > 1:
        return np.concatenate([array.ravel() for array in arrays])[:, None]
    stack = np.stack([array.squeeze() for array in arrays])
    return stack if stack.ndim > 1 else stack[:, None]


def _share(found: OutputDifference, excused: float) -> float:
    if found.max_error is None:
        return math.inf
    excess = max(found.max_error - excused, 0)
    return excess and (excess / found.peak if found.peak else math.inf)


def _original(specimen: Specimen, is_counted: bool) -> Original:
    source = specimen.source
    original = Original("", source.kind, "", source.file_bytes)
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
    specimen: Specimen, result: Model, proof: Proof, expected: Sequence[Reading]
) -> Iterator[str]:
    recipe = specimen.recipe
    runs = [list(each) for reading in expected for each in (reading.arrays, reading.logits or ())]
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

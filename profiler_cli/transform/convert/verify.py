"""Run a source and its conversion on the same inputs, and measure how far apart they are."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from profiler_cli.analysis.static import analyse
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Original, OutputDifference, Proof, TensorInfo
from profiler_cli.graph.decoders.ports import is_decoder, logits_output
from profiler_cli.graph.ir.model import TFLITE, Model, Role
from profiler_cli.measure.accuracy.io_matching import counterparts, find_port, output_ports
from profiler_cli.measure.accuracy.output_kinds import find_mask, holds_class_scores, real_tokens
from profiler_cli.measure.accuracy.outputs import RunError, agrees
from profiler_cli.measure.accuracy.stream import run_sets
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.timing.executor import DeviceExecutor, this_machine
from profiler_cli.transform.convert import outputs, result
from profiler_cli.transform.convert.outputs import OutputDistance, OutputSamples
from profiler_cli.transform.convert.reference_graph import (
    ConvertedGraph,
    ReferenceGraph,
    is_quantized,
)
from profiler_cli.transform.convert.tools import ConverterReply

#: The calls in a row over which a state may drift.
_STEPS = 200
_RANKING_OPS = ("nonmaxsuppression", "topk")
#: Each output of the source, with the same output of the converted model.
_Pairs = Sequence[tuple[OutputSamples, OutputSamples]]


def verify_conversion(
    source: ReferenceGraph,
    path: Path,
    float_path: Path,
    run_source: Callable[[], tuple[Path, ConverterReply]] | None,
    is_counted: bool,
    notify: Notify,
) -> result.Verification:
    """Compare the model at `path` with its source. A framework's model runs by `run_source`.

    `float_path` is that model before it was quantized.
    """
    if source.variant.defers_proof:
        mappings = source.read_converted(path).input_mappings
        original = _original(source, is_counted)
        return result.Verification(original, None, mappings, (), source.unmatched, ())
    reference = source.for_verifying()
    samples, data = reference.verification_inputs
    converted, executor = reference.read_converted(path), this_machine(notify)
    if run_source:
        folder, reply = run_source()
        expected = outputs.read_framework_outputs(folder, reply.outputs, len(samples))
    else:
        try:
            expected = outputs.run_graph(reference.model, samples, executor)
        except RunError as error:
            advice = " ".join(reference.model.resolution.warnings)
            raise InputError(
                f"the source does not run, so no conversion can be verified: {error} {advice}"
            ) from error
    try:
        found = outputs.run_graph(converted.model, list(map(converted.adapt, samples)), executor)
    except RunError as error:
        advice = "another --quantize" if reference.variant.quantize else "the other format"
        raise DeviceError(
            f"The converter's result does not run ({str(error).rstrip('. ')}). Try {advice}. "
            f"The file is {path}"
        ) from error

    may_move = (reference.model.format, converted.model.format) == ("onnx", "tflite")
    pairs, class_axis = list(_pairs(expected, found)), 1 if reference.channels_first else -1
    ranks = any(
        word in node.op.lower().replace("_", "")
        for node in reference.model.graph.walk()
        for word in _RANKING_OPS
    )
    pairs, tied = outputs.without_ties(pairs, result.TOLERANCE) if ranks else (pairs, 0)
    if reference.variant.quantize and (mask := find_mask(reference.names)):
        masks = [sample[reference.names.index(mask)] for sample in samples]
        pairs = [(_unpadded(a, masks), _unpadded(b, masks)) for a, b in pairs]
    distances = [outputs.distance(*pair, may_move, class_axis) for pair in pairs]
    # Quantizing may change how many boxes are found, but no other shape, and it makes no NaN.
    may_vary = any(node.gap for node in reference.model.graph.walk())
    error_found = max((d.error for d in distances), default=math.inf)
    is_exact = not (reference.variant.quantize or is_quantized(reference.model.graph))
    if is_decoder(reference.model):
        distances = _with_centred_logits(reference.model, pairs, distances)
    r2, r2_output = min(_r2_by_output(pairs, distances, ranks, may_vary), default=(0.0, None))
    drift = _over_many_steps(reference, converted, float_path, executor)
    r2, r2_output = min([(r2, r2_output), *drift], key=itemgetter(0))
    proof = Proof(
        samples=len(samples),
        data=data,
        outputs=tuple(_entries(reference.model, pairs, distances)),
        error=error_found if math.isfinite(error_found) else None,
        tolerance=_tolerance(pairs, distances) if is_exact else None,
        passed=None if math.isfinite(error_found) or may_vary else False,
        r2=r2,
        r2_output=r2_output,
        min_r2=None if is_exact else result.MIN_R2,
        doubt=_caveat([output for output, _ in pairs], data),
        steps=_STEPS if drift else None,
    )
    # With random ranges, the result agrees with the source on noise and on nothing else.
    if reference.variant.has_random_ranges:
        entries = tuple(replace(d, top1_agreement=None, cosine=None) for d in proof.outputs)
        proof = replace(proof, outputs=entries, r2=None, r2_output=None, min_r2=None, doubt=None)
    warnings = (
        *source.model.warnings,
        *reference.notes,
        *_warnings(pairs),
    )
    if tied:
        warnings += (f"{tied:,} output rows tie on score, so only their scores are compared.",)
    return result.Verification(
        _original(source, is_counted),
        proof,
        (converted if reference is source else source.read_converted(path)).input_mappings,
        warnings,
        source.unmatched,
        _float_operators(converted.model),
    )


def _unpadded(output: OutputSamples, masks: Sequence[Array]) -> OutputSamples:
    """Set the rows of padding tokens to zero, which no measure of error then counts."""
    arrays = []
    for array, mask in zip(output.arrays, masks, strict=True):
        if (is_real := real_tokens(array, mask)) is not None:
            array = array.copy()
            array[~is_real] = output.port.scale[1] if output.port.scale else 0
        arrays.append(array)
    return output._replace(arrays=arrays)


def _entries(
    model: Model, pairs: _Pairs, distances: Sequence[OutputDistance]
) -> Iterator[OutputDifference]:
    """Yield the proof's entries, with a top-1 agreement only for class scores."""
    ports = output_ports(model)
    for (expected, _), distance in zip(pairs, distances, strict=True):
        position = find_port(ports, *expected.port.names) if ports[1:] else 0
        is_scores = position is None or holds_class_scores(model, position)
        yield from (e if is_scores else replace(e, top1_agreement=None) for e in distance.entries)


def _over_many_steps(
    reference: ReferenceGraph, quantized: ConvertedGraph, float_path: Path, executor: DeviceExecutor
) -> list[tuple[float, str | None]]:
    """Return each output's R² when a quantized model and its float form each keep their state."""
    variant, model = reference.variant, quantized.model
    if not variant.quantize or variant.has_random_ranges or is_decoder(model):
        return []
    exact = reference.read_converted(float_path)
    carries = reference.states(exact.model)
    if not (carries or model.state):
        return []
    samples, sides = list(islice(cycle(reference.verification_inputs[0]), _STEPS)), []
    for graph in (exact, quantized):
        runs = run_sets(graph.model, list(map(graph.adapt, samples)), executor, carries)
        found = zip(output_ports(graph.model), zip(*runs, strict=True), strict=True)
        sides.append([port.real(np.concatenate(arrays, axis=None)) for port, arrays in found])
    return [
        (outputs.r_squared(a, b), port.names[0])
        for port, a, b in zip(output_ports(model), *sides, strict=True)
        if a.shape == b.shape
    ]


def _tolerance(pairs: _Pairs, distances: Sequence[OutputDistance]) -> float:
    """Return the wider tolerance if each output that needs it has only the noise of rounding."""
    clean = [
        expected.arrays[0].dtype.kind in "fc"
        and all(agrees(e, result.CLEAN_SNR_DB) for e in d.entries)
        for (expected, _), d in zip(pairs, distances, strict=True)
        if d.error > result.TOLERANCE
    ]
    return result.CLEAN_TOLERANCE if clean and all(clean) else result.TOLERANCE


def _with_centred_logits(
    decoder: Model, pairs: _Pairs, distances: Sequence[OutputDistance]
) -> list[OutputDistance]:
    """Take R² without the offset that all of a token's logits share, which a softmax drops."""
    logits, found = logits_output(decoder), list(distances)
    for position, pair in enumerate(pairs):
        if logits and logits.name in pair[0].port.names and math.isfinite(found[position].error):
            sides = (np.stack(side.arrays).astype(np.float64) for side in pair)
            r2 = outputs.r_squared(*(side - side.mean(-1, keepdims=True) for side in sides))
            found[position] = found[position]._replace(r2=r2)
    return found


def _r2_by_output(
    pairs: _Pairs, distances: Sequence[OutputDistance], ranks: bool, may_vary: bool
) -> Iterator[tuple[float, str | None]]:
    """Yield R² and the name of each output. Where the model ranks rows, they come in any order."""
    has_floats = any(_real(*pair)[0].dtype.kind == "f" for pair in pairs)
    for (expected, found), d in zip(pairs, distances, strict=True):
        name, sides = expected.port.names[0], (_real(expected, found), _real(found, expected))
        kind = sides[0][0].dtype.kind
        if kind not in "biuf" or not (ranks or (may_vary and math.isinf(d.error))):
            yield d.r2, name
        elif kind == "f" or not has_floats:  # the classes of reordered rows add nothing
            yield max(d.r2, outputs.r_squared_in_any_order(*sides)), name


def _real(output: OutputSamples, other: OutputSamples) -> list[Array]:
    return list(map(output.port.scaled_like(other.port).real, output.arrays))


def _caveat(expected: Sequence[OutputSamples], data: str) -> str | None:
    """Say why a wrong result would agree with the source as well."""
    for output in expected:
        arrays = [array for array in output.arrays if array.size]
        if arrays and all(a.dtype.kind == "f" and np.isnan(a).all() for a in arrays):
            return f'the source\'s output "{output.port.names[0]}" is NaN on these inputs.'
    runs = [run for output in expected for run in (output.arrays, output.logits or ())]
    if data == "generated" and all(np.array_equal(run[0], a) for run in runs for a in run):
        return "the source gives the same outputs for all generated inputs."
    return None


def _pairs(
    expected: Sequence[OutputSamples], found: Sequence[OutputSamples]
) -> Iterator[tuple[OutputSamples, OutputSamples]]:
    first, second = ([output.port for output in side] for side in (expected, found))
    shapeless = [port._replace(shape=None) for port in first]
    order = counterparts(first, second) or counterparts(shapeless, second)
    if order is None:
        names = listing(port.names[0] for port in first)
        raise DeviceError(f"The converter's result lacks one of the outputs {names}.")
    return zip(expected, (found[position] for position in order), strict=True)


def _original(reference: ReferenceGraph, is_counted: bool) -> Original:
    source = reference.source
    inputs = tuple(TensorInfo(port.names[0], port.shape, port.dtype) for port in reference.ports)
    original = Original("", source.kind, "", source.file_bytes, inputs)
    if not is_counted or (static := analyse(reference.model)).totals == "partial":
        return original
    return replace(
        original,
        counted_as=reference.model.format,
        parameters=static.parameters,
        macs=static.macs,
        peak_live_bytes=static.peak_live_bytes,
    )


def _float_operators(model: Model) -> tuple[str, ...]:
    """List the kinds of operator that read float activations in a TFLite model."""
    found = {
        node.op: None
        for node in model.graph.walk()
        if node.domain == TFLITE and "QUANTIZE" not in node.op
        if any(t and t.role is Role.ACTIVATION and t.dtype == "float32" for t in node.inputs)
    }
    return tuple(found)


def _warnings(pairs: _Pairs) -> Iterator[str]:
    if any(a.dtype.kind == "f" and np.isnan(a).any() for output, _ in pairs for a in output.arrays):
        yield "The source gives NaN on these inputs. Only its other values are compared."
    if unseen := [a.port.names[0] for a, b in pairs if a.logits and not b.logits]:
        yield f"The logits of {listing(unseen, 3)} were not compared: the result hides them."

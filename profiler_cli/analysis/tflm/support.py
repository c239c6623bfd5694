"""Why TFLite Micro cannot run a file, as far as its operators and their operands' types tell."""

from collections.abc import Iterator, Sequence

from profiler_cli.analysis.tflm.code import resolver_methods
from profiler_cli.analysis.tflm.kernels import REFERENCE_KERNELS
from profiler_cli.analysis.tflm.operands import ELEMENT_BYTES, MicroCall, MicroGraph
from profiler_cli.core.errors import listing
from profiler_cli.graph.formats.tflite.flatbuffer import StoredModel

_WEIGHTED = (
    *("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL"),
    *("SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
)
#: An LSTM's weights, biases and state. It takes no peephole, projection or layer normalisation.
_LSTM_INPUTS = [*range(9), *range(12, 16), 18, 19]
_COMPRESSED = "COMPRESSION_METADATA"


def rejection(stored: StoredModel, graphs: Sequence[MicroGraph]) -> str | None:
    """Return why no build runs a file."""
    if missing := resolver_methods(stored)[1]:
        return f"TFLite Micro has no kernel for {listing(missing, 20)}."
    calls = [call for graph in graphs for call in graph.calls if call.op in REFERENCE_KERNELS]
    faults = [fault for call in calls for fault in _operator_faults(call)]
    faults = faults or list(_file_faults(stored))
    if not faults:
        return None
    text = f"TFLite Micro cannot run the model: {listing(dict.fromkeys(faults), 4, '; ')}."
    if any(map(_is_hybrid, calls)):
        text += " Hybrid models are not supported: quantize the activations too."
    if any(map(_pads_wrongly, calls)):
        text += (
            " That is TensorFlow's form of a dilated convolution. "
            '"mprof convert --quantize int8 --calibration DATA" makes another, from the Keras '
            "model."
        )
    return text


def cmsis_nn_rejection(graphs: Sequence[MicroGraph]) -> str | None:
    """Return why CMSIS-NN's kernels do not run a file that the reference kernels run."""
    for call in (call for graph in graphs for call in graph.calls):
        if call.op == "FULLY_CONNECTED":
            if call.output.dtype == "int16" and call.input(1).scales > 1:
                return "CMSIS-NN's FULLY_CONNECTED takes no scales by channel in int16."
        elif call.op == "BATCH_MATMUL" and len(call.output.shape) > 4:
            return "CMSIS-NN's BATCH_MATMUL takes at most 4 dimensions."
    return None


def unknown_needs(stored: StoredModel, graphs: Sequence[MicroGraph]) -> str | None:
    """Return why the arena of a file that TFLite Micro may well run cannot be computed."""
    if _COMPRESSED in stored.metadata_names:
        return "TFLite Micro's arena is not known for a compressed model."
    if ops := {call.op for graph in graphs for call in graph.calls} - REFERENCE_KERNELS.keys():
        return (
            "TFLite Micro's arena is not known, since mprof does not know the needs of the custom "
            f"kernels for {listing(sorted(ops), 20)}."
        )
    return None


def _operator_faults(call: MicroCall) -> Iterator[str]:
    kernel, types = REFERENCE_KERNELS[call.op], _types(call)
    signatures = {",".join(types), *(types if len(set(types)) == 1 else ())}
    if kernel.types and signatures.isdisjoint(kernel.types.split()):
        yield f"its {call.op} {_type_fault(call)}"
    if _pads_wrongly(call):
        yield f"its {call.op} pads with 0 in place of the zero point, which gives wrong results"
    if not all(tensor.is_constant for tensor in call.operands(kernel.constants)):
        yield f"its {call.op} takes no sizes or axes that the graph computes"
    if kernel.max_rank and any(len(t.shape) > kernel.max_rank for t in call.operands("0")):
        yield f"its {call.op} takes at most {kernel.max_rank} dimensions"
    if kernel.max_inputs and len(call.inputs) > kernel.max_inputs:
        yield f"its {call.op} takes at most {kernel.max_inputs} inputs"
    if any(tensor and not tensor.size and tensor.shape != (0,) for tensor in call.outputs):
        yield f"its {call.op} takes no empty output"
    if call.op == "FULLY_CONNECTED" and any(
        weights.dtype == "int4" and weights.scales > 1 for weights in call.operands("1")
    ):
        yield f"its {call.op} takes no scales by channel in int4"
    if call.op == "UNIDIRECTIONAL_SEQUENCE_LSTM" and (
        [position for position, tensor in enumerate(call.inputs) if tensor] != _LSTM_INPUTS
    ):
        yield "its LSTM takes four gates, and no peephole, projection or layer normalisation"


def _file_faults(stored: StoredModel) -> Iterator[str]:
    tensors = [tensor for graph in stored.graphs for tensor in graph.tensors]
    for tensor in tensors:
        if tensor.dtype not in ELEMENT_BYTES:
            yield f"it takes no tensor of type {tensor.dtype or 'unknown'}"
    for graph in stored.graphs:
        for operator in graph.operators:
            if any(0 not in graph.tensors[index].shape for index in operator.intermediates):
                yield f"its {operator.op} takes no intermediate tensors that hold data"
    if stored.offline_plan is not None and len(stored.offline_plan) < len(tensors):
        yield "the file's memory plan does not cover its tensors"


def _types(call: MicroCall) -> list[str]:
    return [t.dtype or "unknown" for t in call.operands(REFERENCE_KERNELS[call.op].typed)]


def _type_fault(call: MicroCall) -> str:
    letters = REFERENCE_KERNELS[call.op].typed.replace("o", "")
    read = dict.fromkeys(t.dtype or "unknown" for t in call.operands(letters))
    written = [dtype for dtype in _types(call) if dtype not in read]
    if read and written:
        return f"does not make {written[0]} from {' with '.join(read)}"
    return f"does not take {' with '.join([*read, *written]) or 'no operand'}"


def _pads_wrongly(call: MicroCall) -> bool:
    """Return whether a call needs the pad value, which the kernel's Prepare never sets."""
    if call.op != "SPACE_TO_BATCH_ND":
        return False
    pairs = zip(call.operands("0"), call.operands("o"), strict=False)
    return any(result.zero_point and result.size > source.size for source, result in pairs)


def _is_hybrid(call: MicroCall) -> bool:
    return call.op in _WEIGHTED and "float32" in _types(call) and len(set(_types(call))) > 1

"""What TFLite Micro's reference kernels ask for in Prepare, beyond their fixed data."""

from profiler_cli.analysis.tflm.builds import MicroBuild, StructSize
from profiler_cli.analysis.tflm.operands import ArenaRequests, MicroCall, MicroTensor

#: A `TfLiteEvalTensor`.
EVAL_TENSOR = StructSize(12, 24)
_SOFTMAX_TABLE_BYTES = 2 * 513
_MATMUL_QUANTIZATION_BYTES = 28
_ADD_N_QUANTIZATION_BYTES = 40


def nothing(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for nothing, as most kernels do."""
    return ArenaRequests()


def multipliers(channels: int) -> list[int]:
    """Return the sizes of a multiplier and a shift for each channel."""
    return [4 * channels] * 2


def convolution(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the multipliers, even in floats."""
    return ArenaRequests(multipliers(call.input(1).shape[0]), _unpacked(call.input(1)))


def depthwise(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the multipliers, even in floats."""
    return ArenaRequests(multipliers(call.input(1).shape[3]), _unpacked(call.input(1)))


def fully_connected(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for multipliers only if each channel has a scale."""
    weights = call.input(1)
    has_scales = weights.scales > 1 and weights.dtype != "float32"
    return ArenaRequests(multipliers(weights.scales) if has_scales else (), _unpacked(weights))


def transposed_convolution(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the multipliers, and for a wide sum for each output."""
    persistent, output = multipliers(call.input(1).shape[0]), call.output
    if output.dtype == "float32":
        return ArenaRequests(persistent)
    scratch = [(4 if output.dtype == "int8" else 8) * output.size]
    scratch += (8 * bias.size for bias in call.operands("3") if bias.dtype == "int16")
    return ArenaRequests(persistent, scratch, also_opens="213o")


def batch_matmul(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for a lasting copy of each operand that must be transposed."""
    persistent = [] if call.output.dtype == "float32" else [_MATMUL_QUANTIZATION_BYTES]
    for position, is_transposed in enumerate((call.option("adj_x"), not call.option("adj_y"))):
        if is_transposed:
            operand = call.input(position)
            persistent += build.size(EVAL_TENSOR), _shape_bytes(operand), operand.nbytes
    return ArenaRequests([*persistent, _shape_bytes(call.output)])


def softmax(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for two lookup tables for int16."""
    return ArenaRequests([_SOFTMAX_TABLE_BYTES] * 2 if call.input().dtype == "int16" else ())


def extreme(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the indices and the axes of a reduction that needs no sums."""
    scratch = 4 * len(call.input(0).shape), 4 * call.input(1).size
    return ArenaRequests((), scratch, also_opens="o" if call.input().dtype == "int8" else "")


def summation(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for a sum for each quantized output too."""
    requests = extreme(call, build)
    sums = [] if call.input().dtype == "float32" else [4 * call.output.size]
    return requests._replace(scratch=[*sums, *requests.scratch])


def add_n(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for a pointer to each input."""
    persistent = [_ADD_N_QUANTIZATION_BYTES] if call.output.dtype == "int8" else []
    return ArenaRequests(persistent, [build.pointer_bytes * len(call.inputs)])


def mirror_pad(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the strides of the input and of the output."""
    return ArenaRequests(scratch=[4 * len(call.input().shape)] * 2)


def output_shape(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for a writable copy of the output's shape."""
    return ArenaRequests([_shape_bytes(call.output)])


def embedding_lookup(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the output's shape, and then for a scale and a count."""
    return ArenaRequests([_shape_bytes(call.output), 2 * build.pointer_bytes])


def svdf(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for a sum for each filter, and in int8 for one for each output."""
    scratch = [4 * call.input(0).shape[0] * call.input(1).shape[0]]
    if call.output.dtype == "int8":
        scratch.append(4 * call.output.size)
    return ArenaRequests(scratch=scratch)


def lstm(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for four buffers like the cell state."""
    return ArenaRequests(scratch=[call.input(19).nbytes] * 4)


def detection(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the decoded boxes and scores, and for the lists that suppression sorts."""
    boxes, kept = call.input(0).shape[1], call.option("max_detections")
    _, anchors, scores = call.input(1).shape
    lists = 1, 1, kept, kept, 1, kept, max(call.option("num_classes"), kept), min(boxes, kept)
    sorted_bytes = (4 * boxes * count for count in lists)
    return ArenaRequests(scratch=[boxes, 16 * boxes, 4 * anchors * scores, *sorted_bytes])


def ethos_u(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the address and the size of each operand."""
    count = len(call.inputs) + len(call.outputs)
    return ArenaRequests(scratch=[8 * count, build.pointer_bytes * count])


def _unpacked(weights: MicroTensor) -> list[int]:
    return [weights.size] if weights.dtype == "int4" else []


def _shape_bytes(tensor: MicroTensor) -> int:
    return 4 + 4 * len(tensor.shape)

"""What TFLite Micro's CMSIS-NN kernels ask for in Prepare.

The sizes are those of CMSIS-NN 99f736a6, built by GCC or Clang, with TFLite Micro's default of
kernels that are optimised for speed.
"""

import math
from collections.abc import Sequence

from profiler_cli.analysis.memory.lifetimes import aligned
from profiler_cli.analysis.tflm import reference
from profiler_cli.analysis.tflm.builds import MicroBuild
from profiler_cli.analysis.tflm.operands import ArenaRequests, MicroCall

_HELIUM_CHANNEL_BLOCK = 124
#: A transposed convolution with more input channels runs as a convolution, if its strides allow.
_MAX_DIRECT_CHANNELS = 16


def convolution(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the multipliers, and for columns of taps."""
    data, weights = call.input(0), call.input(1)
    if data.dtype == "float32":
        return ArenaRequests()
    if data.dtype == "int16":
        taps = data.shape[3] * weights.shape[1] * weights.shape[2]
        nbytes = 4 * aligned(2 * taps) if build.kernels == "helium" else 4 * taps
    else:
        nbytes = _convolution_bytes(call, weights.shape[3], build)
    return ArenaRequests(reference.multipliers(weights.shape[0]), _unless_empty(nbytes))


def depthwise(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the multipliers, and for the taps of the optimised int8 kernel."""
    if call.input(0).dtype == "float32":
        return ArenaRequests()
    nbytes = _depthwise_bytes(call, build) if call.input(0).dtype == "int8" else 0
    return ArenaRequests(reference.multipliers(call.input(1).shape[3]), _unless_empty(nbytes))


def fully_connected(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the multipliers, and with Helium for the sum of each row of weights."""
    weights, output = call.input(1), call.output
    persistent = reference.fully_connected(call, build).persistent
    if output.dtype != "int8" or weights.dtype == "int4":
        return ArenaRequests(persistent)
    units = output.shape[-1]
    if len(output.shape) > 2 and weights.shape[-1] % 4 == 0:  # it runs as a 1x1 convolution
        return ArenaRequests(persistent, () if persistent else [8 * units])
    if build.kernels != "helium":
        return ArenaRequests(persistent)
    if all(tensor.is_constant for tensor in call.operands("12")):
        return ArenaRequests([*persistent, 4 * units])
    return ArenaRequests(persistent, [4 * units])


def average_pool(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for a sum for each channel."""
    has_sums = build.kernels == "dsp" and call.output.dtype != "float32"
    return ArenaRequests(scratch=[4 * call.output.shape[3]] if has_sums else (), also_opens="0o")


def transposed_convolution(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for rolling rows of sums, or for a convolution's columns and the reversed weights."""
    weights, data = call.input(1), call.input(2)
    requests = reference.transposed_convolution(call, build)
    if data.dtype != "int8":
        return requests
    channels, height, width, depth = weights.shape
    stride_h, stride_w = _strides(call)
    if max(stride_h, stride_w) <= 2 and depth > _MAX_DIRECT_CHANNELS:
        scratch = _column_bytes(height * width * depth, build), weights.size
    else:
        # CMSIS-NN takes the vertical stride for the width too.
        row = ((data.shape[2] - 1) * stride_w + max(width, stride_h)) * channels
        scratch = 4 * row * max(height, stride_h), 0
    return requests._replace(scratch=scratch)


def batch_matmul(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the reference kernel's copies, and with Helium for a sum for each column."""
    has_sums = build.kernels == "helium" and call.output.dtype == "int8"
    scratch = [4 * call.output.shape[-1]] if has_sums else []
    return reference.batch_matmul(call, build)._replace(scratch=scratch)


def svdf(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the reference kernel's scratch, and with Helium for a sum for each filter."""
    has_sums = build.kernels == "helium" and call.output.dtype == "int8"
    persistent = [4 * call.input(1).shape[0]] if has_sums else []
    return reference.svdf(call, build)._replace(persistent=persistent)


def lstm(call: MicroCall, build: MicroBuild) -> ArenaRequests:
    """Ask for the sums of the eight weight matrices, and for one gate buffer fewer."""
    requests = reference.lstm(call, build)
    if call.input(0).dtype == "float32":
        return requests
    sum_bytes = 4 if call.input(0).dtype == "int8" else 8
    return ArenaRequests([sum_bytes * call.input(19).shape[-1]] * 8, requests.scratch[:3])


def _convolution_bytes(call: MicroCall, weight_depth: int, build: MicroBuild) -> int:
    (_, height, width, depth), (_, rows, columns, _) = call.input(0).shape, call.input(1).shape
    is_dense, dilations = depth == weight_depth, _dilations(call)
    if is_dense and (rows, columns) == dilations == (1, 1):
        return 0
    stride, (_, pad) = _strides(call)[1], _padding(call)
    is_row = is_dense and height == rows == dilations[1] == 1 and stride * depth % 4 == 0
    if is_row and build.kernels == "helium":  # only the padded ends of the row are copied
        outputs = call.output.shape[2]
        odd = int(math.fmod((outputs - 1) * stride + columns - width, 2))  # with C's sign
        left = max(1, math.ceil(pad / stride)) if pad else 0
        right = max(1, math.ceil((pad + odd) / stride)) if pad + odd else 0
        if left + right <= outputs:
            return depth * max(columns + pad, columns - 1 + (right if odd else pad))
    return _column_bytes(rows * columns * depth, build)


def _column_bytes(taps: int, build: MicroBuild) -> int:
    """Count four columns of 8 bits with Helium, and otherwise two of 16 bits."""
    return 4 * aligned(taps, 16 if build.kernels == "helium" else 4)


def _depthwise_bytes(call: MicroCall, build: MicroBuild) -> int:
    (batch, _, _, depth), weights = call.input(0).shape, call.input(1)
    _, rows, columns, channels = weights.shape
    is_helium, is_int4 = build.kernels == "helium", weights.dtype == "int4"
    if is_helium and not is_int4 and depth == 1 < channels:  # it runs as a convolution
        return _convolution_bytes(call, 1, build) + weights.size
    if depth != channels or batch != 1 or _dilations(call) != (1, 1):
        return 0
    if is_helium:
        return 4 * _HELIUM_CHANNEL_BLOCK * rows * columns
    has_own_kernel = (rows, columns) == (3, 3) and max(_padding(call)) <= 1
    return 2 * weights.size if is_int4 or (build.kernels == "dsp" and not has_own_kernel) else 0


def _strides(call: MicroCall) -> tuple[int, int]:
    return call.option("stride_h", 1), call.option("stride_w", 1)


def _dilations(call: MicroCall) -> tuple[int, int]:
    return call.option("dilation_h_factor", 1), call.option("dilation_w_factor", 1)


def _padding(call: MicroCall) -> list[int]:
    """Return the rows above the input, and the columns to its left."""
    sides = (tensor.shape[1:3] for tensor in (call.input(0), call.input(1), call.output))
    return [
        max((outputs - 1) * stride + (taps - 1) * dilation + 1 - size, 0) // 2
        for size, taps, outputs, stride, dilation in zip(
            *sides, _strides(call), _dilations(call), strict=True
        )
    ]


def _unless_empty(nbytes: int) -> Sequence[int]:
    return [nbytes] if nbytes > 0 else []

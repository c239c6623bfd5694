"""Lower convolutions, dense layers and matrix products. Each is seen as a grouped convolution."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.base import KernelCall, TensorAddress, require, temporary
from profiler_cli.devices.mcu.codegen.fixed_point import quantize_multiplier
from profiler_cli.devices.mcu.codegen.operators import copies, geometry
from profiler_cli.devices.mcu.codegen.operators.filters import filter_call
from profiler_cli.devices.mcu.codegen.operators.geometry import KernelWindow, OutputRange
from profiler_cli.devices.mcu.codegen.operators.weight_packing import Filters
from profiler_cli.devices.mcu.codegen.stored import QuantParams, StoredTensors
from profiler_cli.graph.ir.model import Node, Tensor

#: The types of weights for each type of input.
_WEIGHTS = {
    "int8": ("int8", "int4"),
    "uint8": ("uint8",),
    "int16": ("int8", "int4", "int16"),
    "float32": ("float32", "int8", "int4"),
}
_MAX_PACKED_COPIES = 2
#: The schema's number for int32.
_INT32 = 2


def read_filters(
    stored: StoredTensors,
    window: KernelWindow,
    source: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    after: QuantParams | None,
    axis: int = 0,
) -> Filters:
    """Gather a layer's constants. `axis` is that of the weights' output channels."""
    require(kernel.dtype in _WEIGHTS.get(source.dtype or "", ()), f"with {kernel.dtype} weights")
    units, is_float = window.out_depth, source.dtype == "float32"
    weights: base.Array | Tensor = kernel
    if stored.is_known(kernel) and kernel.size == units * window.taps:
        weights = np.moveaxis(stored.values(kernel), axis, 0).reshape(units, -1)
    biases: base.Array = np.zeros(units, np.float32 if is_float else np.int64)
    if bias and bias.size:
        require(("float" in (bias.dtype or "")) == is_float, f"with a bias of {bias.dtype}")
        biases += stored.values(bias).reshape(units)
    if kernel.dtype == "float32":
        return Filters(window, weights, biases)
    scales, weight_zero = stored.weight_params(kernel, axis)
    if is_float:
        require(not weight_zero, "with weights whose zero point is not 0")
        return Filters(window, weights, biases, scales=np.resize(scales, units))
    before = stored.quant_params(source)
    assert after
    require(
        source.dtype != "int16" or not (before.zero_point or weight_zero),
        "with a zero point that is not 0",
    )
    factors = [quantize_multiplier(before.scale * scale / after.scale) for scale in scales]
    factors *= units // len(scales)
    window = window._replace(input_zero=before.zero_point, weight_zero=weight_zero)
    is_wide = source.dtype == "int16" and not (bias and bias.dtype == "int32")
    is_shared = stored.count_scalings(kernel) > _MAX_PACKED_COPIES
    return Filters(
        window,
        weights,
        biases,
        factors,
        rounding="wide" if is_wide else "twice",
        is_shared=is_shared,
    )


def _output_of(node: Node, stored: StoredTensors) -> tuple[QuantParams | None, OutputRange]:
    after = None if node.output().dtype == "float32" else stored.quant_params(node.output())
    return after, geometry.fused_range(node, after)


def bias_of(node: Node, position: int) -> Tensor | None:
    """Return a layer's bias, which it may lack."""
    return node.input(position) if node.has_input(position) else None


def _with_bias_type(filters: Filters, node: Node) -> Filters:
    """A layer with no bias may state the width of its sums."""
    is_narrow = not node.has_input(2) and node.integer("quantized_bias_type") == _INT32
    return replace(filters, rounding="twice") if is_narrow else filters


def convolve(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a convolution, depthwise or not."""
    source, kernel, (after, limits) = node.input(0), node.input(1), _output_of(node, stored)
    axis = 3 if node.op == "DEPTHWISE_CONV_2D" else 0
    units, depth = kernel.dims[axis], kernel.dims[3 - axis]
    window = geometry.read_window(node, kernel.dims[1], kernel.dims[2], limits)
    groups = window.depth // depth
    require(units == window.out_depth and groups * depth == window.depth)
    require(units % groups == 0 and (depth == 1 or not axis))
    require(stored.is_known(kernel), "with weights that are not constant")
    filters = read_filters(
        stored, window._replace(groups=groups), source, kernel, bias_of(node, 2), after, axis
    )
    source, window = _without_pad(source, filters.window, stored)
    return [
        filter_call(
            _with_bias_type(replace(filters, window=window), node), source, node.output(), kernels
        )
    ]


def _without_pad(
    source: Tensor, window: KernelWindow, stored: StoredTensors
) -> tuple[Tensor, KernelWindow]:
    """Read the input of a PAD whose margins the window can take as its own."""
    pad = stored.only_writer(source)
    if not (pad and pad.op == "PAD" and stored.is_known(pad.input(1))):
        return source, window
    inner, (batch, (top, _), (left, _), depth) = pad.input(0), stored.values(pad.input(1)).tolist()
    _, height, width, _ = inner.dims
    unpadded = window._replace(
        height=height, width=width, top=window.top + top, left=window.left + left
    )
    is_same = source.dtype == "float32" or stored.quant_params(inner) == stored.quant_params(source)
    return (
        (inner, unpadded)
        if is_same and not any(batch + depth) and unpadded.touches_image
        else (source, window)
    )


def dense(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a dense layer, whose weights the model may compute."""
    source, kernel, result = node.input(0), node.input(1), node.output()
    require(not node.integer("weights_format"), "with shuffled weights")
    after, limits = _output_of(node, stored)
    window = geometry.dense_window(source, result, kernel, limits)
    filters = read_filters(stored, window, source, kernel, bias_of(node, 2), after)
    filters = replace(filters, rounding="once") if source.dtype == "uint8" else filters
    calls: list[KernelCall] = []
    if isinstance(filters.weights, Tensor) and source.dtype == "float32":
        filters = replace(filters, weights=_transposed(kernel, calls))
    return [*calls, filter_call(_with_bias_type(filters, node), source, result, kernels)]


def multiply_matrices(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a matrix product, as a dense layer for each matrix of the second input."""
    left, right, result, calls = node.input(0), node.input(1), node.output(), list[KernelCall]()
    (after, limits), is_by_channel = _output_of(node, stored), bool(node.integer("adj_y"))
    *batches, rows, units = result.dims
    depth, axis = right.dims[-2 + is_by_channel], len(right.dims) - 1 - is_by_channel
    source = _transposed(left, calls) if node.integer("adj_x") else left
    require(source.dims[-2:] == (rows, depth) and right.dims[axis] == units)
    require(np.broadcast_shapes(source.dims[:-2], right.dims[:-2]) == tuple(batches))
    if right.size == units * depth:
        batches, rows = [], result.size // units
    window = KernelWindow(1, 1, rows, depth, 1, rows, units, limits)
    filters = read_filters(stored, window, left, right, None, after, axis)
    # The kernel takes the weights of a float layer tap after tap, and others channel after channel.
    if isinstance(filters.weights, Tensor) and is_by_channel == (left.dtype == "float32"):
        filters = replace(filters, weights=_transposed(right, calls))
    call = filter_call(filters, source, result, kernels)
    if not batches:
        return [*calls, call]
    for index in np.ndindex(*batches):
        a, b, c = (address and _matrix(address.tensor, index) for address in call.addresses[:3])
        assert c
        calls.append(replace(call, input=a, other=b, output=c))
    return calls


def _transposed(tensor: Tensor, calls: list[KernelCall]) -> Tensor:
    """Add the calls that swap the last two axes."""
    *batches, rows, columns = tensor.dims
    result = temporary(tensor.dtype, *batches, columns, rows)
    calls += copies.copy(tensor, result, lambda x: x.swapaxes(-1, -2))
    return result


def _matrix(tensor: Tensor, index: tuple[int, ...]) -> TensorAddress:
    batches = (1,) * (len(index) + 2 - len(tensor.dims)) + tensor.dims[:-2]
    number = int(np.ravel_multi_index(index, batches, mode="clip"))
    return TensorAddress(tensor, number * (tensor.nbytes or 0) // math.prod(batches))


def convolve_transposed(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a transposed convolution, as a plain one for each position within its stride."""
    kernel, source, result = node.input(1), node.input(2), node.output()
    (n, height, width, depth), (units, rows, columns, _) = source.dims, kernel.dims
    require(result.dims[::3] == (n, units) and kernel.dims[3] == depth)
    require(stored.is_known(kernel), "with weights that are not constant")
    strides = node.integer("stride_h"), node.integer("stride_w")
    require(min(strides) > 0, "with no stride")
    after, limits = _output_of(node, stored)
    whole = KernelWindow(n, height, width, depth, height, width, units, limits, rows, columns)
    filters, calls = read_filters(stored, whole, source, kernel, bias_of(node, 3), after), []
    weights = filters.stored_weights.reshape(units, rows, columns, depth)
    # The row and the column at -1 stand for no tap.
    weights = np.pad(
        weights, ((0, 0), (0, 1), (0, 1), (0, 0)), constant_values=filters.window.weight_zero
    )
    for y, x in product(*map(range, map(min, strides, result.dims[1:3]))):
        (top, down, out_height), (left, across, out_width) = _phase(node, 1, y), _phase(node, 2, x)
        window = filters.window._replace(
            out_height=out_height, out_width=out_width, top=top, left=left
        )
        window = window._replace(rows=len(down), columns=len(across))
        part = temporary(result.dtype, n, out_height, out_width, units)
        taken = replace(
            filters, window=window, weights=weights[:, down][:, :, across].reshape(units, -1)
        )
        calls.append(
            filter_call(taken, source, part, kernels if window.touches_image else "portable")
        )
        place = copies.indexed(slice(None), slice(y, None, strides[0]), slice(x, None, strides[1]))
        calls += copies.copy(part, result, write=place)
    return calls


def _phase(node: Node, axis: int, position: int) -> tuple[int, list[int], int]:
    """Return the padding, the taps and the number of the outputs at one position in the stride."""
    stride, taps = node.integer(f"stride_{'hw'[axis - 1]}"), node.input(1).dims[axis]
    size = node.output().dims[axis]
    at = position + geometry.slide(node, size, taps, stride)[1]
    used = list(range(at % stride, taps, stride))[::-1] or [-1]
    return (used[0] - at) // stride if used[0] >= 0 else 0, used, len(range(position, size, stride))

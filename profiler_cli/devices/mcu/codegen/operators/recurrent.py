"""Lower the layers that keep a state, as their steps of plain arithmetic."""

import math
from dataclasses import replace

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.base import KernelCall, require, temporary
from profiler_cli.devices.mcu.codegen.fixed_point import quantize_multiplier
from profiler_cli.devices.mcu.codegen.operators import binary, copies, geometry, unary
from profiler_cli.devices.mcu.codegen.operators.convolutions import bias_of, read_filters
from profiler_cli.devices.mcu.codegen.operators.filters import filter_call
from profiler_cli.devices.mcu.codegen.operators.geometry import dense_window
from profiler_cli.devices.mcu.codegen.operators.lookup_tables import element_call, real_attribute
from profiler_cli.devices.mcu.codegen.stored import QuantParams, StoredTensors
from profiler_cli.graph.ir.model import Node, Role, Tensor

#: The positions of an LSTM's operands. Its gates are the input, forget, cell and output gates.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _HIDDEN, _CELL = 1, 5, 12, 18, 19
_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)
_TANH = 4
#: The scales of an integer gate, before and after its activation.
_GATE, _ACTIVATED = QuantParams(2**-12, 0), 2**-15


def lstm(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower an LSTM over a sequence. The steps differ only in where they read and write."""
    source, result, hidden, cell = (
        node.input(0),
        node.output(),
        node.input(_HIDDEN),
        node.input(_CELL),
    )
    require(
        not any(t.size for t in node.given(_EXTRAS)),
        "with peepholes, a projection or normalisation",
    )
    require(node.has_input(_INPUT_WEIGHTS), "with no input gate")
    require(node.integer("fused_activation_function") == _TANH, "with another activation than tanh")
    require(hidden.role is cell.role is Role.STATE and hidden.dims == cell.dims)
    require(
        cell.dtype == ("float32" if source.dtype == "float32" else "int16"),
        f"with a cell of {cell.dtype}",
    )
    axis = 0 if node.integer("time_major") else 1
    x = temporary(source.dtype, hidden.dims[0], source.dims[2])
    step, calls = _lstm_step(node, stored, kernels, x), []
    require(source.dims[:2] == result.dims[:2])
    for time in range(source.dims[axis]):
        now = copies.indexed(*[slice(None)] * axis, time)
        trip = *copies.copy(source, x, now), *step, *copies.copy(hidden, result, write=now)
        calls += base.renamed(trip, {}, lambda t: t is not result and t.role is not Role.STATE)
    return calls


def _lstm_step(node: Node, stored: StoredTensors, kernels: str, x: Tensor) -> list[KernelCall]:
    hidden, cell = node.input(_HIDDEN), node.input(_CELL)
    is_float, calls = cell.dtype == "float32", list[KernelCall]()

    def new() -> Tensor:
        return temporary(cell.dtype, *cell.dims)

    def emit(call: KernelCall) -> Tensor:
        calls.append(call)
        return call.output.tensor

    def weighed(source: Tensor, scaled_as: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        window = dense_window(source, cell, weights, geometry.full_range(cell.dtype))
        filters = read_filters(stored, window, scaled_as, weights, bias, _GATE)
        return emit(filter_call(filters, source, new(), kernels))

    def gate(number: int, function: str) -> Tensor:
        bias = node.input(_BIASES + number)
        new_part = weighed(x, node.input(0), node.input(_INPUT_WEIGHTS + number), bias)
        old_part = weighed(hidden, hidden, node.input(_RECURRENT_WEIGHTS + number), None)
        return emit(
            unary.sigmoid(function, emit(binary.pair_call("ADD", new_part, old_part, new())), new())
        )

    def product(a: Tensor, b: Tensor, result: Tensor, ratio: float, zero_point: int = 0) -> Tensor:
        scaling = None if is_float else {"factor": quantize_multiplier(ratio)}
        limits = geometry.full_range(result.dtype, zero_point)
        return emit(binary.pair_call("MUL", a, b, result, limits, scaling))

    cell_scale, after = (
        QuantParams(1, 0) if is_float else stored.quant_params(t) for t in (cell, hidden)
    )
    kept = product(gate(1, "LOGISTIC"), cell, new(), _ACTIVATED)
    added = product(gate(0, "LOGISTIC"), gate(2, "TANH"), new(), _ACTIVATED**2 / cell_scale.scale)
    emit(binary.pair_call("ADD", kept, added, cell))
    if (clip := real_attribute(node, "cell_clip")) > 0:
        clip = clip if is_float else int(min(clip / cell_scale.scale, 32767))
        for operation, limit in (("MINIMUM", clip), ("MAXIMUM", -clip)):
            emit(
                binary.pair_call(operation, cell, base.constant(np.array(limit, cell.dtype)), cell)
            )
    power = 0 if is_float else round(math.log2(cell_scale.scale / _GATE.scale))
    require(abs(power) < 14, "with a cell whose scale is out of range")
    squashed = emit(unary.sigmoid("TANH", cell, new(), 3 << max(power, 0), max(-power, 0)))
    product(squashed, gate(3, "LOGISTIC"), hidden, _ACTIVATED**2 / after.scale, after.zero_point)
    return calls


def svdf(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower an SVDF: a dense layer, a memory of its last results, and a filter over that."""
    times, state, result = node.input(2), node.input(4), node.output()
    (batches, units), (count, memory) = result.dims, times.dims
    require(state.role is Role.STATE and state.size == batches * count * memory)
    require(not count % units)
    newest = temporary(state.dtype, batches, count)
    params = None if result.dtype == "float32" else stored.quant_params(result)
    if params:  # TFLite Micro has no activation for integers
        limits = geometry.full_range("int8", params.zero_point)
    else:
        limits = geometry.fused_range(node, None)
    window = geometry.KernelWindow(
        1, 1, batches, count * memory, 1, batches, units, limits, groups=units
    )
    bias = bias_of(node, 3)
    over_time = replace(read_filters(stored, window, state, times, bias, params), rounding="twice")
    return [
        *copies.copy(state, state, lambda x: x.ravel()[1:], lambda x: x.ravel()[:-1]),
        *_svdf_features(node, newest, stored, kernels),
        *copies.copy(newest, state, write=lambda x: x.reshape(batches, count, memory)[..., -1]),
        filter_call(over_time, state, result, kernels),
    ]


def _svdf_features(
    node: Node, newest: Tensor, stored: StoredTensors, kernels: str
) -> list[KernelCall]:
    source, weights = node.input(0), node.input(1)
    params = None if source.dtype == "float32" else stored.quant_params(node.input(4))
    window = dense_window(source, newest, weights, geometry.full_range(newest.dtype, 0))
    dense = read_filters(stored, window, source, weights, None, params)
    calls = [filter_call(dense, source, newest, kernels)]
    if params and params.zero_point:
        # TFLite Micro limits the sum before it adds the zero point, and then lets that wrap.
        require(newest.dtype == "int8", "with a zero point that is not 0")
        table = (np.arange(256) + params.zero_point).astype(np.int8)
        calls.append(element_call("look_up", newest, newest, table=table))
    return calls

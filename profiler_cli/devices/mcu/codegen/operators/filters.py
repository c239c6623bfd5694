"""Choose the kernel for a layer that multiplies by weights, and give it its constants."""

from dataclasses import replace

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.base import KernelCall, TensorAddress, c_name
from profiler_cli.devices.mcu.codegen.operators.dsp_packing import pack_for_dsp, pack_sums_for_dsp
from profiler_cli.devices.mcu.codegen.operators.weight_packing import IDLE, Filters, pack_for_helium
from profiler_cli.graph.ir.model import Tensor

_HEADERS = {"dsp": "mprof_dsp_convolve.h", "helium": "mprof_helium.h"}
_PACKERS = {"dsp": pack_for_dsp, "helium": pack_for_helium}
#: Roughly the instructions for each output, beside its products.
_FINISH_WORK = 10
#: The sums of one pixel take so many words of RAM at most.
_MAX_SUMS = 1024
_LANES = 4
#: So many products of an int16 and a byte fit in the 32 bits of a lane.
_MAX_LANE_TAPS = 255


def filter_call(filters: Filters, source: Tensor, result: Tensor, kernels: str) -> KernelCall:
    """Return the call of a layer. Packed kernels take the plain and the depthwise ones of int8."""
    window = filters.window
    is_stored = isinstance(filters.weights, np.ndarray) and not window.weight_zero
    has_bytes = is_stored and str(source.dtype) == str(filters.weights.dtype) == "int8"
    is_plain = has_bytes and result.dtype == "int8" and not filters.is_shared
    is_dense = (
        window.taps == window.depth and window.stride_y == window.stride_x == window.groups == 1
    )
    if kernels != "portable" and is_plain and (window.is_depthwise or window.groups == 1):
        call = _packed_call(filters, source, result, kernels)
    elif kernels == "dsp" and has_bytes and is_dense and window.out_depth <= _MAX_SUMS:
        call = _summed_call(filters, source, result)
    else:
        call = _general_call(filters, source, result)
    work = window.pixels * window.out_depth * (window.taps + _FINISH_WORK)
    return replace(call, work=work, shares_code=filters.is_shared, filters=filters)


def _general_call(filters: Filters, source: Tensor, result: Tensor) -> KernelCall:
    window, weights, is_float = filters.window, filters.weights, source.dtype == "float32"
    is_depthwise = window.is_depthwise and (is_float or window.taps <= _MAX_LANE_TAPS)
    each = window.out_depth // window.groups
    has_lanes = window.out_depth >= _LANES and (
        is_depthwise or window.groups == 1 or each % _LANES == 0
    )
    lanes = (_LANES if has_lanes else 1) if is_float or is_depthwise else 0
    types = (c_name(str(each.dtype)) for each in (source, weights, result))
    table, bias_words = (_float_table(filters), 1) if is_float else _integer_table(filters)
    rounding = c_name(f"round_{filters.rounding}")
    arguments: tuple[base.Value, ...] = *types, rounding, bias_words, lanes, int(is_depthwise)
    kernel = base.CFunction("mprof_convolve", "mprof_convolve.h", "mprof_window", arguments)
    call = base.call_of(kernel, window.fields, result, source, table=table)
    if isinstance(weights, Tensor):
        return replace(call, other=TensorAddress(weights))
    return replace(call, weights=np.ascontiguousarray(weights.T if lanes else weights))


def _float_table(filters: Filters) -> base.Array:
    columns = [filters.biases] if filters.scales is None else [filters.biases, filters.scales]
    return np.column_stack(columns).astype(np.float32)


def _integer_table(filters: Filters) -> tuple[base.Array, int]:
    """Return the table that mprof_convolve.h describes, and the words that a bias takes in it."""
    multipliers, shifts = np.array(filters.factors, np.int64).T
    lower = filters.biases.astype(np.int32)
    upper = filters.biases - lower >> 32
    if filters.rounding == "wide":
        base.require(shifts.max() < 8, "with scales that are too far apart")
        multipliers = np.minimum(multipliers + 2**15 >> 16, 2**15 - 1)
    halves = [lower, upper] if upper.any() else [lower] if lower.any() else []
    packed_shifts = np.pad(shifts, (0, -len(shifts) % 4)).astype(np.int8).view("<i4")
    return np.concatenate([multipliers, *halves, packed_shifts]).astype(np.int32), len(halves)


def _packed_call(filters: Filters, source: Tensor, result: Tensor, kernels: str) -> KernelCall:
    # A pruned channel can have a scale so small that its factor is 0.
    is_live = np.array([factor.multiplier > 0 for factor in filters.factors])
    factors = [factor if factor.multiplier else IDLE for factor in filters.factors]
    window = filters.window._replace(range=filters.window.range.with_rounding(factors))
    filters = Filters(
        window, filters.stored_weights * is_live[:, None], filters.biases * is_live, factors
    )
    name, stream, scratch_bytes, routine = _PACKERS[kernels](filters)
    kernel = base.CFunction(f"mprof_{kernels}_{name}", _HEADERS[kernels], "mprof_window")
    scratch = TensorAddress(base.temporary("int8", scratch_bytes)) if scratch_bytes else None
    call = base.call_of(kernel, window.fields, result, source, weights=stream, scratch=scratch)
    return replace(call, routine=routine, overreads=True)


def _summed_call(filters: Filters, source: Tensor, result: Tensor) -> KernelCall:
    window, (name, stream, scratch_bytes, routine) = filters.window, pack_sums_for_dsp(filters)
    biases = filters.biases - window.input_zero * filters.stored_weights.sum(1, np.int64)
    table, bias_words = _integer_table(replace(filters, biases=biases))
    arguments = c_name(result.dtype), c_name(f"round_{filters.rounding}"), bias_words
    kernel = base.CFunction(f"mprof_dsp_{name}", "mprof_dsp_summed.h", "mprof_window", arguments)
    scratch = TensorAddress(base.temporary("int8", scratch_bytes))
    call = base.call_of(kernel, window.fields, result, source, weights=stream, table=table)
    return replace(call, scratch=scratch, routine=routine, overreads=True)

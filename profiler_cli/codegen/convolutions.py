"""Choose the kernel for a convolution, a depthwise one or a dense layer."""

from typing import NamedTuple

import numpy as np

from profiler_cli.codegen import streams
from profiler_cli.codegen.calls import OVERREACH_BYTES, Array, Call, Kernel, Place
from profiler_cli.codegen.contents import Contents
from profiler_cli.codegen.filters import Filters, read_filters
from profiler_cli.graph.model import Node
from profiler_cli.memory.lifetimes import aligned

_PORTABLE = Kernel("mprof_convolve", "mprof_convolve.h", "mprof_window")
_HEADERS = {"dsp": "mprof_dsp_convolve.h", "helium": "mprof_helium.h"}
_POINTER_BYTES = 4
#: Roughly the instructions for each output, beside its products.
_FINISH_WORK = 10
#: Fusing saves an instruction in 12 products, and costs one for each output.
_LEAST_FUSED_TAPS = 13


class _Tuned(NamedTuple):
    name: str
    stream: Array
    scratch_bytes: int


def convolve(node: Node, contents: Contents, kernels: str) -> list[Call]:
    """Lower a layer. Groups that are neither one nor a channel each take the portable kernel."""
    filters = read_filters(node, contents)
    window, result, source = filters.window, Place(node.output()), Place(node.input(0))
    work = node.output().size * (filters.weights.shape[1] + _FINISH_WORK)
    is_depthwise = window.groups == window.depth == window.out_depth > 1
    if kernels == "portable" or not (is_depthwise or window.groups == 1):
        table = np.column_stack([filters.biases, filters.factors]).astype(np.int32)
        weights = filters.weights
        return [Call(_PORTABLE, window.fields, result, source, None, weights, table, work=work)]
    tuned = _depthwise(filters, kernels) if is_depthwise else _full(filters, kernels)
    call = Call(
        Kernel(f"mprof_{kernels}_{tuned.name}", _HEADERS[kernels], "mprof_window"),
        window.fields,
        result,
        source,
        weights=tuned.stream,
        scratch_bytes=tuned.scratch_bytes,
        work=work,
        overreaches=True,
    )
    return [call]


def _depthwise(filters: Filters, kernels: str) -> _Tuned:
    pack = streams.dsp_depthwise_stream if kernels == "dsp" else streams.helium_depthwise_stream
    channels, taps = filters.weights.shape
    return _Tuned("depthwise", pack(filters), _POINTER_BYTES * taps + channels + OVERREACH_BYTES)


def _full(filters: Filters, kernels: str) -> _Tuned:
    window, taps = filters.window, filters.weights.shape[1]
    patch_bytes = taps + OVERREACH_BYTES if window.rows * window.columns > 1 else 0
    if kernels == "helium":
        return _Tuned("convolve", streams.helium_stream(filters), patch_bytes)
    is_fused = taps >= _LEAST_FUSED_TAPS and streams.can_fuse(filters)
    suffix = "_fused" * is_fused
    if window.pixels < 3:
        return _Tuned(f"dense{suffix}", streams.dsp_stream(filters, 4, is_fused), patch_bytes)
    scratch_bytes = 3 * 2 * aligned(taps, 4) + patch_bytes
    return _Tuned(f"convolve{suffix}", streams.dsp_stream(filters, 2, is_fused), scratch_bytes)

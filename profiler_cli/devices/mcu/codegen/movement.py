"""Lower the operators that only move elements. Each becomes a few strided copies."""

from collections.abc import Iterable, Sequence

import numpy as np

from profiler_cli.devices.mcu.codegen.base import (
    CFunction,
    KernelCall,
    StoredTensors,
    TensorAddress,
    Value,
    require,
)
from profiler_cli.devices.mcu.codegen.geometry import (
    StridedLoop,
    element_strides,
    merge_loops,
    pad_loops,
)
from profiler_cli.graph.ir.model import Node, Tensor

_COPY = CFunction("mprof_copy", "mprof_move.h", "mprof_block")
_FILL = CFunction("mprof_fill", "mprof_move.h", "mprof_filling")


def view(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a change of shape. The copy is dropped where both sides get the same memory."""
    source, result = node.input(0), node.output()
    require(source.size == result.size)
    return [_copy(source, 0, result, 0, [StridedLoop(source.size, 1, 1)])]


def transpose(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a change in the order of the axes."""
    source, result = node.input(0), node.output()
    indices, steps = range(len(source.dims)), element_strides(source.dims)
    order = [indices[axis] for axis in stored.values(node.input(1)).flat]
    require(sorted(order) == list(indices) and tuple(source.dims[i] for i in order) == result.dims)
    axes = map(StridedLoop, result.dims, (steps[i] for i in order), element_strides(result.dims))
    return [_copy(source, 0, result, 0, axes)]


def plain_slice(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a slice that is given by its corner and its size."""
    begins, sizes = (stored.values(node.input(i)).tolist() for i in (1, 2))
    spans = []
    for begin, size, extent in zip(begins, sizes, node.input(0).dims, strict=True):
        spans.append(range(begin, extent if size == -1 else begin + size))
        require(begin >= 0 and spans[-1].stop <= extent)
    return [_slice_copy(node, spans)]


def strided_slice(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a NumPy-style slice."""
    dims = node.input(0).dims
    begins, ends, strides = (stored.values(node.input(i)).tolist() for i in (1, 2, 3))

    def has(mask: str, position: int) -> bool:
        return bool(node.integer(f"{mask}_mask") >> position & 1)

    spans: list[range] = []
    for i, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        if has("ellipsis", i):
            later = sum(not has("new_axis", j) for j in range(i + 1, len(begins)))
            spans += map(range, dims[len(spans) : len(dims) - later])
        elif not has("new_axis", i):
            extent = range(dims[len(spans)])
            if has("shrink_axis", i):
                first = 0 if has("begin", i) else extent[begin]
                spans.append(range(first, first + 1))
            else:
                end += begin * node.integer("offset")
                limits = None if has("begin", i) else begin, None if has("end", i) else end
                spans.append(extent[slice(*limits, stride)])
    return [_slice_copy(node, [*spans, *map(range, dims[len(spans) :])])]


def concatenate(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a concatenation along one axis."""
    result, calls, offset = node.output(), [], 0
    axis, steps = range(len(result.dims))[node.integer("axis")], element_strides(result.dims)
    require(not node.integer("fused_activation_function"), "with a fused activation")
    for part in filter(None, node.inputs):
        require(part.dtype == result.dtype, f"on {part.dtype}", part)
        require(part.dims == (*result.dims[:axis], part.dims[axis], *result.dims[axis + 1 :]))
        if part.size:
            if part.dtype != "float32":
                is_same = stored.quant_params(part) == stored.quant_params(result)
                require(is_same, "of inputs with different scales")
            axes = map(StridedLoop, part.dims, element_strides(part.dims), steps)
            calls.append(_copy(part, 0, result, offset * steps[axis], axes))
        offset += part.dims[axis]
    require(offset == result.dims[axis])
    return calls


def pad(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a pad with the zero point, or with a given value."""
    source, result = node.input(0), node.output()
    margins, steps = stored.values(node.input(1)), element_strides(result.dims)
    require(margins.min() >= 0 and tuple(margins.sum(1) + source.dims) == result.dims)
    value = stored.quant_params(result).zero_point
    if node.has_input(2):
        filler = node.input(2)
        require(filler.dtype == result.dtype, f"with a value of {filler.dtype}", filler)
        value = stored.values(filler).item()
    axes = map(StridedLoop, source.dims, element_strides(source.dims), steps)
    return [
        KernelCall(_FILL, {"count": result.size, "value": value}, TensorAddress(result)),
        _copy(source, 0, result, int(margins[:, 0] @ steps), axes),
    ]


def _slice_copy(node: Node, spans: Sequence[range]) -> KernelCall:
    source, result = node.input(0), node.output()
    sizes, steps = list(map(len, spans)), element_strides(source.dims)
    require(np.prod(sizes) == result.size)
    start = sum(span.start * step for span, step in zip(spans, steps, strict=True))
    strides = (span.step * step for span, step in zip(spans, steps, strict=True))
    return _copy(source, start, result, 0, map(StridedLoop, sizes, strides, element_strides(sizes)))


def _copy(
    source: Tensor, start: int, result: Tensor, at: int, axes: Iterable[StridedLoop]
) -> KernelCall:
    """Copy a block. Its offsets and strides are in elements."""
    width = np.dtype(source.dtype).itemsize
    in_bytes = (StridedLoop(size, width * a, width * b) for size, a, b in axes)
    loops = merge_loops([*in_bytes, StridedLoop(width, 1, 1)])
    run = loops.pop().size if loops and loops[-1][1:] == (1, 1) else 1
    sizes, steps, out_steps = pad_loops(loops, 4)
    shape: dict[str, Value] = {"sizes": sizes, "steps": steps, "out_steps": out_steps, "bytes": run}
    # Only short runs gain from a kernel that knows their length.
    work = 8 * int(np.prod(sizes))
    to, origin = TensorAddress(result, at * width), TensorAddress(source, start * width)
    return KernelCall(_COPY, shape, to, origin, work=work)

"""Copy and fill tensors. A NumPy view of the source or the result gives the loops of a copy."""

from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from profiler_cli.devices.mcu.codegen.base import (
    QUANTIZED,
    Array,
    CFunction,
    KernelCall,
    TensorAddress,
    Value,
    call_of,
    constant,
    require,
)
from profiler_cli.devices.mcu.codegen.operators.geometry import StridedLoop, merge_loops, pad_loops
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.graph.ir.model import Tensor

View = Callable[[Array], Array]
_COPY = CFunction("mprof_copy", "mprof_move.h", "mprof_block")
_FILL = CFunction("mprof_fill", "mprof_move.h", "mprof_filling")
_LOOPS = 4


def copy(
    source: Tensor, result: Tensor, read: View = np.asarray, write: View = np.asarray
) -> list[KernelCall]:
    """Copy a view of one tensor to a view of another, which has the same shape but for ones."""
    require(source.dtype == result.dtype, f"from {source.dtype} to {result.dtype}")
    (origin, start), (target, at) = _viewed(source, read), _viewed(result, write)
    if not target.size:
        return []
    if origin.squeeze().shape != target.squeeze().shape:
        require(target.flags.c_contiguous and origin.size == target.size)
        target = target.reshape(origin.shape)
    origin, target = origin.squeeze(), target.squeeze()
    axes = map(StridedLoop, origin.shape, origin.strides, target.strides)
    loops = merge_loops([*axes, StridedLoop(origin.itemsize, 1, 1)])
    run = loops.pop().size if loops and loops[-1][1:] == (1, 1) else 1
    sizes, steps, out_steps = pad_loops(loops[-_LOOPS:], _LOOPS)
    shape: dict[str, Value] = {"sizes": sizes, "steps": steps, "out_steps": out_steps, "bytes": run}
    calls = []
    for trips in product(*(range(loop.size) for loop in loops[:-_LOOPS])):
        pairs = list(zip(trips, loops, strict=False))
        to = TensorAddress(result, at + sum(trip * loop.other_step for trip, loop in pairs))
        away = TensorAddress(source, start + sum(trip * loop.step for trip, loop in pairs))
        # Only short runs gain from a kernel that knows their length.
        work = 8 * int(np.prod(sizes))
        calls.append(
            KernelCall(_COPY, shape, to, away, work=work, copied_bytes=0 if loops else run)
        )
    return calls


def fill(result: Tensor, value: Tensor, stored: StoredTensors) -> list[KernelCall]:
    """Set every element of a tensor to one value."""
    require(value.dtype == result.dtype, f"with a value of {value.dtype}")
    if stored.is_known(value):
        pattern = stored.values(value).reshape(1).tobytes() * 4
        if pattern[:4] == pattern[4:8] or len(pattern) == 4:
            shape: dict[str, Value] = {"count": result.nbytes or 0, "pattern": tuple(pattern[:4])}
            return [call_of(_FILL, shape, result, work=(result.nbytes or 0) // 3)]
    return copy(value, result, lambda x: np.broadcast_to(x.reshape(()), result.dims))


def zero_of(tensor: Tensor, stored: StoredTensors) -> Tensor:
    """Return the constant that stands for 0 in a tensor."""
    is_quantized = tensor.dtype in QUANTIZED and stored.is_quantized(tensor)
    zero = stored.quant_params(tensor).zero_point if is_quantized else 0
    return constant(np.array(zero, tensor.dtype))


def assign(source: Tensor, result: Tensor, stored: StoredTensors) -> list[KernelCall]:
    """Copy all of a tensor. A constant whose elements are all the same is not stored."""
    require(source.size == result.size)
    if source.size and stored.is_known(source):
        values = stored.values(source).ravel()
        if values.tobytes() == values[:1].tobytes() * len(values):
            return fill(result, constant(values[:1]), stored)
    return copy(source, result)


def indexed(*spans: object) -> View:
    """Return the view that some slices or indices give."""
    return lambda x: x[(*spans, ...)]  # type: ignore[arg-type]


def along(axis: int, tensor: Tensor, span: slice) -> View:
    """Return the view that slices one axis of a tensor."""
    before = (slice(None),) * range(len(tensor.dims))[axis]
    return lambda x: x[(*before, span)]


def chained(views: Sequence[View]) -> View:
    """Return the view that some views give, one after another."""
    return lambda x: chained(views[1:])(views[0](x)) if views else x


def _viewed(tensor: Tensor, view: View) -> tuple[Array, int]:
    """Return a view of memory that is never touched, and its offset in bytes."""
    whole = np.empty(tensor.dims, tensor.dtype)
    part = view(whole)
    require(np.may_share_memory(whole, part) or not part.size)
    return part, part.ctypes.data - whole.ctypes.data

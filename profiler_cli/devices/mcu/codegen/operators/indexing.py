"""Lower the operators that copy from or to a place that another tensor gives."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.base import KernelCall, c_name, require
from profiler_cli.devices.mcu.codegen.operators import copies, movement, unary
from profiler_cli.devices.mcu.codegen.operators.geometry import element_strides
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.graph.ir.model import Node, Tensor

_HEADER = "mprof_index.h"
_MAX_RANK = 6


class _Coordinates(NamedTuple):
    """The fields of `mprof_coordinates`."""

    rank: int
    limits: tuple[int, ...]
    steps: tuple[int, ...]
    lengths: tuple[int, ...] = (0,)


def gather(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a choice of positions along one axis."""
    source, indices = node.input(0), node.input(1)
    axis, batches = range(len(source.dims))[node.integer("axis")], node.integer("batch_dims")
    batches += len(indices.dims) * (batches < 0)
    return [_pick(source, indices, node.output(), range(axis, axis + 1), batches)]


def gather_nd(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a choice of positions along the first few axes."""
    return [_pick(node.input(0), node.input(1), node.output(), range(node.input(1).dims[-1]))]


def embed(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a look-up of rows, which may be dequantized afterwards."""
    indices, rows, result = node.input(0), node.input(1), node.output()
    if rows.dtype == result.dtype:
        return [_pick(rows, indices, result, range(1))]
    picked = base.temporary(rows.dtype, *result.dims)
    scaled = unary.conversion(picked, result, stored.quant_params(rows))
    return [_pick(rows, indices, picked, range(1)), scaled]


def _pick(
    source: Tensor, indices: Tensor, result: Tensor, axes: range, batch_axes: int = 0
) -> KernelCall:
    dims, width = source.dims, np.dtype(source.dtype).itemsize
    batches, outer = math.prod(dims[:batch_axes]), math.prod(dims[batch_axes : axes.start])
    count, run = indices.size // len(axes) // batches, math.prod(dims[axes.stop :])
    require(source.size and batches * outer * count * run == result.size)
    shape: dict[str, base.Value] = {
        "batches": batches,
        "outer": outer,
        "count": count,
        "bytes": run * width,
        "part_bytes": math.prod(dims[axes.start :]) * width,
        "coordinates": _coordinates(source, axes, [1] * len(axes)),
    }
    kernel = base.CFunction("mprof_pick", _HEADER, "mprof_picks", (_index_type(indices),))
    return base.call_of(kernel, shape, result, source, indices, work=20 * result.size // run)


def plain_slice(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a slice that is given by its corner, which may be computed, and its size."""
    source, corner, result = node.input(0), node.input(1), node.output()
    if not stored.is_known(corner):
        return _copy_at(source, result, corner, result.dims, moves_output=False)
    begins = stored.values(corner).tolist()
    require(min(begins, default=0) >= 0)
    spans = (slice(at, at + size) for at, size in zip(begins, result.dims, strict=True))
    return copies.copy(source, result, copies.indexed(*spans))


def strided_slice(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a NumPy-style slice. One that is computed, as a loop's `x[:, i]` is, has no strides."""
    source, corner, result = node.input(0), node.input(1), node.output()
    if all(map(stored.is_known, node.given([1, 2]))):
        return movement.strided_slice(node, stored, kernels)
    is_plain = not node.integer("ellipsis_mask") and not node.integer("new_axis_mask")
    require(
        is_plain and set(stored.values(node.input(3)).flat) == {1},
        "with computed bounds and a stride",
    )
    sizes, shrunk = iter(result.dims), node.integer("shrink_axis_mask")
    dims = [1 if shrunk >> axis & 1 else next(sizes) for axis in range(len(source.dims))]
    return _copy_at(
        source,
        result,
        corner,
        dims,
        moves_output=False,
        fixed=node.integer("begin_mask"),
        wraps=True,
    )


def update_slice(node: Node, stored: StoredTensors, kernels: str) -> list[KernelCall]:
    """Lower a copy of a tensor in which one block is replaced."""
    block, result = node.input(1), node.output()
    update = _copy_at(block, result, node.input(2), block.dims, moves_output=True)
    return [*copies.assign(node.input(0), result, stored), *update]


def _copy_at(
    source: Tensor,
    result: Tensor,
    corner: Tensor,
    dims: Sequence[int],
    moves_output: bool,
    fixed: int = 0,
    wraps: bool = False,
) -> list[KernelCall]:
    """Copy a block, which stays at 0 on the axes of the mask `fixed`. `wraps` allows for -1."""
    whole, block = result if moves_output else source, copies.indexed(*map(slice, dims))
    require(len(dims) == len(whole.dims) >= corner.size)
    views = (np.asarray, block) if moves_output else (block, np.asarray)
    sizes = [whole.dims[a] if fixed >> a & 1 else dims[a] for a in range(corner.size)]
    lengths = whole.dims[: corner.size] if wraps else (0,)
    coordinates = _coordinates(whole, range(corner.size), sizes)._replace(lengths=lengths)
    arguments = _index_type(corner), int(moves_output)
    kernel = base.CFunction("mprof_copy_at", _HEADER, "mprof_moving_block", arguments)
    return [
        replace(
            call,
            kernel=kernel,
            shape={"coordinates": coordinates} | {f"block.{k}": v for k, v in call.shape.items()},
            other=base.TensorAddress(corner),
            copied_bytes=0,
        )
        for call in copies.copy(source, result, *views)
    ]


def _coordinates(tensor: Tensor, axes: range, sizes: Sequence[int]) -> _Coordinates:
    """Return the places of a block of some sizes."""
    require(0 < len(axes) <= _MAX_RANK, "over too many axes")
    steps, width = element_strides(tensor.dims), np.dtype(tensor.dtype).itemsize
    limits = tuple(tensor.dims[axis] - size for axis, size in zip(axes, sizes, strict=True))
    require(min(limits) >= 0)
    return _Coordinates(len(axes), limits, tuple(steps[axis] * width for axis in axes))


def _index_type(indices: Tensor) -> str:
    require(indices.dtype in ("int16", "int32", "int64"), f"with indices of {indices.dtype}")
    return c_name(indices.dtype)

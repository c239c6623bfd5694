"""Lower both resizes. The rows and columns that each output pixel reads are found at build time."""

import numpy as np

from profiler_cli.devices.mcu.codegen import base
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.graph.ir.model import Node

#: An integer weight of 1.
_ONE = 1024


def resize(node: Node, stored: StoredTensors, kernels: str) -> list[base.KernelCall]:
    """Lower RESIZE_NEAREST_NEIGHBOR or RESIZE_BILINEAR."""
    source, result = node.input(0), node.output()
    (batches, height, width, depth), (_, out_height, out_width, _) = source.dims, result.dims
    base.require(source.size and result.dims[::3] == (batches, depth))
    kernel = base.CFunction("mprof_resize_nearest", "mprof_index.h", "mprof_sizes")
    if node.op == "RESIZE_NEAREST_NEIGHBOR":
        sources, depth = _nearest, depth * np.dtype(source.dtype).itemsize
    else:
        sources = _float_neighbours if source.dtype in ("float32", "uint8") else _integer_neighbours
        kernel = kernel._replace(
            name="mprof_resize_bilinear", arguments=(base.c_name(source.dtype),)
        )
    table = np.concatenate([sources(node, height, out_height), sources(node, width, out_width)])
    shape = {"batches": batches, "height": height, "width": width, "depth": depth}
    shape |= {"out_height": out_height, "out_width": out_width}
    return [base.call_of(kernel, shape, result, source, table=table, work=8 * result.size)]


def _ratio(node: Node, size: int, count: int) -> tuple[int, int]:
    return (size - 1, count - 1) if node.integer("align_corners") and count > 1 else (size, count)


def _places(node: Node, size: int, count: int) -> base.Array:
    above, below = map(np.float32, _ratio(node, size, count))
    centres = np.arange(count, dtype=np.float32) + np.float32(
        node.integer("half_pixel_centers") / 2
    )
    return centres * (above / below)


def _nearest(node: Node, size: int, count: int) -> base.Array:
    places = _places(node, size, count).astype(np.float64) + node.integer("align_corners") / 2
    return np.minimum(places.astype(np.int32), size - 1)


def _float_neighbours(node: Node, size: int, count: int) -> base.Array:
    places = _places(node, size, count) - np.float32(node.integer("half_pixel_centers") / 2)
    before, after = np.clip([np.floor(places), np.ceil(places)], 0, size - 1)
    return np.column_stack(
        [before, after, (places - before).view(np.int32).astype(np.float64)]
    ).astype(np.int32)


def _integer_neighbours(node: Node, size: int, count: int) -> base.Array:
    above, below = _ratio(node, size, count)
    step = (_ONE * above + below // 2) // below
    places = step * np.arange(count) + (step // 2 - _ONE // 2) * node.integer("half_pixel_centers")
    before, after = np.clip([places // _ONE, -(-places // _ONE)], 0, size - 1)
    return np.column_stack([before, after, places - _ONE * before]).astype(np.int32)

"""The ways in which a kernel can be computed, each with its arithmetic and its traffic."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from profiler_cli.estimation.kernels import Kernel, Product, has_channels_last
from profiler_cli.graph.dtypes import BITS
from profiler_cli.graph.model import Node

ELEMENT_BYTES = {dtype: bits // 8 for dtype, bits in BITS.items()}
#: By the side of an output tile, the operations that transform one channel of a tile on the way
#: in and on the way out. Each is a 1-D transform of its rows and then of its columns: 8 of 4
#: operations and 6 of 4 for 2x2, and 12 of 13 and 10 of 10 for 4x4.
_WINOGRAD_TRANSFORMS = {2: (32, 24), 4: (156, 100)}


@dataclass(frozen=True, slots=True)
class Way:
    """What a kernel costs by one algorithm, over all its repeats."""

    algorithm: str | None
    #: Arithmetic at the rate of the kernel's family.
    flops: float
    #: Bytes read and written, in the kernel's own type.
    traffic_bytes: float
    launches: int
    #: Arithmetic that matrix units cannot do.
    other_flops: float = 0


def ways(kernel: Kernel, allowed: Collection[str]) -> list[Way]:
    """List the allowed ways to compute a kernel. There is always one."""
    traffic_bytes = (kernel.bytes_read or 0) + (kernel.bytes_written or 0)
    plain = Way(None, kernel.flops or 0, traffic_bytes, kernel.repeats)
    product = kernel.product
    if kernel.family not in ("convolution", "depthwise"):
        return [plain]
    direct = replace(plain, algorithm="direct")
    if kernel.family == "depthwise" or product is None:
        return [direct]
    found = [direct] if "direct" in allowed else []
    if "gemm" in allowed:
        found.append(_gemm(kernel, product, plain))
    if "winograd" in allowed and _suits_winograd(kernel, product):
        found += (_winograd(kernel, product, plain, side) for side in _WINOGRAD_TRANSFORMS)
    return found


def _gemm(kernel: Kernel, product: Product, plain: Way) -> Way:
    """Copy each output pixel's window into a row of a buffer, and read that back: im2col."""
    if set(product.window + product.strides) == {1}:  # the input is that matrix already
        return replace(plain, algorithm="gemm")
    elements = kernel.repeats * product.count * product.rows * product.depth
    traffic_bytes = plain.traffic_bytes + 2 * elements * ELEMENT_BYTES[kernel.dtype]
    return Way("gemm", plain.flops, traffic_bytes, 2 * kernel.repeats)


def _suits_winograd(kernel: Kernel, product: Product) -> bool:
    node = kernel.lead.node
    dilations = node.integers("dilations") or tuple(
        node.integer(f"dilation_{axis}_factor", 1) for axis in "hw"
    )
    is_dense = set(product.strides + dilations) == {1}
    # The transforms' results do not fit in eight bits.
    return product.window == (3, 3) and is_dense and kernel.dtype != "int8"


def _winograd(kernel: Kernel, product: Product, plain: Way, side: int) -> Way:
    """Transform overlapping tiles, multiply them point by point, and transform them back."""
    height, width = _output_size(kernel.lead.node)
    images = kernel.repeats * product.count * product.rows / (height * width)
    tiles = images * math.ceil(height / side) * math.ceil(width / side)
    points = (side + 2) ** 2
    inward, outward = _WINOGRAD_TRANSFORMS[side]
    macs = tiles * points * product.channels * product.columns
    # Both transformed tensors are written and read again, and each 3x3 filter grows to a tile.
    elements = 2 * tiles * points * (product.channels + product.columns)
    extra_bytes = elements * ELEMENT_BYTES[kernel.dtype] + kernel.weight_bytes * (points / 9 - 1)
    return Way(
        algorithm="winograd",
        flops=plain.flops - 2 * (kernel.macs or 0) + 2 * macs,
        traffic_bytes=plain.traffic_bytes + extra_bytes,
        launches=3 * kernel.repeats,
        other_flops=tiles * (inward * product.channels + outward * product.columns),
    )


def _output_size(node: Node) -> tuple[int, ...]:
    return node.output().dims[1:3] if has_channels_last(node) else node.output().dims[2:]

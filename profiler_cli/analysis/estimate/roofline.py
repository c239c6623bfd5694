"""A kernel's time from a data sheet: the longer of its arithmetic and its traffic."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.cost.recurrent import sequence_length
from profiler_cli.analysis.estimate.kernels import Kernel, Product, has_channels_last
from profiler_cli.analysis.hardware.datasheet import DataSheet
from profiler_cli.core.record import LayerEstimate, Limit
from profiler_cli.graph.ir.dtypes import BITS

ELEMENT_BYTES = {dtype: bits // 8 for dtype, bits in BITS.items()}
#: By the side of an output tile, the operations that transform one channel of a tile on the way
#: in and on the way out. Each is a 1-D transform of its rows and then of its columns: 8 of 4
#: operations and 6 of 4 for 2x2, and 12 of 13 and 10 of 10 for 4x4.
_WINOGRAD_TRANSFORMS = {2: (32, 24), 4: (156, 100)}
#: The types whose rate is taken for one that a sheet lacks, the likeliest first.
_FALLBACK_TYPES = {
    "float64": ("float32", "float16", "bfloat16", "int8"),
    "float32": ("float64", "float16", "bfloat16", "int8"),
    "bfloat16": ("float32", "float16", "float64", "int8"),
    "float16": ("float32", "bfloat16", "float64", "int8"),
    "int8": ("float16", "float32", "bfloat16", "float64"),
}
#: Integer activations that count as int8, unless a sheet has a rate for them.
_OTHER_INTEGERS = ("uint8", "int16")


@dataclass(frozen=True, slots=True)
class AlgorithmCost:
    """What a kernel costs by one algorithm, over all its repeats."""

    algorithm: str | None
    #: Arithmetic at the rate of the kernel's family.
    flops: float
    #: Bytes read and written, in the kernel's own type.
    traffic_bytes: float
    launches: int
    #: Arithmetic that matrix units cannot do.
    other_flops: float = 0


def algorithm_costs(kernel: Kernel, allowed: Collection[str]) -> list[AlgorithmCost]:
    """List a kernel's cost by each allowed algorithm. There is always at least one."""
    plain = AlgorithmCost(None, kernel.flops or 0, kernel.traffic_bytes, kernel.repeats)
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


def _gemm(kernel: Kernel, product: Product, plain: AlgorithmCost) -> AlgorithmCost:
    """Copy each output pixel's window into a row of a buffer, and read that back: im2col."""
    if set(product.window + product.strides) == {1}:  # the input is that matrix already
        return replace(plain, algorithm="gemm")
    elements = kernel.repeats * product.count * product.rows * product.depth
    traffic_bytes = plain.traffic_bytes + 2 * elements * ELEMENT_BYTES[kernel.dtype]
    return AlgorithmCost("gemm", plain.flops, traffic_bytes, 2 * kernel.repeats)


def _suits_winograd(kernel: Kernel, product: Product) -> bool:
    node = kernel.lead.node
    dilations = node.integers("dilations") or tuple(
        node.integer(f"dilation_{axis}_factor", 1) for axis in "hw"
    )
    is_dense = set(product.strides + dilations) == {1}
    # The transforms' results do not fit in eight bits.
    return product.window == (3, 3) and is_dense and kernel.dtype != "int8"


def _winograd(kernel: Kernel, product: Product, plain: AlgorithmCost, side: int) -> AlgorithmCost:
    """Transform overlapping tiles, multiply them point by point, and transform them back."""
    dims = kernel.lead.node.output().dims
    height, width = dims[1:3] if has_channels_last(kernel.lead.node) else dims[2:]
    images = kernel.repeats * product.count * product.rows / (height * width)
    tiles = images * math.ceil(height / side) * math.ceil(width / side)
    points = (side + 2) ** 2
    inward, outward = _WINOGRAD_TRANSFORMS[side]
    macs = tiles * points * product.channels * product.columns
    # Both transformed tensors are written and read again, and each 3x3 filter grows to a tile.
    elements = 2 * tiles * points * (product.channels + product.columns)
    extra_bytes = elements * ELEMENT_BYTES[kernel.dtype] + kernel.weight_bytes * (points / 9 - 1)
    return AlgorithmCost(
        algorithm="winograd",
        flops=plain.flops - 2 * (kernel.macs or 0) + 2 * macs,
        traffic_bytes=plain.traffic_bytes + extra_bytes,
        launches=3 * kernel.repeats,
        other_flops=tiles * (inward * product.channels + outward * product.columns),
    )


@dataclass(frozen=True, slots=True)
class RooflineBound:
    """A kernel's time over all its repeats."""

    #: At the peak rates, with no launch and no scratch buffer, by the quickest allowed algorithm.
    ideal_ms: float
    expected_ms: float
    low_ms: float
    high_ms: float
    #: The largest part of the expected time.
    bound: Limit
    #: For a convolution: `direct`, `gemm` or `winograd`.
    algorithm: str | None = None
    #: A warning.
    note: str | None = None


@dataclass(frozen=True, slots=True)
class _Demand:
    """One algorithm's time at the peak rates."""

    cost: AlgorithmCost
    compute_s: float
    memory_s: float

    def parts_s(self, compute: float, memory: float, launch_s: float) -> dict[Limit, float]:
        return {
            "compute": self.compute_s / compute,
            "memory": self.memory_s / memory,
            "launch": self.cost.launches * launch_s,
        }

    def time_ms(self, compute: float, memory: float, launch_s: float) -> float:
        parts = self.parts_s(compute, memory, launch_s)
        return 1000 * (max(parts["compute"], parts["memory"]) + parts["launch"])


def roofline(
    kernel: Kernel, sheet: DataSheet, threads: int | None, dtype: str | None = None
) -> RooflineBound:
    """Estimate a kernel whose work is known. `dtype` takes the place of a float kernel's type."""
    if kernel.family == "view":
        return RooflineBound(0.0, 0.0, 0.0, 0.0, "launch")
    wanted = dtype if dtype and kernel.dtype != "int8" else kernel.dtype
    types: tuple[str, ...] = wanted, *_FALLBACK_TYPES[wanted], *_OTHER_INTEGERS
    if kernel.input_dtype in _OTHER_INTEGERS and kernel.input_dtype in sheet.peaks:
        types = (kernel.input_dtype,)
    rated = next(each for each in types if each in sheet.peaks)
    rate, other_rate = (sheet.peak(rated, family, threads) for family in (kernel.family, "other"))
    byte_s = ELEMENT_BYTES[wanted] / ELEMENT_BYTES[kernel.dtype] / sheet.bandwidth_bytes_per_s
    costs = algorithm_costs(kernel, sheet.convolutions)
    if kernel.family == "recurrent" and sheet.processor == "gpu":
        # Each time step waits for the one before it, so it is a launch of its own.
        steps = sequence_length(kernel.lead.node)
        costs = [replace(cost, launches=cost.launches * steps) for cost in costs]
    demands = [
        _Demand(
            cost, cost.flops / rate + cost.other_flops / other_rate, cost.traffic_bytes * byte_s
        )
        for cost in costs
    ]
    compute, memory, launch = sheet.compute_share, sheet.memory_share, sheet.launch_s
    usual = compute.expected, memory.expected, launch.expected
    chosen = min(demands, key=lambda demand: demand.time_ms(*usual))
    parts = chosen.parts_s(*usual)
    # A good kernel keeps its scratch on the chip, so only the operands are sure to move.
    operands_s = kernel.traffic_bytes * byte_s
    return RooflineBound(
        ideal_ms=1000 * max(min(demand.compute_s for demand in demands), operands_s),
        expected_ms=chosen.time_ms(*usual),
        low_ms=min(each.time_ms(compute.high, memory.high, launch.low) for each in demands),
        high_ms=chosen.time_ms(compute.low, memory.low, launch.high),
        bound=max(parts, key=parts.__getitem__),
        algorithm=chosen.cost.algorithm,
        note=_note(sheet, threads, types[0], rated),
    )


def _note(sheet: DataSheet, threads: int | None, wanted: str, rated: str) -> str | None:
    notes = []
    if rated != wanted:
        notes.append(
            f"The data sheet gives the {sheet.processor} no rate for {wanted}, "
            f"so its rate for {rated} was used."
        )
    if threads and sheet.cores and threads > sheet.cores:
        notes.append(f"The data sheet has {sheet.cores} cores, so more threads add no speed.")
    return " ".join(notes) or None


@dataclass(frozen=True, slots=True)
class Prediction:
    """A row for each kernel, and warnings."""

    rows: list[LayerEstimate]
    notes: list[str]


def from_sheet(
    kernels: Sequence[Kernel], sheet: DataSheet | None, threads: int | None
) -> Prediction:
    """Apply the roofline. With no sheet, only the kernels that take no time get an estimate."""
    rows, notes = [], []
    for kernel in kernels:
        row = LayerEstimate(kernel.lead.name, kernel.op, kernel.places, None)
        if kernel.family == "view":
            row = replace(row, expected_ms=0.0, low_ms=0.0, high_ms=0.0, ideal_ms=0.0)
        elif kernel.is_known and sheet:
            found = roofline(kernel, sheet, threads)
            row = replace(row, expected_ms=found.expected_ms, ideal_ms=found.ideal_ms)
            row = replace(row, low_ms=found.low_ms, high_ms=found.high_ms)
            row = replace(row, bound=found.bound, algorithm=found.algorithm)
            if found.note:
                notes.append(found.note)
        rows.append(row)
    return Prediction(rows, list(dict.fromkeys(notes)))

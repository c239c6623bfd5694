"""Count how often a call goes through each loop of its kernel, and what it reads from the flash."""

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, cast

from profiler_cli.devices.mcu.codegen.base import KernelCall
from profiler_cli.devices.mcu.codegen.operators.dsp_packing import (
    BLOCK_MIN_PIXELS,
    depthwise_block_channels,
)
from profiler_cli.devices.mcu.codegen.specializing import KernelCopy

#: The name of some code, and the trips of each of its loops, from the outermost in.
Trips = tuple[str, tuple[float, ...]]
#: For a kernel with many arguments, those that bear on its speed.
_MAIN_ARGUMENTS = {"convolve": (0, 1, 5, 6), "dsp_summed": (), "combine": (0, 1, 2)}
#: The members that shape the inner loops of some kernel.
_INNER_FIELDS = ("depth rows columns", "sizes[3] steps[3] other_steps[3]", "bytes")


class WeightReads(NamedTuple):
    """How a call reads its weights."""

    #: Counting each time that a weight is read.
    total_bytes: float = 0
    #: If not in order, it reads some runs that lie a stride apart, and then the runs beside them.
    run_bytes: float = math.inf
    runs: int = 1
    stride_bytes: int = 0


class CallWork(NamedTuple):
    """What decides the time of one call."""

    layer: int
    parts: tuple[Trips, ...]
    #: A rough count of instructions, for a kernel that has no costs of its own.
    rough_instructions: int
    #: Calls with equal values run the same code, or read the same constants.
    code: Hashable
    constants: Hashable
    constant_bytes: int
    reads: WeightReads
    #: The products that it computes.
    macs: int


class _WindowCounts(NamedTuple):
    pixels: int
    #: Those whose window reaches the padding.
    border_pixels: int
    #: The rows and the positions of all windows, without those on the padding.
    rows: int
    positions: int


def describe_call(layer: int, call: KernelCall, copy: KernelCopy, constants: Hashable) -> CallWork:
    """Return the work of a call, which runs in some copy of its kernel."""
    name = call.kernel.name.removeprefix("mprof_")
    key = " ".join([name, *_variant(name, call, call.shape), _knowledge(copy)])
    parts = [(key, (1, *_LOOPS.get(name, _by_work)(call, call.shape)))]
    if call.routine:
        parts.append((call.routine.macro.lower(), _routine_trips(call, call.shape)))
    arrays = (array for array in (call.weights, call.table) if array is not None)
    sizes = sum(array.nbytes for array in arrays), _weights_read(call, call.shape)
    window = call.filters.window if call.filters else None
    macs = window.pixels * window.out_depth * window.taps if window else 0
    return CallWork(layer, tuple(parts), call.work, (copy, call.routine), constants, *sizes, macs)


def _variant(name: str, call: KernelCall, s: Any) -> list[str]:
    """Name what bears on a kernel's speed: its constant arguments, and the path that it takes."""
    arguments = call.kernel.arguments
    if name in _MAIN_ARGUMENTS:
        arguments = tuple(arguments[n] for n in _MAIN_ARGUMENTS[name])
    words = [str(word).lower().removeprefix("mprof_") for word in arguments]
    if name == "copy":
        return ["bytes" if s["bytes"] == 1 else "short" if s["bytes"] < 16 else "long"]
    if name not in ("convolve", "dsp_convolve"):
        return words
    if s["rows"] * s["columns"] == 1:
        return [*words, "point"]
    if name == "dsp_convolve":
        words = ["patches" if s["depth"] % 4 else "runs"]
    elif not _lanes(call):  # a compiler leaves out the loops over a run that cannot be long
        words.append(("tiny", "short", "long")[min(s["columns"] * s["depth"] // 4, 2)])
    return [*words, "padded" if _count_windows(s).border_pixels else "inside"]


def _knowledge(copy: KernelCopy) -> str:
    """Say how much of the shape the C compiler knows: all, the inner loop's part, or less."""
    if copy.is_own or copy.is_exact:
        return "own"
    known = {member for member, _ in copy.known}
    return "sized" if any(known >= set(fields.split()) for fields in _INNER_FIELDS) else "shared"


def _weights_read(call: KernelCall, s: Any) -> WeightReads:
    if call.filters is None or call.weights is None:
        return WeightReads()
    counts, name = _count_windows(s), call.kernel.name
    if name == "mprof_convolve":
        lanes, times = _lanes(call), counts.positions / (s["rows"] * s["columns"])
        if not 0 < lanes < s["out_depth"]:
            return WeightReads(times * call.weights.nbytes)
        width, taps = call.weights.itemsize, call.weights.size // s["out_depth"]
        return WeightReads(times * call.weights.nbytes, lanes * width, taps, s["out_depth"] * width)
    passes = counts.pixels
    if name == "mprof_dsp_convolve":
        passes = math.ceil(passes / 3)
    elif name == "mprof_dsp_depthwise" and passes >= BLOCK_MIN_PIXELS:
        passes = 1
    return WeightReads(passes * call.weights.nbytes)


def _lanes(call: KernelCall) -> int:
    """Return how many channels `mprof_convolve` sums at once, or 0 for one by one."""
    return cast(int, call.kernel.arguments[5])


def _count_windows(s: Any) -> _WindowCounts:
    down = _taps_inside(s, "height", "rows", "y", "top")
    across = _taps_inside(s, "width", "columns", "x", "left")
    whole = down.count(s["rows"]) * across.count(s["columns"])
    pixels = len(down) * len(across)
    counts = pixels, pixels - whole, sum(down) * len(across), sum(down) * sum(across)
    return _WindowCounts(*(s["batches"] * count for count in counts))


def _taps_inside(s: Any, size: str, taps: str, axis: str, margin: str) -> list[int]:
    """Count the taps that lie inside the image, for each position of a window along one axis."""
    offsets = [tap * s[f"dilation_{axis}"] - s[margin] for tap in range(s[taps])]
    starts = (n * s[f"stride_{axis}"] for n in range(s[f"out_{size}"]))
    return [sum(0 <= start + offset < s[size] for offset in offsets) for start in starts]


def _by_work(call: KernelCall, s: Any) -> tuple[float, ...]:
    return (call.work,)


def _general_convolution(call: KernelCall, s: Any) -> tuple[float, ...]:
    counts, depth = _count_windows(s), s["depth"] // s["groups"]
    lanes = _lanes(call)
    channels = math.ceil(s["out_depth"] / (lanes or 1))
    across = _taps_inside(s, "width", "columns", "x", "left")
    # The taps of each run in one row of windows. A run is a window's row, or one position in it.
    is_row_a_run = not lanes and s["groups"] == s["dilation_x"] == 1
    sizes = [depth * n for n in across] if is_row_a_run else [depth] * sum(across)
    # The loop over a run takes four taps at a time, and the rest one by one.
    left_over = sum(size % 4 for size in sizes)
    by_row = len(sizes), sum(size > 32 for size in sizes), sum(sizes) - left_over, left_over
    inner = counts.pixels, counts.rows, *(counts.rows / len(across) * n for n in by_row)
    return counts.pixels, *(channels * trips for trips in inner)


def _gathering(s: Any, counts: _WindowCounts) -> tuple[float, ...]:
    """Return the trips that copy windows' taps end to end, where they do not lie so."""
    has_window = s["rows"] * s["columns"] > 1
    rows = counts.pixels * s["rows"] * has_window
    border_rows = counts.border_pixels * s["rows"]
    dilated = rows * s["columns"] * (s["dilation_x"] > 1)
    return rows, rows * math.ceil(s["columns"] * s["depth"] / 4), border_rows, dilated


def _limiting(s: Any, counts: _WindowCounts) -> float:
    has_limits = (s["range"].low, s["range"].high) != (-128, 127)
    return float(counts.pixels * s["out_depth"] * has_limits)


def _dsp_convolution(call: KernelCall, s: Any) -> tuple[float, ...]:
    counts, positions = _count_windows(s), s["rows"] * s["columns"]
    threes, has_runs = math.ceil(counts.pixels / 3), positions > 1 and not s["depth"] % 4
    pointed = threes * positions * has_runs, counts.border_pixels * positions * has_runs
    gathered = (trips * (not has_runs) for trips in _gathering(s, counts))
    widened = threes * math.ceil(positions * s["depth"] / 4)
    # With a long routine, the code of one trip may not fit in the cache.
    assert call.routine
    _, head, _, unrolled, *_ = call.routine.arguments
    unrolled_quads = threes * max(head + unrolled - 4, 0)
    return threes, *pointed, *gathered, widened, unrolled_quads, _limiting(s, counts)


def _dsp_dense(call: KernelCall, s: Any) -> tuple[float, ...]:
    counts = _count_windows(s)
    return counts.pixels, *_gathering(s, counts), _limiting(s, counts)


def _dsp_summed(call: KernelCall, s: Any) -> tuple[float, ...]:
    pixels = _count_windows(s).pixels
    return pixels, pixels * s["out_depth"]


def _dsp_depthwise(call: KernelCall, s: Any) -> tuple[float, ...]:
    assert call.weights is not None
    counts, taps = _count_windows(s), s["rows"] * s["columns"]
    blocks = math.ceil(s["depth"] / depthwise_block_channels(taps))
    copied_words = call.weights.size * (counts.pixels >= BLOCK_MIN_PIXELS)
    by_block = 1, counts.pixels, counts.pixels * taps, counts.border_pixels * taps
    return *(blocks * trips for trips in by_block), copied_words, _limiting(s, counts)


def _routine_trips(call: KernelCall, s: Any) -> tuple[float, ...]:
    assert call.routine
    pixels, form = _count_windows(s).pixels, call.routine.arguments[-1]
    if call.kernel.name == "mprof_dsp_depthwise":
        taps, fours = s["rows"] * s["columns"], pixels * math.ceil(s["depth"] / 4)
        return (
            fours,
            fours * (taps // 2),
            fours * (taps % 2),
            fours * (form == 1),
            fours * (not form),
        )
    channels, head, trips, unrolled, is_fused, _ = call.routine.arguments
    quads, is_dense = head + trips * unrolled, call.kernel.name != "mprof_dsp_convolve"
    calls = pixels if is_dense else math.ceil(pixels / 3)
    pairs = calls * math.ceil(channels / 2)
    by_pair = 1, quads, quads * (not is_fused), form < 3, form == 1, not form
    code_size = head + unrolled  # the first trip has to fetch it
    if not is_dense:
        return *(pairs * n for n in by_pair), pairs * trips, code_size
    blocks, loops = math.ceil(channels / 6), channels // 6 * trips + bool(channels % 6) * quads
    by_call = calls * blocks, calls * blocks * quads, calls * loops
    return *(pairs * n for n in by_pair), *by_call, code_size, bool(channels % 6)


def _helium_convolution(call: KernelCall, s: Any) -> tuple[float, ...]:
    counts = _count_windows(s)
    fours = counts.pixels * math.ceil(s["out_depth"] / 4)
    vectors = math.ceil(s["rows"] * s["columns"] * s["depth"] / 16)
    return counts.pixels, *_gathering(s, counts), fours, fours * vectors


def _helium_depthwise(call: KernelCall, s: Any) -> tuple[float, ...]:
    counts, taps = _count_windows(s), s["rows"] * s["columns"]
    eights = counts.pixels * math.ceil(s["depth"] / 8)
    return counts.pixels, counts.pixels * taps, counts.border_pixels * taps, eights, eights * taps


def _pool(call: KernelCall, s: Any) -> tuple[float, ...]:
    counts = _count_windows(s)
    return counts.pixels, *(s["depth"] * n for n in (counts.pixels, counts.rows, counts.positions))


def _copy(call: KernelCall, s: Any) -> tuple[float, ...]:
    runs, size = math.prod(s["sizes"]), s["bytes"]
    by_run = (1, 0, 0, 0, 0) if size == 1 else (0, 1, size // 16, size % 16 // 4, size % 4)
    return runs / s["sizes"][3], *(runs * trips for trips in by_run)


def _pairs(call: KernelCall, s: Any) -> tuple[float, ...]:
    elements = math.prod(s["sizes"])
    return elements / s["sizes"][3], elements


def _int8_pairs(call: KernelCall, s: Any) -> tuple[float, ...]:
    runs, elements = _pairs(call, s)
    form = s["range"].form
    return runs, elements, elements * (form == "MPROF_ANY"), elements * (form != "MPROF_SATURATES")


def _rows(call: KernelCall, s: Any) -> tuple[float, ...]:
    return s["rows"], s["rows"] * s["depth"]


def _reduction(call: KernelCall, s: Any) -> tuple[float, ...]:
    outputs, elements = math.prod(s["kept"]), math.prod(s["reduced"])
    return outputs, outputs * elements / s["reduced"][2], outputs * elements


def _resizing(call: KernelCall, s: Any) -> tuple[float, ...]:
    pixels = s["batches"] * s["out_height"] * s["out_width"]
    return pixels, pixels * s["depth"]


_LOOPS: dict[str, Callable[[KernelCall, Any], tuple[float, ...]]] = {
    "convolve": _general_convolution,
    "dsp_convolve": _dsp_convolution,
    "dsp_dense": _dsp_dense,
    "dsp_depthwise": _dsp_depthwise,
    "dsp_summed": _dsp_summed,
    "helium_convolve": _helium_convolution,
    "helium_depthwise": _helium_depthwise,
    "pool": _pool,
    "copy": _copy,
    "fill": lambda call, s: divmod(s["count"], 32),
    "combine": _pairs,
    "reduce": _reduction,
    **dict.fromkeys(("add", "dsp_add", "helium_add", "multiply"), _int8_pairs),
    **dict.fromkeys(("by_rows", "normalize_floats"), _rows),
    **dict.fromkeys(("resize_nearest", "resize_bilinear"), _resizing),
}

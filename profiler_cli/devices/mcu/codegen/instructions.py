"""Estimate the instructions of a call, without running it.

A count is a sum over the trips of a kernel's loops. tests/devices/mcu/codegen/fit_costs.py fits
the cost of each trip to what QEMU counts, and `scripts/bench instructions` gives the error.
"""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any

from profiler_cli.devices.mcu.codegen.base import KernelCall
from profiler_cli.devices.mcu.codegen.specializing import KernelCopy

#: The instructions of one trip of each loop, by the kind of kernels and then by `cost_key`.
COSTS_FILE = Path(__file__).with_name("instruction_costs.json")
#: The pixels, channels and taps that one trip of each packed kernel's loops takes.
_BLOCKS = {
    "mprof_dsp_convolve": (3, 2, 4),
    "mprof_dsp_dense": (1, 4, 4),
    "mprof_dsp_depthwise": (1, 4, 1),
    "mprof_helium_convolve": (1, 4, 16),
    "mprof_helium_depthwise": (1, 8, 1),
}
#: For a kernel with no costs of its own: a call, and each unit of its rough work.
_USUAL_COSTS = (40.0, 1.0)


def count_instructions(call: KernelCall, copy: KernelCopy, kernels: str) -> float:
    """Return about how many instructions a call takes."""
    trips = count_trips(call)
    usual = _USUAL_COSTS[0] + _USUAL_COSTS[1] * call.work
    costs = _costs()[kernels].get(cost_key(copy))
    return sum(a * b for a, b in zip(costs, trips, strict=True)) if costs else usual


def cost_key(copy: KernelCopy) -> str:
    """Name a kernel with what bears on its speed: its types, and how much of its shape it knows."""
    kernel, words = copy.kernel, [copy.kernel.name.removeprefix("mprof_")]
    if kernel.name == "mprof_combine":
        words.append(str(kernel.arguments[2]).removeprefix("MPROF_").lower())
    if kernel.name == "mprof_convolve":
        source, *_, is_depthwise = kernel.arguments
        words += str(source).removeprefix("MPROF_").lower(), "depthwise" if is_depthwise else "full"
    return " ".join([*words, "own" if copy.is_own or copy.is_exact else "shared"])


def count_trips(call: KernelCall) -> list[float]:
    """Return how often a call goes through each loop of its kernel, from the outermost in."""
    s: Any = call.shape
    if call.kernel.name == "mprof_copy":
        runs = math.prod(s["sizes"])
        is_short = s["bytes"] == 1
        return [1, runs / s["sizes"][3], runs * is_short, runs * (not is_short), runs * s["bytes"]]
    if "groups" not in s or call.kernel.name == "mprof_pool":
        return [1, call.work]
    down, across = (
        _taps_inside(s, "height", "rows", "y", "top"),
        _taps_inside(s, "width", "columns", "x", "left"),
    )
    images, depth = s["batches"], s["depth"] // s["groups"]
    pixels = images * len(down) * len(across)
    if call.kernel.name == "mprof_convolve":  # it leaves out the taps on the padding
        rows = images * sum(down) * s["out_depth"]
        return [1, pixels, pixels * s["out_depth"], rows * len(across), rows * sum(across) * depth]
    pixel_block, channel_block, tap_block = _BLOCKS[call.kernel.name]
    border = pixels - images * down.count(s["rows"]) * across.count(s["columns"])
    taps, pixels = s["rows"] * s["columns"] * depth, math.ceil(pixels / pixel_block)
    outputs = pixels * math.ceil(s["out_depth"] / channel_block)
    products = outputs * math.ceil(taps / tap_block)
    widened, gathered = (
        pixels * taps * (pixel_block > 1),
        pixels * taps * (taps > depth) * (s["groups"] == 1),
    )
    unfused = products * (call.kernel.name in ("mprof_dsp_convolve", "mprof_dsp_dense"))
    return [1, pixels, widened, gathered, border * s["rows"], outputs, products, unfused]


def _taps_inside(s: Any, size: str, taps: str, axis: str, margin: str) -> list[int]:
    """Count the taps that lie inside the image, for each position of a window along one axis."""
    offsets = [tap * s[f"dilation_{axis}"] - s[margin] for tap in range(s[taps])]
    starts = (n * s[f"stride_{axis}"] for n in range(s[f"out_{size}"]))
    return [sum(0 <= start + offset < s[size] for offset in offsets) for start in starts]


@cache
def _costs() -> dict[str, dict[str, list[float]]]:
    costs: dict[str, dict[str, list[float]]] = json.loads(COSTS_FILE.read_text("utf-8"))
    return costs

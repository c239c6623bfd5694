"""Estimate the cycles of a compiled model on a board, without building or running it.

The core's cycles are the trips of the kernels' loops times their costs. The waits for weights
follow from the flash's timing. Other waits, for code and small tables, have costs of their own.
"""

import math
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from profiler_cli.analysis.hardware.flash_timing import FlashCache, FlashTiming
from profiler_cli.devices.mcu.codegen.costs import cost_of
from profiler_cli.devices.mcu.codegen.program import CProgram
from profiler_cli.devices.mcu.codegen.trips import CallWork, WeightReads
from profiler_cli.devices.mcu.spec import BoardSpec

#: The pipelines that have a table of cycles.
FITTED_PIPELINES = ("M0", "M0+", "M4", "M33", "M7")
#: A cache this large holds any kernel's code and tables, so it has no table of waits.
_LARGE_CACHE_BYTES = 4096
_TINY_CACHE_BYTES = 256
#: About the code that one call runs.
_CODE_BYTES = 640


class CallCycles(NamedTuple):
    """The estimate for one call."""

    core_cycles: float
    flash_wait_cycles: float


def has_fitted_cycles(spec: BoardSpec) -> bool:
    """Return whether the costs are the core's own cycles, and not a count of instructions."""
    return bool(spec.known_core and spec.known_core.pipeline in FITTED_PIPELINES)


def estimate_cycles(program: CProgram, spec: BoardSpec) -> list[CallCycles]:
    """Return the cycles of each of a program's calls."""
    flash, table = spec.flash_timing, waits_table(spec.flash_timing)
    found = []
    for call, waits in zip(program.work, predictable_waits(program.work, flash), strict=True):
        waits += flash.wait_states * cost_of(call, table) if table else 0
        found.append(CallCycles(_core_cycles(call, program.kernels, spec), waits))
    return found


def _core_cycles(call: CallWork, kernels: str, spec: BoardSpec) -> float:
    core, ratio = spec.known_core, spec.timing.cycles_per_instruction.expected
    assert core
    has_fpu = (spec.board.fpu or next(iter(core.cpus), "none")) != "none"
    # The portable kernels' costs are those of cores with no FPU, and the others' of cores with one.
    if "float32" in call.parts[0][0] and has_fpu == (kernels == "portable"):
        return ratio * cost_of(call, "dsp instructions" if has_fpu else "portable instructions")
    if has_fitted_cycles(spec):
        return cost_of(call, f"{core.pipeline} cycles")
    return ratio * cost_of(call, f"{kernels} instructions")


def waits_table(flash: FlashTiming) -> str | None:
    """Name the table of the flash that is most like this one. Its costs are for one wait state."""
    code_bytes = _size(flash.code_cache)
    if not flash.wait_states or code_bytes >= _LARGE_CACHE_BYTES:
        return None
    if code_bytes < _TINY_CACHE_BYTES:
        return "waits with no cache"
    if not flash.data_cache and not flash.is_unified:
        return "waits with a code cache"
    return f"waits with small caches of {'short' if flash.line_bytes < 16 else 'long'} lines"


def predictable_waits(calls: Sequence[CallWork], flash: FlashTiming) -> Iterator[float]:
    """Yield each call's waits for its weights, and behind a large cache for its code and tables."""
    code_cache = _Cache(_size(flash.code_cache))
    data_cache = code_cache if flash.is_unified else _Cache(_size(flash.data_cache))
    is_large = code_cache.size_bytes >= _LARGE_CACHE_BYTES
    # Prefetching hides the waits for what is read in order.
    in_order = 0 if flash.is_unified and flash.has_prefetch else flash.sequential_wait_states

    def waits(call: CallWork) -> float:
        code = _CODE_BYTES if is_large and not code_cache.use(call.code, _CODE_BYTES) else 0
        is_cached = data_cache.use(call.constants, call.constant_bytes)
        reads = call.reads
        once = call.constant_bytes if (is_large or reads.total_bytes) and not is_cached else 0
        if call.constant_bytes <= data_cache.size_bytes or not reads.total_bytes:
            return (code + once) / flash.line_bytes * in_order
        is_whole = is_large and _holds_runs(flash.data_cache or flash.code_cache, reads)
        run_bytes = flash.line_bytes if is_whole else min(reads.run_bytes, flash.line_bytes)
        each = in_order if reads.run_bytes > 4 * flash.line_bytes else flash.wait_states
        return code / flash.line_bytes * in_order + reads.total_bytes / run_bytes * each

    for call in calls:  # the inference before has warmed the caches
        waits(call)
    return map(waits, calls)


def _holds_runs(cache: FlashCache | None, reads: WeightReads) -> bool:
    """Return whether a cache keeps the runs' lines until the runs beside them are read."""
    assert cache
    # Runs that are a power of two apart share few of the cache's sets.
    spacing = math.gcd(reads.stride_bytes, cache.size_bytes // cache.ways)
    return reads.runs <= cache.size_bytes // max(spacing, cache.line_bytes)


def _size(cache: FlashCache | None) -> int:
    return cache.size_bytes if cache else 0


class _Cache:
    """Keeps whole arrays, and drops the least recently used."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes, self._held_bytes = size_bytes, 0
        self._held: OrderedDict[Hashable, int] = OrderedDict()

    def use(self, key: Hashable, size_bytes: int) -> bool:
        """Return whether an array was there."""
        was_held = key in self._held
        self._held_bytes += size_bytes - self._held.pop(key, 0)
        self._held[key] = size_bytes
        while self._held_bytes > self.size_bytes:
            self._held_bytes -= self._held.popitem(last=False)[1]
        return was_held

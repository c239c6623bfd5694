"""Estimate each layer of a TFLite model on a board, from the calls that mprof's C makes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from profiler_cli.analysis.cost.layers import outermost_layers
from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.analysis.hardware.datasheet import UncertainValue
from profiler_cli.analysis.hardware.device_files import DeviceFile
from profiler_cli.core.record import LayerEstimate
from profiler_cli.devices.mcu.codegen.costs import cost_of
from profiler_cli.devices.mcu.codegen.lowering import UnsupportedModelError
from profiler_cli.devices.mcu.codegen.program import CProgram, generate
from profiler_cli.devices.mcu.cores import Architecture
from profiler_cli.devices.mcu.cycle_estimate import estimate_cycles, has_fitted_cycles
from profiler_cli.devices.mcu.deployments import ModelSizer
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.graph.ir.model import Model

#: How far the estimate may be from the simulator, beside that one's own error.
_OWN_ERROR = 0.05


def has_cycle_model(entry: DeviceFile) -> bool:
    """Return whether a device is a board whose core and memory are known well enough."""
    spec = BoardSpec.of(entry)
    has_memory = spec.board.flash_timing or spec.board.qemu
    return bool(entry.is_board and spec.known_core and has_memory and not entry.has_own_sheet)


def compiled_for(entry: DeviceFile, sizer: ModelSizer) -> CProgram | None:
    """Return the model's C for a board, if its core is known and the model compiles."""
    if (core := BoardSpec.of(entry).known_core) is None:
        return None
    try:
        return sizer.programs([core.kernels])[0]
    except UnsupportedModelError:
        return None


def counted_instructions(program: CProgram, entry: DeviceFile) -> int | None:
    """Return an estimate of the instructions, where the costs are this architecture's."""
    is_known = (
        program.kernels != "portable" or BoardSpec.of(entry).architecture is Architecture.RV32
    )
    return program.instructions if is_known else None


def from_cycle_model(
    kernels: Sequence[Kernel], program: CProgram, entry: DeviceFile
) -> list[LayerEstimate]:
    """Return a row for each layer that the board runs. A loop's row includes its body."""
    spec, totals = BoardSpec.of(entry), np.zeros((len(program.layers), 3))
    for call, found in zip(program.work, estimate_cycles(program, spec), strict=True):
        totals[call.layer, :2] += found
    if program.kernels != "portable":
        totals[:, 2] = _layer_instructions(program)
    by_place = {p: each for k in kernels for p, each in zip(k.places, k.layers, strict=True)}
    layers = outermost_layers([by_place[place] for place in sorted(by_place)])
    ms_per_cycle, rows = 1000 / (spec.clock_hz or 1), []
    for (layer, members), (core, waits, instructions) in zip(layers, totals.tolist(), strict=True):
        cycles, spread = core + waits, _spread(spec, waits / (core + waits or 1))
        fewest = min(instructions * spec.timing.min_cycles_per_instruction, cycles)
        ends = cycles, max(cycles * spread.low, fewest), cycles * spread.high
        expected_ms, low_ms, high_ms = (end * ms_per_cycle for end in ends)
        rows.append(
            LayerEstimate(
                layer.name,
                layer.node.op,
                tuple(members),
                expected_ms,
                low_ms,
                high_ms,
                bound=None if not cycles else "memory" if waits > core else "compute",
                cycles=round(cycles),
            )
        )
    return rows


def without_dead_work(
    rows: Sequence[LayerEstimate], kernels: Sequence[Kernel], model: Model, program: CProgram
) -> Iterator[LayerEstimate]:
    """Scale each kernel's row, which counts every channel, to the channels that the C computes."""
    kept, whole = map(
        _layer_instructions, (program, generate(model, program.kernels, prunes=False))
    )
    scales = {n: a / b for n, a, b in zip(program.layers, kept, whole, strict=True) if b}
    for row, kernel in zip(rows, kernels, strict=True):
        scale = scales.get(kernel.lead.node, 1) if kernel.product else 1
        times = row.expected_ms, row.low_ms, row.high_ms, row.ideal_ms
        expected, low, high, ideal = (ms and ms * scale for ms in times)
        yield replace(row, expected_ms=expected, low_ms=low, high_ms=high, ideal_ms=ideal)


def _layer_instructions(program: CProgram) -> list[float]:
    totals = [0.0] * len(program.layers)
    for call in program.work:
        totals[call.layer] += cost_of(call, f"{program.kernels} instructions")
    return totals


def _spread(spec: BoardSpec, flash_wait_fraction: float) -> UncertainValue:
    if not has_fitted_cycles(spec):
        return spec.timing.cycles_per_instruction.relative
    tolerance = spec.tolerance(flash_wait_fraction) + _OWN_ERROR
    return UncertainValue(1 - tolerance, 1, 1 + tolerance)

"""Fit the costs of the kernels' loops to what the simulator and QEMU count for random layers.

After a kernel or the cycle model has changed, run `python -m tests.devices.mcu.codegen.fit_costs`.
"""

import contextlib
import json
import tempfile
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from profiler_cli.analysis.hardware.device_files import find_device_file
from profiler_cli.devices.mcu.codegen.costs import COSTS_FILE
from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.devices.mcu.cycle_estimate import predictable_waits, waits_table
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.layers import random_values
from tests.devices.mcu.codegen.usual_layers import models
from tests.support.boards import image_for, layers_in_simulator, on_board

#: Each board whose firmware is built, and the boards whose core and flash it then runs with.
SIMULATED = {
    "qemu-m0": ("qemu-m0", "nucleo-g0b1re"),
    "qemu-m4": ("nucleo-l4r5zi", "nucleo-f401re", "nrf52840-dk"),
    "qemu-m33": ("qemu-m33",),
    "qemu-m7": ("qemu-m7",),
}
IN_QEMU = {"qemu-m55": "helium", "qemu-rv32": "portable"}


def with_timing_of(spec, name):
    """Give a board another's core and flash, with the caches on and its own prefetching."""
    other = BoardSpec.of(find_device_file(name))
    flash = other.flash_timing
    code, data = (c and replace(c, switch=None) for c in (flash.code_cache, flash.data_cache))
    switch = flash.prefetch_switch
    is_on = bool(switch) and any(
        step.address == switch.register and step.value >> switch.bit & 1
        for step in other.board.setup
    )
    caches = {"code_cache": code, "data_cache": data}
    flash = replace(flash, **caches, has_prefetch=is_on, prefetch_switch=None)
    hardware = replace(spec.hardware, clusters=other.hardware.clusters)
    return replace(spec, board=replace(spec.board, flash_timing=flash), hardware=hardware)


def by_layer(program, values):
    totals = np.zeros(len(program.layers))
    np.add.at(totals, [call.layer for call in program.work], list(values))
    return totals


def observations(path):
    """Yield each table, the model's program, each layer's cost, and what its error is held to."""
    model, rng = read_model(path), np.random.default_rng(0)
    inputs = [random_values(rng, t.dims, t.dtype) for t in model.graph.inputs]
    # With no FPU a product with 0 is quick, and half of what a ReLU gives is 0.
    inputs = [x * (rng.random(x.shape) < 0.5) if x.dtype == np.float32 else x for x in inputs]
    for device, kernels in IN_QEMU.items():
        counts = np.array(on_board(device, path, [inputs], per_op=True).layers)
        yield f"{kernels} instructions", generate(model, kernels), counts - counts[-1], counts
    for device, timings in SIMULATED.items():
        spec, image = image_for(device, path)
        program = generate(model, spec.kernels)
        for name in timings:
            timed = with_timing_of(spec, name)
            counts = np.array(layers_in_simulator(timed, image, inputs), float)
            instructions, cycles, _, waits = (counts - counts[-1]).T
            if name == "nucleo-l4r5zi":
                yield "dsp instructions", program, instructions, counts[:, 0]
            yield f"{timed.known_core.pipeline} cycles", program, cycles - waits, counts[:, 1]
            if table := waits_table(flash := timed.flash_timing):
                rest = waits - by_layer(program, predictable_waits(program.work, flash))
                yield table, program, rest / flash.wait_states, counts[:, 1]


def fitted(observed):
    """Return the costs with the least relative error, of which none is below zero."""
    trips = []
    for program, costs, _ in observed:
        layers = [defaultdict(float) for _ in costs]
        for call in program.work:
            for key, counts in call.parts:
                for loop, count in enumerate(counts):
                    layers[call.layer][key, loop] += count
        trips += layers
    costs, scales = (np.concatenate([each[n] for each in observed]) for n in (1, 2))
    columns = sorted({column for layer in trips for column in layer})
    matrix = np.array([[layer.get(column, 0) for column in columns] for layer in trips])
    solution, _ = nnls(matrix / scales[:, None], costs / scales, maxiter=1_000_000)
    by_key = defaultdict(list)
    for (key, _), cost in zip(columns, solution, strict=True):
        by_key[key].append(float(f"{cost:.3g}") or 0)
    return by_key


def write_costs(observed):
    text = json.dumps({table: fitted(observed[table]) for table in sorted(observed)})
    lines = text.replace("], ", "],\n    ").replace(": {", ": {\n    ").replace("}, ", "},\n ")
    COSTS_FILE.write_text(lines + "\n")


if __name__ == "__main__":
    observed = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for path in models():
            for table, *observation in observations(path):
                observed[table].append(observation)
    write_costs(observed)

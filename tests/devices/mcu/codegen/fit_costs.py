"""Fit the instructions of the kernels' loops to QEMU's counts for random layers.

After a kernel has changed, run `python -m tests.devices.mcu.codegen.fit_costs`.
"""

import contextlib
import json
import tempfile
from collections import defaultdict

import numpy as np
from scipy.optimize import nnls

from profiler_cli.devices.mcu.codegen import instructions
from profiler_cli.devices.mcu.codegen.arena import plan_arena
from profiler_cli.devices.mcu.codegen.call_kinds import CallKinds
from profiler_cli.devices.mcu.codegen.lowering import RESET, lower_model
from profiler_cli.devices.mcu.codegen.specializing import copies_for
from profiler_cli.devices.mcu.codegen.stored import StoredTensors
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.layers import Layers
from tests.support.boards import on_board

DEVICES = {"dsp": "qemu-m4", "helium": "qemu-m55", "portable": "qemu-rv32"}


class UsualLayers(Layers):
    """Layers of the sizes that networks and their tiles have."""

    def _channels(self):
        return self.rng.choice([8, 16, 24, 32, 48, 64, 96, 144])

    def _image(self):
        return [1, self.rng.choice([1, 2, 3, 4, 8, 14]), self.rng.choice([4, 7, 12, 24])]

    def _activation(self):
        return {"fusedActivationFunction": self.rng.choice([0, 1])}

    def _scale(self, dtype=None):
        return 0.02, {"int8": -128}.get(dtype or self.dtype, 0)

    def filter(self, is_depthwise):
        (_, height, width), depth, stride = (
            self._image(),
            self._channels(),
            self.rng.choice([1, 1, 2]),
        )
        side = 3 if is_depthwise else self.rng.choice([1, 1, 3])
        depth = self.rng.choice([3, 8, 16, 32]) if side == 3 and not is_depthwise else depth
        stride, is_valid = stride if side > 1 else 1, height > 2 and self.rng.random() < 0.5
        sizes = (-(-(size - (side - 1) * is_valid) // stride) for size in (height, width))
        after = [1, *sizes, depth if is_depthwise else self._channels()]
        fields = {
            "padding": int(is_valid),
            "strideH": stride,
            "strideW": stride,
        } | self._activation()
        names = ("DEPTHWISE_CONV_2D", "DepthwiseConv2D") if is_depthwise else ("CONV_2D", "Conv2D")
        filters = ((1, 3, 3, depth), 3) if is_depthwise else ((after[3], side, side, depth), 0)
        return self._weighted(*names, [1, height, width, depth], *filters, after, fields)

    def dense_layer(self):
        depth, units = self._channels() * self.rng.choice([1, 4]), self._channels()
        shapes = [1, depth], (units, depth), 0, [1, units]
        return self._weighted("FULLY_CONNECTED", "FullyConnected", *shapes, self._activation())

    def cut(self):
        after = [*self._image(), self.rng.choice([3, self._channels()])]
        if self.rng.random() < 0.2:
            return self._moved("TRANSPOSE", [1, after[3], *after[1:3]], [[0, 2, 3, 1]], after)
        before = np.add(after, self.rng.choice([[0, 1, 0, 0], [0, 0, 2, 0], [0, 0, 0, 8]])).tolist()
        return self._moved("SLICE", before, [[0] * 4, after], after)

    def sum(self):
        return self.binary("ADD", [[1, self.rng.choice([32, 56, 128]), 32]] * 2)


def usual_layers(seed, dtype):
    b = UsualLayers(seed, dtype)
    outputs = [b.filter(n % 3 == 0) for n in range(45)]
    outputs += (method() for method in [b.cut] * 12 + [b.dense_layer] * 6 + [b.sum] * 2)
    return b.returns(*outputs).save()


def trips_by_layer(path, kernels):
    model = read_model(path)
    stored = StoredTensors(model)
    steps = plan_arena(lower_model(model, stored, kernels), model.graph, CallKinds(stored)).steps
    layers = defaultdict(lambda: defaultdict(float))
    for (layer, call), copy in zip(steps, copies_for([step.call for step in steps]), strict=True):
        for loop, trips in enumerate(instructions.count_trips(call) if layer != RESET else ()):
            layers[layer][instructions.cost_key(copy), loop] += trips
    return layers


def fitted(kernels):
    """Return the costs with the least relative error, of which none is below zero."""
    trips, counts = [], []
    for seed, dtype in enumerate(["int8"] * 6 + ["uint8", "int16", "float32"] * 2):
        path = usual_layers(seed, dtype)
        counted = on_board(DEVICES[kernels], path, [[]], per_op=True).layers
        for number, layer in trips_by_layer(path, kernels).items():
            trips.append(layer)
            counts.append(counted[number])
    columns = sorted({column for layer in trips for column in layer})
    matrix = np.array([[layer.get(column, 0) for column in columns] for layer in trips])
    costs, _ = nnls(matrix / np.array(counts)[:, None], np.ones(len(counts)), maxiter=100_000)
    by_kernel = defaultdict(list)
    for (key, _), cost in zip(columns, costs, strict=True):
        by_kernel[key].append(float(f"{cost:.3g}"))
    return by_kernel


if __name__ == "__main__":
    instructions.COSTS_FILE.write_text(json.dumps({k: {} for k in DEVICES}))  # loops may be new
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = json.dumps({kernels: fitted(kernels) for kernels in DEVICES})
    lines = text.replace("], ", "],\n    ").replace(": {", ": {\n    ").replace("}, ", "},\n ")
    instructions.COSTS_FILE.write_text(lines + "\n")

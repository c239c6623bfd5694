"""Dead channels are left out, and no output changes."""

import numpy as np
import pytest

import profiler_cli
from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.layers import Layers
from tests.devices.mcu.codegen.running import differing_layers, seeded_inputs, seeds


class Chains(Layers):
    def filter(self, x, depth, units, side, dead_rows=(), dead_columns=(), is_valid=False):
        """Add a convolution, or with no `units` a depthwise one. Dead rows keep their biases."""
        size = self.graph.tensors[x].shape[1] - (side - 1) * is_valid
        shape = (units, side, side, depth) if units else (1, side, side, depth)
        weights = self.numbers.integers(-127, 128, shape).astype(np.int8)
        weights[list(dead_rows)] = weights[..., list(dead_columns)] = 0
        step = 0.01 / np.sqrt(weights.size / (units or depth))
        bias = self.numbers.normal(0, 40 / step, units or depth).astype(np.int32)
        inputs = [
            x,
            self.scaled(self.constant(weights), step),
            self.scaled(self.constant(bias), step * 0.1),
        ]
        names = ("CONV_2D", "Conv2D") if units else ("DEPTHWISE_CONV_2D", "DepthwiseConv2D")
        has_relu = self.rng.random() < 0.7
        fields = {"padding": int(is_valid), "strideH": 1, "strideW": 1}
        fields |= {"fusedActivationFunction": int(has_relu)} | (
            {} if units else {"depthMultiplier": 1}
        )
        after = [1, size, size, units or depth]
        return self.layer(
            names[0], inputs, after, (0.1, -128 if has_relu else 5), names[1], **fields
        )

    def some(self, count):
        return self.rng.sample(range(count), self.rng.choice([0, count // 2, count - 1, count]))

    def chain(self):
        """Return the outputs of a few layers, of which one may be an output or have two readers."""
        depth, outputs = 3, []
        x = self.source([1, 9, 9, depth], (0.1, -3))
        for _ in range(4):
            units, side = self.rng.choice([0, 9, 16, 22]), self.rng.choice([1, 3])
            dead = (self.some(units) if units else (), self.some(depth)[: depth - 1])
            x = self.filter(x, depth, units, side, *dead, is_valid=self.rng.random() < 0.4)
            depth = units or depth
            if (chance := self.rng.random()) < 0.25:
                outputs.append(
                    x if chance < 0.1 else self.filter(x, depth, 4, 1, (), self.some(depth))
                )
        return [*outputs, self.filter(x, depth, 6, 1)]


def macs(path):
    return sum(call.macs for call in generate(read_model(path), "dsp").work)


@pytest.mark.cc
@pytest.mark.qemu
@pytest.mark.parametrize("device", ["host", "qemu-m4", "qemu-m55"])
def test_random_chains_with_dead_channels_are_bit_identical(device):
    for seed in seeds(4 if device == "host" else 1):
        b = Chains(seed)
        path = b.returns(*(output for _ in range(10) for output in b.chain())).save()
        assert not differing_layers(device, path, seeded_inputs(path, 2)), seed


def test_a_channel_that_no_weight_reads_is_not_computed_in_the_layers_before():
    b = Chains()
    x = b.filter(b.filter(b.source([1, 5, 5, 8]), 8, 32, 1), 32, 0, 3)
    path = b.returns(b.filter(x, 32, 10, 1, dead_columns=range(21))).save()
    assert macs(path) == 25 * 12 * (8 + 9 + 10)  # 11 channels are live, and 12 fill three words


def test_a_constant_channel_goes_into_the_next_bias():
    b = Chains()
    x = b.filter(b.source([1, 5, 5, 8]), 8, 32, 1, dead_rows=range(24))
    assert macs(b.returns(b.filter(x, 32, 10, 1)).save()) == 25 * 8 * (8 + 10)


def test_every_channel_of_an_output_stays():
    b = Chains()
    x = b.filter(b.source([1, 5, 5, 8]), 8, 32, 1)
    path = b.returns(x, b.filter(x, 32, 10, 1, dead_columns=range(20))).save()
    assert macs(path) == 25 * 32 * (8 + 10)


def test_an_estimate_from_rates_counts_the_live_channels_alone():
    def estimated_ms(units, dead):
        b = Chains()
        x = b.filter(b.source([1, 12, 12, 32]), 32, units, 3, dead_rows=range(dead))
        path = b.returns(b.filter(x, units, 32, 1)).save()
        estimate = profiler_cli.estimate(path, device="esp32-s3").results[0].estimate
        assert estimate.basis == "data sheet"
        return estimate.expected_ms

    assert estimated_ms(64, dead=48) == pytest.approx(estimated_ms(16, dead=0), rel=0.1)

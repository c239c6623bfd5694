"""Layers of any shape must give TFLite Micro's bytes, with each kind of kernels."""

from itertools import chain, product

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.every_operator import MoreLayers, every_layer
from tests.devices.mcu.codegen.layers import Layers, extreme_layers, tuned_layers
from tests.devices.mcu.codegen.running import (
    differing_layers,
    on_host,
    on_micro,
    seeded_inputs,
    seeds,
)
from tests.support.networks import random_tflite


@pytest.mark.cc
@pytest.mark.qemu
@pytest.mark.parametrize("device", ["host", "qemu-m4", "qemu-m55"])
def test_random_layers_of_the_tuned_kernels_are_bit_identical(device):
    for seed in seeds(2 if device == "host" else 1):
        path = tuned_layers(seed)
        assert not differing_layers(device, path, seeded_inputs(path, 4)), seed


@pytest.mark.cc
@pytest.mark.qemu
@pytest.mark.parametrize("device", ["qemu-m4", "qemu-m55"])
@pytest.mark.parametrize("judge", ["micro", "litert"])
@pytest.mark.parametrize("is_float", [False, True])
def test_every_operator_and_type_gives_its_judges_results(device, judge, is_float):
    for seed in seeds(1):
        path = every_layer(f"{device} {seed}", judge, is_float)
        assert not differing_layers(device, path, seeded_inputs(path, 3), judge), seed


@pytest.mark.cc
def test_factors_have_the_precision_of_tflite_micros():
    """With a factor in single precision, about one of these outputs in 4,000 would be off."""
    b = MoreLayers(1, "int16")
    outputs = [
        b.binary(name, [[30_000]] * 2) for name in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE")
    ]
    for name in ("RELU", "ABS") * 2:
        first = b.rng.uniform(1e-4, 2e-4), 0
        outputs.append(b.layer(name, [b.source([30_000], first)], [30_000], (2.1e-4, 0)))
    bias = b.scaled(b.stored([8], None, "int32"), 1.3e-4 * 0.011)
    inputs = [b.source([9000, 8], (1.3e-4, 0)), b.stored([8, 8], (0.011, 0), "int8"), bias]
    outputs.append(b.layer("FULLY_CONNECTED", inputs, [9000, 8], (3.7e-4, 0), "FullyConnected"))
    path = b.returns(*outputs).save()
    assert not differing_layers("host", path, seeded_inputs(path, 1))


def test_random_filters_give_outputs_that_would_show_a_mistake():
    path = tuned_layers(0)
    outputs = np.frombuffer(b"".join(chain(*on_micro(path, seeded_inputs(path, 4)))), np.int8)
    assert len(set(outputs)) > 250
    assert np.isin(outputs, [-128, 127]).mean() < 0.4


@pytest.mark.cc
@pytest.mark.qemu
def test_the_largest_sums_do_not_overflow_where_two_channels_share_a_product():
    path = extreme_layers()
    tensors = read_model(path).graph.inputs
    samples = [[np.full(t.dims, value, np.int8) for t in tensors] for value in (-128, 127)]
    assert not differing_layers("qemu-m4", path, samples)


@pytest.mark.cc
@pytest.mark.qemu
def test_sizes_at_the_edges_of_the_assemblys_loops_and_blocks():
    b, outputs = Layers(3), []
    for rows, depth, units in [
        (3, 4, 2047),
        (3, 4, 2048),
        (1, 2, 12),
        *product((1, 4), (24, 25, 44, 52), (1, 5, 7)),
    ]:
        shapes = [rows, depth], (units, depth), 0, [rows, units]
        outputs.append(b._weighted("FULLY_CONNECTED", "FullyConnected", *shapes, b._activation()))
    for size, depth, kernel in product(
        (1, 2), (32, 33, 70), ((3, 3), (2, 7), (3, 5), (4, 4), (1, 17))
    ):
        image, fields = [1, size, size, depth], {"strideH": 1, "strideW": 1, "depthMultiplier": 1}
        shapes = image, (1, *kernel, depth), 3, image
        outputs.append(
            b._weighted("DEPTHWISE_CONV_2D", "DepthwiseConv2D", *shapes, fields | b._activation())
        )
    path = b.returns(*outputs).save()
    assert not differing_layers("qemu-m4", path, seeded_inputs(path, 2))


@pytest.mark.cc
def test_random_networks_are_bit_identical_when_run_a_layer_at_a_time():
    for seed in seeds(6):
        path = random_tflite(seed, "int8")
        samples = seeded_inputs(path, 2)
        assert on_host(path, samples, by_layer=True) == on_micro(path, samples), seed


@pytest.mark.cc
@pytest.mark.qemu
def test_tables_are_bit_identical_for_every_byte_at_many_scales():
    b, names = Layers(), ("RELU", "RELU6", "LEAKY_RELU", "LOGISTIC", "TANH", "HARD_SWISH")
    path = b.returns(*(b.curve(name) for name in names for _ in seeds(25))).save()
    every = np.resize(np.arange(-128, 128, dtype=np.int8), (3, 101))
    assert not differing_layers("host", path, [[every] * len(b.graph.inputs)])


@pytest.mark.cc
def test_what_tflite_micro_lacks_or_gets_wrong_follows_litert():
    b, scale = Layers(), (0.05, -10)
    x = b.source([2, 4, 5, 6], scale)
    outputs = [
        b.layer(name, [x], [2, 4, 5, 6], (step, zero))
        for name, step, zero in (
            ("RELU6", 6 / 255, -128),
            ("RELU_N1_TO_1", 0.01, 3),
            ("RELU_0_TO_1", 0.005, -100),
        )
    ]
    # x[1, None, ..., ::-2]
    bounds = [b.constant(np.int32(each)) for each in ([1, 0, 0, 0], [2, 0, 0, 0], [1, 1, 1, -2])]
    masks = {"shrinkAxisMask": 1, "newAxisMask": 2, "ellipsisMask": 4, "beginMask": 8, "endMask": 8}
    cut = b.layer("STRIDED_SLICE", [x, *bounds], [1, 4, 5, 3], scale, "StridedSlice", **masks)
    path = b.returns(*outputs, cut).save()
    (sample,) = seeded_inputs(path, 1)
    litert = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    litert.allocate_tensors()
    litert.set_tensor(x, sample[0])
    litert.invoke()
    expected = [*map(litert.get_tensor, outputs), sample[0][1, None, ..., ::-2]]
    assert on_host(path, [sample]) == [[array.tobytes() for array in expected]]


@pytest.mark.cc
def test_a_flat_softmax_too_wide_for_tflite_micro_rounds_to_nothing():
    b = Layers()
    x = b.source([1, 9000])
    path = b.returns(
        b.layer("SOFTMAX", [x], [1, 9000], (1 / 256, -128), "Softmax", beta=1.0)
    ).save()
    assert on_host(path, [[np.zeros(9000, np.int8)]]) == [[b"\x80" * 9000]]


@pytest.mark.cc
def test_quantizing_rounds_halves_away_from_zero_and_saturates():
    b = Layers()
    path = b.returns(b.layer("QUANTIZE", [b.input([8])], [8], (0.5, 1))).save()
    values = np.float32([0.25, -0.25, 0.24999999, 0.75, 1e30, -np.inf, np.inf, np.nan])
    assert on_host(path, [[values]]) == [[np.int8([2, 0, 1, 3, 127, -128, 127, -128]).tobytes()]]


@pytest.mark.cc
def test_a_flatten_that_computes_its_shape_needs_no_kernels_for_that():
    b, scale = Layers(), (0.1, 0)
    x, one = b.source([-1, 2, 3], scale), b.constant(np.int32([1]))
    shape = b.op("SHAPE", [x], [3], "int32", "Shape", outType=2)
    bounds = [b.constant(np.int32([0])), one, one]
    batch = b.op("STRIDED_SLICE", [shape, *bounds], [], "int32", "StridedSlice", shrinkAxisMask=1)
    six = b.constant(np.array(6, np.int32))
    packed = b.op("PACK", [batch, six], [2], "int32", "Pack", valuesCount=2)
    path = b.returns(b.layer("RESHAPE", [x, packed], [-1, 6], scale)).save()
    assert on_host(path, [[np.arange(6, dtype=np.int8)]]) == [[bytes(range(6))]]


@pytest.mark.cc
def test_biases_beyond_32_bits_and_weights_of_4_bits():
    b = MoreLayers(dtype="int16")
    bias = b.scaled(b.constant(np.int64([2**34 + 5, -(2**33), 2**31, -7])), 1e-6)
    inputs = [b.source([9, 8], (1e-4, 0)), b.stored([4, 8], (0.01, 0), "int8"), bias]
    wide = b.layer("FULLY_CONNECTED", inputs, [9, 4], (0.9, 0), "FullyConnected")
    nibbles = b.constant(b.numbers.integers(-128, 128, 11).astype(np.int8), [3, 7], "int4")
    inputs = [b.source([5, 7], (0.1, 3), "int8"), b.scaled(nibbles, 0.1), -1]
    narrow = b.layer("FULLY_CONNECTED", inputs, [5, 3], (0.2, 0), "FullyConnected", "int8")
    path = b.returns(wide, narrow).save()
    assert not differing_layers("host", path, seeded_inputs(path, 3))

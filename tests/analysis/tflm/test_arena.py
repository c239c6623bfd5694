"""The computed arena is held to the smallest in which the real TFLite Micro runs a model."""

import random

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import profiler_cli
from profiler_cli.analysis.tflm.arena import ArenaCalculator
from profiler_cli.analysis.tflm.builds import HOST_BUILD
from profiler_cli.analysis.tflm.kernels import REFERENCE_KERNELS
from profiler_cli.analysis.tflm.operands import micro_graphs
from profiler_cli.analysis.tflm.support import rejection
from profiler_cli.graph.formats.tflite.flatbuffer import OFFLINE_PLAN, read_flatbuffer
from tests.analysis.tflm.operators import CASES, Operators, operator_model
from tests.devices.mcu.codegen.every_operator import float_layers, integer_layers
from tests.devices.mcu.codegen.layers import tuned_layers
from tests.support.micro_arenas import smallest_arenas
from tests.support.public import public_case, public_model

pytestmark = pytest.mark.slow


def computed(path):
    stored = read_flatbuffer(path)
    graphs = micro_graphs(stored)
    if rejection(stored, graphs):
        return None
    return ArenaCalculator(stored, graphs).arena(HOST_BUILD).arena_bytes


def hold_to_the_wheel(paths):
    """Assert that both reject a file, or that mprof is 0 to 5% over. Count the files that run."""
    real = smallest_arenas(paths)
    wrong = {
        path.name: (ours, theirs)
        for path, ours, theirs in zip(paths, map(computed, paths), real, strict=True)
        if ours != theirs and not (ours and theirs and theirs <= ours <= 1.05 * theirs)
    }
    assert not wrong
    return sum(map(bool, real))


def random_graph(seed):
    """Branches of many sizes, with scratch, state, unread tensors, and perhaps part of a plan."""
    b, rng = Operators("int8"), random.Random(seed)
    sizes = {b.x([size]): size for size in (rng.randint(1, 3000) for _ in range(3))}
    b.y([rng.randint(1, 3000)])
    state = b.y([500], isVariable=True)
    for _ in range(rng.randint(5, 60)):
        x, y = rng.choices(list(sizes), k=2)
        if rng.random() < 0.5:
            size = sizes[x] + sizes[y]
            sizes[b.add("CONCATENATION", [x, y], [size], "Concatenation")] = size
        elif rng.random() < 0.3:
            sizes[b.add("MEAN", [x, b.integers([0])], [1], "Reducer", keepDims=True)] = 1
        else:
            size = rng.randint(1, sizes[x])
            sizes[b.add("SLICE", [x, b.integers([0]), b.integers([size])], [size])] = size
    b.returns(*rng.sample(list(sizes), 3))
    if seed % 2:
        offsets = [-1] * len(b.graph.tensors)
        for place, index in enumerate([*b.graph.inputs, state][: rng.randint(2, 4)]):
            offsets[index] = 6400 * place + 16 * rng.randrange(100)
        words = np.array([1, 0, len(offsets), *offsets], "<i4").view(np.uint8)
        b.model.metadata = [schema.MetadataT(OFFLINE_PLAN, len(b.model.buffers))]
        b.model.buffers.append(schema.BufferT(words))
    return b.save(f"graph{seed}.tflite")


def test_each_kernel_has_a_case():
    # The wheel has no driver for an Ethos-U.
    assert REFERENCE_KERNELS.keys() - CASES.keys() == {"ethos-u"}


@pytest.mark.parametrize("op", [name for name in CASES if ":" not in name])
def test_each_operator_in_each_type(op):
    names = [name for name in CASES if name.partition(":")[0] == op]
    dtypes = "float32", "int8", "int16", "int32", "int64", "uint8", "bool"
    assert hold_to_the_wheel([operator_model(n, dtype) for n in names for dtype in dtypes])


def test_random_graphs_with_and_without_a_plan():
    assert hold_to_the_wheel([random_graph(seed) for seed in range(40)]) == 40


@pytest.mark.parametrize("layers", [tuned_layers, integer_layers, float_layers])
def test_random_layers_side_by_side(layers):
    paths = [layers(seed).rename(f"layers{seed}.tflite") for seed in range(3)]
    assert hold_to_the_wheel(paths) == 3


def test_a_model_that_fit_has_split():
    b = Operators("int8")
    x, depth = b.x([1, 32, 32, 2]), 2
    for channels in (32, 32, 2):
        inputs = [x, b.weights([channels, 3, 3, depth], channels), b.bias(channels, channels)]
        x = b.add("CONV_2D", inputs, [1, 32, 32, channels], "Conv2D", strideH=1, strideW=1)
        depth = channels
    path = b.save().with_name("split.tflite")
    (result,) = profiler_cli.fit("model.tflite", path, activation_bytes=16_384).results
    assert (bool(result.fit.stages), result.fit.offline_plan) == (True, True)
    assert hold_to_the_wheel([path]) == 1


@pytest.mark.public_models
def test_public_models():
    folders = public_model("kws_int8.tflite").parent, public_case("tinyml")
    paths = [p for f in folders for p in f.glob("*.tflite") if "custom_ops" not in p.name]
    assert hold_to_the_wheel(paths) >= 22

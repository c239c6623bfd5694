"""The public models in real firmware: their bytes, their instructions and their RAM."""

import contextlib
from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.devices.mcu.codegen.program import KERNELS, generate
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.rewrite.shape_propagation import ShapePropagator, open_copy
from tests.devices.mcu.codegen.running import BOARDS, on_device, on_micro, seeded_inputs
from tests.support.boards import on_board
from tests.support.public import public_model, reference_rows

pytestmark = pytest.mark.public_models

_WITH_A_PEER = [
    row for row in reference_rows() if row.values[0] is None or row.values[0]["cmsis_nn_m4"]
]


@contextlib.contextmanager
def with_logits(path):
    """A softmax hides most differences, so return its input too."""
    model = read_model(path)
    logits = [node.input(0) for node in model.graph.nodes if node.op == "SOFTMAX"]
    tracker = ShapePropagator(model.graph, [tensor.dims for tensor in model.graph.inputs])
    with open_copy(model, tracker, Path.cwd(), [*model.graph.outputs, *logits]) as copy:
        yield copy.model.path


@pytest.fixture(scope="module")
def split_vww(tmp_path_factory):
    path = tmp_path_factory.mktemp("split") / "vww.tflite"
    profiler_cli.fit(public_model("vww_int8.tflite"), path, activation_bytes=46 * 1024)
    return path


@pytest.mark.cc
@pytest.mark.qemu
@pytest.mark.parametrize("name", ["ad01", "kws", "micro_speech", "resnet8", "vww"])
def test_outputs_and_logits_are_bit_identical_to_tflite_micro_on_each_core(name):
    with with_logits(public_model(f"{name}_int8.tflite")) as path:
        samples = seeded_inputs(path, 20)
        expected = on_micro(path, samples)
        assert len({outputs[-1] for outputs in expected}) >= 10
        for device in BOARDS:
            assert on_device(device, path, samples) == expected, device


@pytest.mark.cc
@pytest.mark.qemu
def test_a_split_model_is_bit_identical_to_the_whole_on_each_core(split_vww):
    samples = seeded_inputs(split_vww, 20)
    with with_logits(public_model("vww_int8.tflite")) as whole, with_logits(split_vww) as split:
        expected = on_micro(whole, samples)
        for device in BOARDS:
            assert on_device(device, split, samples) == expected, device


@pytest.mark.parametrize("kernels", KERNELS)
def test_a_split_model_keeps_its_arena_and_stores_each_weight_once(split_vww, kernels):
    split = generate(read_model(split_vww), kernels)
    whole = generate(read_model(public_model("vww_int8.tflite")), kernels)
    assert len(split.layers) > len(whole.layers)
    assert split.arena_bytes <= 46 * 1024 + 512
    assert split.weight_bytes == whole.weight_bytes


@pytest.mark.qemu
@pytest.mark.parametrize("row", _WITH_A_PEER)
def test_an_m4_needs_fewer_instructions_than_cmsis_nn_and_less_ram_than_tflite_micro(row):
    path = public_model(row["model"])
    samples = seeded_inputs(path, 1)
    run = on_board("qemu-m4", path, samples)
    assert run.outputs == on_micro(path, samples)
    # SMLAD does two products, so a lower count would be a fault in the counting.
    assert int(row["macs"]) / 2 < run.instructions < 0.7 * int(row["cmsis_nn_m4"])
    assert int(row["peak_live_bytes"]) < run.ram_bytes < int(row["tflm_total"])
    assert run.flash_bytes < 512 * 1024

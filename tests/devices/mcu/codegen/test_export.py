"""A board's verdict on exported C, held to the image that the real compiler links."""

from pathlib import Path

import pytest

import profiler_cli
from profiler_cli.devices.mcu.capacity import firmware_demand
from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.devices.mcu.firmware import image_size
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.every_operator import float_layers, integer_layers
from tests.devices.mcu.codegen.layers import tuned_layers
from tests.support.boards import image_for
from tests.support.command import mprof, results
from tests.support.public import public_model

PLAIN = (
    "like: qemu-m4\nfpu: none\nhardware: {clusters: [{core: Cortex-M3, count: 1, clock: 25 MHz}]}"
)


@pytest.mark.parametrize(
    ("memories", "passed"),
    [("ram: 16 KiB", [False, True]), ("flash: 30 KiB", [True, False])],
)
def test_c_that_does_not_fit_the_board_is_not_written(memories, passed):
    Path("small.yaml").write_text(f"like: nucleo-f401re\nhardware: {{{memories}}}")
    (result,) = results("export", "example:kws", "--device", "small.yaml", "-o", "out", code=1)
    assert [verdict["passed"] for verdict in result["budgets"]] == passed
    assert (result["export"]["files"], Path("out").exists()) == ([], False)


@pytest.mark.public_models
@pytest.mark.qemu
def test_a_model_that_is_fitted_to_a_board_exports_and_links_for_it():
    Path("small.yaml").write_text("like: nucleo-f401re\nhardware: {ram: 32 KiB}")
    source, board = public_model("resnet8_int8.tflite"), ("--device", "small.yaml")
    assert "--runtime mprof" in mprof("export", source, *board, "-o", "out", code=1).stdout
    mprof("fit", source, *board, "--runtime", "mprof", "-o", "small.tflite")
    mprof("export", "small.tflite", *board, "-o", "out")
    assert image_size(image_for("small.yaml", "small.tflite")[1]).ram_bytes + 2048 <= 32 * 1024


@pytest.mark.downloads
@pytest.mark.public_models
@pytest.mark.qemu
@pytest.mark.parametrize("device", ["nucleo-f746zg", "qemu-m55", "plain.yaml", "qemu-m0"])
@pytest.mark.parametrize(
    "model", ["micro_speech_int8", "vww_int8", tuned_layers, integer_layers, float_layers]
)
def test_the_verdict_is_of_the_linked_image_and_the_estimate_is_no_lower(model, device):
    Path("plain.yaml").write_text(PLAIN)
    path = model(0) if callable(model) else public_model(f"{model}.tflite")
    spec, image = image_for(device, path)
    ram, flash = profiler_cli.export(path, "out", device=device).results[0].budgets
    linked, estimate = image_size(image), firmware_demand(generate(read_model(path), spec.kernels))
    assert 0 <= ram.value - linked.ram_bytes - 2048 < 128
    assert flash.value == linked.flash_bytes <= estimate.flash_bytes

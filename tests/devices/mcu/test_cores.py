"""Each kind of core and UART in QEMU, with the real compiler."""

import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli.devices.mcu.capacity import STACK_ROOM_BYTES
from profiler_cli.devices.mcu.driver import McuDriver
from profiler_cli.devices.mcu.firmware import flat_image
from tests.devices.mcu.codegen.every_operator import float_layers, integer_layers
from tests.devices.mcu.codegen.layers import tuned_layers
from tests.devices.mcu.codegen.running import differing_layers, on_micro, seeded_inputs
from tests.support.boards import image_for, need_qemu, on_board
from tests.support.public import public_model
from tests.support.tflite_models import Builder

pytestmark = pytest.mark.usefixtures("_qemu")


@pytest.mark.public_models
@pytest.mark.parametrize(
    ("board", "runtime"),
    [("qemu-m33", "mprof-dsp"), ("qemu-m0", "mprof-portable"), ("qemu-rv32", "mprof-portable")],
)
def test_a_board_profiles_a_model_in_about_the_time_that_its_data_sheet_gives(board, runtime):
    need_qemu(board)
    kws = public_model("kws_int8.tflite")
    (result,) = profiler_cli.profile(kws, device=board, per_op=True, processes=2).results
    latency, image = result.latency, result.footprint
    assert (result.error, result.target.runtime) == (None, runtime)
    assert result.target.output_error_steps <= 2
    assert latency.max_ms == pytest.approx(latency.min_ms, rel=1e-5)
    by_layer = sum(layer.instructions for layer in latency.layers)
    assert by_layer == pytest.approx(latency.instructions, rel=0.001)
    assert 64 < image.stack_bytes < STACK_ROOM_BYTES
    (estimated,) = profiler_cli.estimate(kws, device=board).results
    assert estimated.latency.mean_ms == pytest.approx(latency.mean_ms, rel=0.15)
    ram, flash = profiler_cli.export(kws, "out", device=board).results[0].budgets
    assert ram.value >= image.ram_bytes + STACK_ROOM_BYTES
    assert flash.value >= image.flash_bytes


@pytest.mark.parametrize("board", ["qemu-m0", "qemu-rv32"])
@pytest.mark.parametrize("layers", [tuned_layers, integer_layers, float_layers])
def test_the_portable_kernels_are_bit_identical_on_the_plain_cores(board, layers):
    path = layers(0)
    assert not differing_layers(board, path, seeded_inputs(path, 2))


@pytest.mark.public_models
@pytest.mark.parametrize(
    "text",
    [
        "like: qemu-m0\nhardware: {clusters: [{core: Cortex-M0+, count: 1, clock: 16 MHz}]}",
        "like: qemu-rv32\nfpu: single\n"
        "hardware: {clusters: [{core: RV32IMAFC, count: 1, clock: 1 MHz}], ram: 9 KiB}",
        # This machine has the UART of the two Picos.
        "like: qemu-m4\nqemu: lm3s6965evb\nfpu: none\n"
        "uart: {kind: pl011, address: 0x4000C000, clock: 12 MHz}\n"
        "hardware: {clusters: [{core: Cortex-M3, count: 1, clock: 12 MHz}], ram: 64 KiB}",
    ],
    ids=["m0plus", "rv32-with-fpu", "pl011"],
)
def test_other_cores_and_uarts_give_tflite_micros_outputs(text):
    Path("mine.yaml").write_text(text)
    path = public_model("micro_speech_int8.tflite")
    samples = seeded_inputs(path, 2)
    assert on_board("mine.yaml", path, samples).outputs == on_micro(path, samples)


@pytest.mark.public_models
def test_a_pico_image_starts_with_boot_code_and_its_checksum():
    flat = flat_image(image_for("raspberry-pi-pico", public_model("kws_int8.tflite"))[1])
    # The boot ROM's CRC is zlib's, with every bit order reversed and no inversion at the end.
    mirrored = np.packbits(np.unpackbits(np.frombuffer(flat[:252], np.uint8)), bitorder="little")
    expected = f"{zlib.crc32(mirrored) ^ 0xFFFFFFFF:032b}"[::-1]
    assert f"{int.from_bytes(flat[252:256], 'little'):032b}" == expected


@pytest.mark.public_models
def test_a_pico_2_image_has_its_definition_where_the_boot_rom_looks():
    flat = flat_image(image_for("raspberry-pi-pico-2", public_model("kws_int8.tflite"))[1])
    words = np.frombuffer(flat[:4096], "<u4").tolist()
    assert words[words.index(0xFFFFDED3) + 4] == 0xAB123579


def test_each_board_names_the_qemu_that_it_lacks(monkeypatch):
    b = Builder()
    model = b.returns(b.op("RESHAPE", [b.input([8]), b.constant(np.int32([8]))], [8])).save()
    Path("bin").mkdir()
    Path("bin/qemu-system-arm").symlink_to(shutil.which("qemu-system-arm"))
    monkeypatch.setenv("PATH", str(Path("bin").absolute()))
    listed = {info.name for info in McuDriver().discover()}
    assert ("qemu-m0" in listed, "qemu-rv32" in listed) == (True, False)
    arm, riscv = McuDriver().diagnose()
    assert (arm.remedy, "qemu-system-misc" in riscv.remedy) == (None, True)
    (result,) = profiler_cli.profile(model, device="qemu-rv32").results
    assert "needs qemu-system-riscv32" in result.error

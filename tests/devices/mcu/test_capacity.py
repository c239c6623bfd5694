"""What a board's device file says of its memories and kernels, and what works with no firmware."""

from pathlib import Path

import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.analysis.hardware.device_files import device_files, find_board_file
from profiler_cli.devices.mcu.capacity import Capacity

KIB = 1024
BOARDS = [entry.name for entry in device_files() if entry.is_board]
SPLIT = """
hardware:
  flash: 1 MiB
  ram:
    - {name: B, address: 0x20008000, size: 48 KiB}
    - {name: A, address: 0x20000000, size: 32 KiB}
    - {name: C, address: 0x10000000, size: 64 KiB}
"""


def board(text):
    Path("mine.yaml").write_text(text)
    return find_board_file("mine.yaml")


@pytest.mark.parametrize(
    ("text", "ram_bytes", "flash_bytes"),
    [
        (SPLIT, 80 * KIB, 1024 * KIB),
        (SPLIT + "memory_map: {flash: 0, ram: 0x10000000}", 64 * KIB, 1024 * KIB),
        (SPLIT + "memory_map: {flash: 0, ram: 0x20000400}", 79 * KIB, 1024 * KIB),
        ("like: nucleo-h743zi", 512 * KIB, 2048 * KIB),
        ("like: nucleo-h743zi\nhardware: {flash: 1 MiB}", 512 * KIB, 1024 * KIB),
        ("like: nucleo-h743zi\nmemory_map: {flash: 0, ram: 0x30000000}", 288 * KIB, 2048 * KIB),
        ("like: nucleo-h743zi\nhardware: {ram: 700 KiB}", 700 * KIB, 2048 * KIB),
        ("like: nucleo-l4r5zi", 640 * KIB, 2048 * KIB),
        ("like: nucleo-u575zi", 768 * KIB, 2048 * KIB),
        ("like: arduino-nano-33-ble", 0x40000 - 0x200, 0xF0000),
        ("like: esp32-s3", 0x403CB700 - 0x40378000, 0x800000 - 0x10000),
    ],
)
def test_a_board_offers_the_memory_that_one_array_can_use(text, ram_bytes, flash_bytes):
    capacity = Capacity.of(board(text))
    assert (capacity.ram_bytes, capacity.flash_bytes) == (ram_bytes, flash_bytes)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SPLIT.replace("32 KiB", "33 KiB"), "line 6: A overlaps B"),
        (SPLIT.replace("name: C, ", ""), "line 7: a region of RAM needs a name, an address and"),
        (SPLIT.replace("64 KiB", "4 GiB"), "end within 32 bits"),
        (SPLIT + "memory_map: {flash: 0, ram: 0x20014000}", "none of its regions.*A at 0x20000000"),
        ("hardware: {flash: 1 MiB, ram: []}", "give the RAM's size, or 1 to 64 regions"),
        ("hardware: {flash: 1 MiB, ram: [1 KiB, 2 KiB]}", "a region of RAM needs"),
    ],
)
def test_faulty_regions_are_rejected(text, words):
    with pytest.raises(InputError, match=words):
        board(text)


@pytest.mark.parametrize(
    ("core", "kernels", "tflm_kernels"),
    [
        ("Arm Cortex-M0+", "portable", "cmsis"),
        ("Cortex-M3", "portable", "cmsis"),
        ("cortex-m4f", "dsp", "dsp"),
        ("Cortex-M55", "helium", "helium"),
        ("rv32imac", "portable", "reference"),
        ("Xtensa LX7", "portable", "reference"),
        ("Z80", "portable dsp helium", "reference cmsis dsp helium"),
    ],
)
def test_a_core_decides_the_kernels_of_both_runtimes(core, kernels, tflm_kernels):
    clusters = f"clusters: [{{core: {core}, count: 1, clock: 1 MHz}}]"
    capacity = Capacity.of(board(f"hardware: {{ram: 1 MiB, flash: 1 MiB, {clusters}}}"))
    assert capacity.kernels == tuple(kernels.split())
    assert capacity.tflm_kernels == tuple(tflm_kernels.split())


@pytest.mark.parametrize("name", BOARDS)
def test_every_board_can_be_estimated_and_exported_for(name):
    (estimated,) = profiler_cli.estimate("example:kws", device=name).results
    # No board does more than 16 MACs a cycle, or takes over 40 cycles for one.
    cycles = estimated.latency.mean_ms / 1e3 * find_board_file(name).hardware.clusters[0].clock_hz
    assert 1 / 16 < cycles / estimated.static.macs < 40
    (exported,) = profiler_cli.export("example:kws", "out", device=name).results
    assert [verdict.passed for verdict in exported.budgets] == [True, True]


def test_a_second_core_does_not_speed_up_a_board_at_another_clock():
    clusters = "clusters: [{core: Cortex-M0+, count: 2, clock: 250 MHz}]"
    board(f"like: raspberry-pi-pico\nhardware: {{{clusters}}}")
    devices = ["raspberry-pi-pico", "mine.yaml"]
    usual, fast = profiler_cli.estimate("example:kws", device=devices).results
    assert fast.latency.mean_ms == pytest.approx(usual.latency.mean_ms / 2)


@pytest.mark.parametrize(
    ("device", "words"),
    [
        ("esp32-s3", 'no firmware for the Xtensa LX7 core.*"mprof export" take --device esp32-s3'),
        ("arduino-nano-33-ble", 'cannot flash.*"like: arduino-nano-33-ble".*add --emulate'),
        ("like: esp32-s3", "no firmware for the Xtensa LX7 core"),
        ("like: nucleo-l4r5zi\nbaud: 9600", "at most 4095 times the baud rate"),
        ("like: qemu-rv32\ncaches: true", '"caches" is only for a Cortex-M'),
    ],
)
def test_a_board_that_cannot_run_mprofs_firmware_says_why(device, words):
    name = board(device).path if ":" in device else device
    with pytest.raises(InputError, match=words):
        profiler_cli.profile("example:kws", device=name)

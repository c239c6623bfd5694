"""A device file, through to what a driver and an estimate take from it."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from random import Random

import yaml

from fuzzing import written
from fuzzing._runs import mutate_text
from fuzzing._trees import change
from profiler_cli.analysis.estimate.calibration import read_calibrations
from profiler_cli.analysis.estimate.terms import KINDS, SHARED
from profiler_cli.analysis.hardware.board import KEYS
from profiler_cli.analysis.hardware.device_files import DeviceFile, find_device_file
from profiler_cli.core.units import format_bytes, format_hertz
from profiler_cli.devices.mcu.firmware import board_files
from profiler_cli.devices.mcu.simulator.setup import simulator_setup
from profiler_cli.devices.mcu.spec import BoardSpec

MUTATIONS = 100
_KIND = next(iter(KINDS))
_FILES = (
    """format_version: 1
devices:
  pixel6:
    model: [Pixel 6, oriole]
    serial: 0123
    address: 192.0.2.1:5555
    libraries: {litert: [a.so, b.so]}
    programs: {benchmark_model: ~/bin/benchmark_model}
""",
    """memory_map: {flash: 0x08000000, ram: 0x20000000, vectors: 0}
uart: {kind: stm32f4, address: 0x40004400, clock: 42 MHz, interrupt: 38}
setup: [write 0x40023C00 0x702, await 0x40023C00 2]
registers: [0x40007000 0x200]
flash_timing:
  wait_states: 5
  line: 8 B
  prefetch: {register: 0x40022000, bit: 8}
  code_cache: {size: 1 KiB, line: 32 B, ways: 32, register: 0x40022000, bit: 9, on_at_reset: true}
  data_cache: {size: 256 B, ways: 8}
fpu: single
caches: no
baud: 115200
probe_target: stm32f401retx
hardware: {clusters: [{core: Cortex-M4, count: 1, clock: 84 MHz}], ram: 96 KiB, flash: 512 KiB}
""",
    """like: nucleo-f401re
protocol: mlperf
port: COM3
build: make MODEL={model}
image: app.elf
flash: [st-flash, write, "{bin}"]
""",
    "like: qemu-m4\nqemu_clock: 25 MHz\nhardware: {ram: 1 MiB, sources: {ram: a manual}}\n",
    """like: raspberry-pi-pico
boot_rom: rp2350
hardware:
  ram: [{name: a, address: 0x20000000, size: 8 KiB}, {name: b, address: 0x20002000, size: 1 KiB}]
""",
    "ssh: pi@host.local:22\nkind: linux\nprograms: {llama_bench: bin/llama-bench}\n",
    """like: ethos-u55-128
hardware: {ram: 1 MiB, flash: 2 MiB}
ethos_u: {optimise: size, memory_mode: Sram_Only, arena_cache_size: 64 KiB, cpu_clock: 100 MHz}
""",
    """name: chip
performance:
  cpu:
    peak: {fp32: 9 GFLOP/s, int8: {products: 4 TOPS, other: 9 GOP/s}}
    cores: [{count: 2, speed: 100%}, {count: 4, speed: 40%}]
    bandwidth: 9 GB/s
    launch: {low: 1 us, expected: 2 us, high: 5 us}
    compute_share: 50%
    memory_share: 70%
    convolutions: [gemm, winograd]
""",
    f"""calibration:
  - {{runtime: litert, format: tflite, type: int8, accelerator: cpu, source: measured, threads: 1,
     networks: 9, held_out_error: {{median: 5%, p90: 9%}}, ns: {dict.fromkeys(SHARED, 1)},
     caches: {{weights: 1 MiB, activations: 1 MiB}}, cores: 0-3,
     kinds: {{{_KIND}: {{ns: {dict.fromkeys(KINDS[_KIND], 1)}, work: [1, 9], error: 5%}}}}}}
""",
)
_VALUES: tuple[object, ...] = (
    *(0, 1, -1, 2**32, 2**70, 0.5, True, [], {}, [[]], [{}], "", "''", '"', "{bin}", "a\0", "~x"),
    *("0 Hz", "0.1 Hz", "1e99 GHz", "0 B", "1e99 GiB", "4 GiB", "0xffffffff", "0%", "1e-99%"),
    *("mcu", "android", "described", "mprof", "qemu-m55", "pixel6", "a100", "Cortex-M55", "none"),
    *("qemu-rv32", "esp32-s3", "nucleo-h743zi", "RV32IMC", "Xtensa LX7", "stm32lp"),
    *("linux", "ethos-u65-256", "hexagon-v75", "ssh:a", "-oa=b", "a@[::1]:0"),
)


def seeds() -> Iterator[bytes]:
    """Yield phones, boards, a Linux machine, an NPU, a data sheet and a calibration."""
    return map(str.encode, _FILES)


def read(data: bytes, folder: Path) -> None:
    """Read it, and work out all that comes before a device is touched."""
    entry = find_device_file(str(written(folder / "device.yaml", data)))
    assert entry
    if hardware := entry.hardware:
        for group in hardware.clusters:
            assert group.count
            assert group.clock_hz
            format_hertz(group.clock_hz)
        format_bytes(hardware.ram_bytes or 0)
    for sheet in entry.sheets:
        assert all(0 < sheet.peak(dtype, "matrix") < math.inf for dtype in sheet.peaks)
    if entry.calibration:
        read_calibrations(entry.calibration)
    if entry.kind == "mcu":
        _check_board(entry)


def mutate(data: bytes, rng: Random) -> bytes:
    """Set a key, or change a value or a number in one."""
    if rng.random() < 0.4:
        return mutate_text(data, rng)
    with contextlib.suppress(yaml.YAMLError, ValueError, RecursionError):
        tree = yaml.load(data, yaml.BaseLoader)
        if isinstance(tree, dict) and rng.random() < 0.3:
            tree[rng.choice([*KEYS, "kind", "like", "hardware", "ssh", "ethos_u"])] = rng.choice(
                _VALUES
            )
        else:
            change(tree, rng, _VALUES)
        return yaml.safe_dump(tree, sort_keys=False).encode()
    return data


def _check_board(entry: DeviceFile) -> None:
    spec = BoardSpec.of(entry)
    spec.check()
    if spec.known_core and spec.known_core.pipeline and spec.board.memory_map and spec.board.uart:
        simulator_setup(spec)
    if spec.board.protocol is None:
        assert spec.compiler_flags
        # The firmware has 32 bits for each figure, and divides by the UART's clock.
        numbers = re.findall(r"\b(?:0x[0-9a-f]+|\d+)", " ".join(board_files(spec).values()))
        assert all(int(number, 0) < 2**32 for number in numbers)
        assert spec.board.uart
        assert spec.board.uart.clock_hz

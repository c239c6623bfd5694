"""A user's firmware, as an ELF file or a flat binary, through to running in the cycle model."""

import contextlib
import functools
import struct
from collections.abc import Iterator
from pathlib import Path
from random import Random

from fuzzing import written
from profiler_cli.analysis.hardware.device_files import find_board_file
from profiler_cli.core.progress import ignore
from profiler_cli.devices.mcu.firmware import image_size
from profiler_cli.devices.mcu.serial_port import BoardError
from profiler_cli.devices.mcu.simulator.port import SimulatedPort
from profiler_cli.devices.mcu.spec import BoardSpec

MUTATIONS = 40
#: A Cortex-M4, an M7 and an M0+, with their flash and their RAM at the same addresses.
_BOARDS = ("nucleo-l4r5zi", "nucleo-f746zg", "nucleo-g0b1re")
_FLASH, _STACK = 0x08000000, 0x20012000
_WORDS = (0, 1, 3, 0x7FFFFFFF, 0xFFFFFFFF, 0xFFFFFFF9, _FLASH, _STACK, 0xE000E010, 0xE000ED08)
#: Two vectors, then `mov r0, sp`, `str r0, [sp]`, `ldr r1, [r0]`, `adds r1, #1` and `udf`.
_PROGRAM = struct.pack("<2I13H", _STACK, _FLASH + 9, *[0x4668, 0x9000, 0x6801, 0x3101] * 3, 0xDE00)


def seeds() -> Iterator[bytes]:
    """Yield a program in both forms."""
    header = struct.pack("<2H5I6H", 2, 40, 1, _FLASH, 52, 84, 0, 52, 32, 1, 40, 2, 1)
    segment = struct.pack("<8I", 1, 164, _FLASH, _FLASH, len(_PROGRAM), len(_PROGRAM), 5, 4)
    section = struct.pack("<10I", 0, 3, 6, _FLASH, 164, len(_PROGRAM), 0, 0, 4, 0)
    yield b"\x7fELF\1\1\1".ljust(16, b"\0") + header + segment + bytes(40) + section + _PROGRAM
    yield _PROGRAM


def mutate(data: bytes, rng: Random) -> bytes:
    """Change a word to an edge or an address, or put in random instructions."""
    start = 4 * rng.randint(0, len(data) // 4)
    if rng.random() < 0.5:
        return data[:start] + struct.pack("<I", rng.choice(_WORDS)) + data[start + 4 :]
    return data[:start] + rng.randbytes(4) + data[start:]


def read(data: bytes, folder: Path) -> None:
    """Size it, load it and run it for a moment, on a board that goes by its bytes."""
    image_size(image := written(folder / "image", data))
    spec = _spec(_BOARDS[sum(data) % len(_BOARDS)])
    with contextlib.closing(SimulatedPort(spec, image, ignore)) as port:
        port.write(b"name%")
        with contextlib.suppress(BoardError):  # a fault of the firmware is an answer
            port.read()


@functools.cache
def _spec(name: str) -> BoardSpec:
    return BoardSpec.of(find_board_file(name))

"""Build mprof's firmware around a compiled model, and measure an image."""

import shutil
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from profiler_cli.core.downloads.cache import cached, digest
from profiler_cli.core.downloads.packages import ZIG, Zig
from profiler_cli.core.paths import RUNNERS
from profiler_cli.core.progress import Notify
from profiler_cli.devices.mcu.spec import BoardSpec

SOURCE = RUNNERS / "firmware"
_C_FLAGS = (
    *("-std=c11", "-O2", "-g0", "-Wall", "-Wextra", "-Werror", "-ffreestanding"),
    *("-ffunction-sections", "-fdata-sections", "-fno-sanitize=all", "-fno-stack-protector"),
    *("-fno-unwind-tables", "-fomit-frame-pointer"),
)
_ALLOCATED, _WRITABLE = 2, 1


class Firmware(NamedTuple):
    """An ELF file, and the number that it tells when it runs."""

    image: Path
    build: int


class ImageSize(NamedTuple):
    """What an image takes of each memory. Initialised data takes both."""

    flash_bytes: int
    ram_bytes: int


def build_firmware(spec: BoardSpec, files: Mapping[str, str], notify: Notify) -> Firmware:
    """Return it from the cache, or build it there. One of `files` may replace a shipped one."""
    shipped = {path.name: path.read_text("utf-8") for path in SOURCE.iterdir() if path.is_file()}
    sources = {**shipped, **files, **board_files(spec)}
    flags = (*spec.compiler_flags, *_C_FLAGS)
    key = digest([sources, flags, ZIG.version])[:16]
    build = int(key[:7], 16)

    def fill(folder: Path) -> None:
        (scratch := folder / "scratch").mkdir()
        for name, text in sources.items():
            (scratch / name).write_text(text, "utf-8")
        zig = Zig(scratch, "The firmware", notify)
        notify(f"Building the firmware for {spec.name}", None)
        units = sorted(name for name in sources if name.endswith(".c"))
        link = (
            "-Wl,-T,link.ld",
            "-L.",
            "-Wl,--gc-sections",
            "-Wl,-e,reset",
            "-o",
            "../firmware.elf",
        )
        zig.run("cc", *flags, f"-DBOARD_BUILD={build}", *units, *link, scratch=scratch)
        shutil.rmtree(scratch)

    return Firmware(cached(f"firmware/{key}", fill, notify) / "firmware.elf", build)


def image_size(image: Path) -> ImageSize | None:
    """Add up an ELF file's sections. Another kind of image tells nothing."""
    try:
        with image.open("rb") as file:
            sections = [
                s.header for s in ELFFile(file).iter_sections() if s["sh_flags"] & _ALLOCATED
            ]
    except ELFError:
        return None
    flash = sum(each.sh_size for each in sections if each.sh_type != "SHT_NOBITS")
    return ImageSize(flash, sum(each.sh_size for each in sections if each.sh_flags & _WRITABLE))


def flat_image(image: Path) -> bytes:
    """Return what goes into the flash, from its lowest address on, as `objcopy -O binary` does."""
    with image.open("rb") as file:
        segments = ELFFile(file).iter_segments("PT_LOAD")
        parts = sorted((each["p_paddr"], each.data()) for each in segments if each["p_filesz"])
    flat = b""
    for address, data in parts:
        flat = flat.ljust(address - parts[0][0], b"\xff") + data
    return flat


def board_files(spec: BoardSpec) -> dict[str, str]:
    """Return what the firmware's source takes from a device file."""
    return {"memory.ld": _memory_map(spec), "board_facts.h": _facts(spec)}


def _memory_map(spec: BoardSpec) -> str:
    assert spec.board.memory_map
    flash, ram, vectors = astuple(spec.board.memory_map)
    top = (ram + (spec.hardware.ram_bytes or 0)) // 8 * 8
    places = {"vectors_origin": vectors, "flash_origin": flash, "ram_origin": ram, "stack_top": top}
    return "".join(f"{name} = {address:#x};\n" for name, address in places.items())


def _facts(spec: BoardSpec) -> str:
    board, uart = spec.board, spec.board.uart
    assert uart
    steps = (f"{{{s.verb.upper()}, {s.address:#x}, {s.value:#x}}}, " for s in board.setup or ())
    macros = {
        "RUNTIME": f'"mprof-{spec.kernels}"',
        "CLOCK_HZ": board.qemu_clock if board.qemu else spec.clock_hz,
        "HAS_CACHES": int(bool(board.caches)),
        "SETUP": "".join(steps),
        "BAUD": spec.baud,
        f"UART_{uart.kind.upper()}": 1,
        "UART_ADDRESS": f"{uart.address:#x}u",
        "UART_CLOCK_HZ": uart.clock_hz,
    }
    return "".join(f"#define BOARD_{name} {value}\n" for name, value in macros.items())

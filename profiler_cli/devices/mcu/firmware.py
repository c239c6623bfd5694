"""Build the image for a board: mprof's firmware around the compiled model, or the user's own.

A board's start-up is data. Its clocks and pins are a list of register accesses in its device file,
so a new board with a known UART needs no C.
"""

import contextlib
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from profiler_cli.core.downloads.cache import cached, digest
from profiler_cli.core.downloads.children import run_logged
from profiler_cli.core.downloads.eviction import is_offline
from profiler_cli.core.downloads.packages import ZIG, Zig
from profiler_cli.core.paths import RUNNERS
from profiler_cli.core.progress import Notify
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.text import shell_word
from profiler_cli.core.units import format_bytes
from profiler_cli.core.version import __version__
from profiler_cli.devices.mcu.boot_rom import add_rp2040_checksum
from profiler_cli.devices.mcu.capacity import (
    STACK_ROOM_BYTES,
    Capacity,
    MemoryDemand,
    firmware_demand,
)
from profiler_cli.devices.mcu.codegen.lowering import UnsupportedModelError
from profiler_cli.devices.mcu.codegen.program import CProgram, generate
from profiler_cli.devices.mcu.serial_port import BoardError
from profiler_cli.devices.mcu.spec import BoardSpec
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Model

COMMAND_TIMEOUT_S = 1800.0
SOURCE = RUNNERS / "firmware"
_C_FLAGS = (
    *("-std=c11", "-O2", "-g0", "-Wall", "-Wextra", "-Werror", "-ffreestanding"),
    *("-ffunction-sections", "-fdata-sections", "-fno-sanitize=all", "-fno-stack-protector"),
    *("-fno-unwind-tables", "-fomit-frame-pointer"),
)
_LINK_FLAGS = ("-Wl,-T,link.ld", "-L.", "-Wl,--gc-sections", "-Wl,-e,reset")
_STACK_ALIGNMENT = 16  # RISC-V's, which is twice Arm's
_ALLOCATED, _WRITABLE = 2, 1  # section flags of ELF


def fill_placeholders(words: Sequence[str], values: Mapping[str, object]) -> list[str]:
    """Replace each `{name}` in a command. A word stays one word, whatever the value contains."""

    def substitute(match: re.Match[str]) -> str:
        if not values.get(match[1]):
            raise BoardError(f"{match[0]} in a command has no value. Check the device file.")
        return str(values[match[1]])

    return [re.sub(r"\{(model|image|bin|port|probe)\}", substitute, word) for word in words]


def run_command(key: str, words: Sequence[str], folder: Path, notify: Notify) -> None:
    """Run a device file's `build` or `flash` command from that file's folder, with no shell."""
    deadline = time.monotonic() + COMMAND_TIMEOUT_S

    def tick() -> None:
        notify(f"Running the {key} command", None)
        if time.monotonic() > deadline:
            raise BoardError(f"The {key} command ran for over {COMMAND_TIMEOUT_S:g} s.", "timeout")

    with scratch_folder() as scratch:
        log = scratch / "log"
        try:
            status = run_logged(words, log, {}, tick, folder)
        except (OSError, subprocess.SubprocessError) as error:
            raise BoardError(f'The {key} command "{words[0]}" cannot be run: {error}.') from error
        check_status(key, status, log.read_text(errors="replace"))


def check_status(key: str, status: int, output: str) -> None:
    """Raise BoardError with the last lines of a command's output, if the command failed."""
    if status:
        last = " ".join(output.strip().splitlines()[-3:])[-400:]
        raise BoardError(f"The {key} command ended with status {status}. {last}".strip())


class Firmware(NamedTuple):
    """An ELF file, and the build number that it reports when it runs."""

    image: Path
    build: int


class ImageSize(NamedTuple):
    """The flash and RAM that an image takes. Initialised data counts in both."""

    flash_bytes: int
    ram_bytes: int


def build_firmware(spec: BoardSpec, files: Mapping[str, str], notify: Notify) -> Firmware:
    """Build mprof's firmware, or find it in the cache. `files` may replace shipped sources."""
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
        link = *_LINK_FLAGS, "-o", "../firmware.elf"
        zig.run("cc", *flags, f"-DBOARD_BUILD={build}", *units, *link, scratch=scratch)
        shutil.rmtree(scratch)
        if spec.board.boot_rom == "rp2040":
            add_rp2040_checksum(folder / "firmware.elf")

    return Firmware(cached(f"firmware/{key}", fill, notify) / "firmware.elf", build)


@contextlib.contextmanager
def _open_elf(image: Path) -> Iterator[ELFFile]:
    """Open an image, and raise ELFError for an offset that no file has too."""
    with image.open("rb") as file:
        try:
            yield ELFFile(file)
        except (ValueError, OverflowError, OSError) as error:
            raise ELFError(error) from error


def image_size(image: Path) -> ImageSize | None:
    """Add up the sections of an ELF file. Return None for any other kind of image."""
    try:
        with _open_elf(image) as elf:
            sections = [section.header for section in elf.iter_sections()]
    except ELFError:
        return None
    used = [section for section in sections if section.sh_flags & _ALLOCATED]
    flash = sum(section.sh_size for section in used if section.sh_type != "SHT_NOBITS")
    return ImageSize(flash, sum(s.sh_size for s in used if s.sh_flags & _WRITABLE))


def linked_demand(program: CProgram, board: Capacity, notify: Notify) -> MemoryDemand:
    """Return what a model's C needs on a board, with the flash of its linked firmware.

    The compiler is large, so it is fetched only if the verdict hangs on it. Without it, or with no
    firmware for the board, the estimate stands.
    """
    demand, limit = firmware_demand(program), board.flash_bytes - board.reserved_flash_bytes
    is_in_doubt = demand.flash_bytes > limit and not is_offline()
    can_link = board.spec.has_firmware and (ZIG.is_cached or is_in_doubt)
    if not can_link or program.weight_bytes > board.flash_bytes:
        return demand
    size = image_size(build_firmware(board.spec, program.files, notify).image)
    assert size
    return _image_demand(program, size)


def _image_demand(program: CProgram, size: ImageSize) -> MemoryDemand:
    demand = firmware_demand(program)
    return MemoryDemand(max(demand.ram_bytes, size.ram_bytes), size.flash_bytes, is_linked=True)


def image_segments(image: Path) -> list[tuple[int, bytes]]:
    """Return each address that an ELF file writes to the flash, with its bytes, in order."""
    with _open_elf(image) as elf:
        segments = [s for s in elf.iter_segments("PT_LOAD") if s["p_filesz"]]
        if any(s["p_offset"] + s["p_filesz"] > image.stat().st_size for s in segments):
            raise BoardError(f"{image.name} is cut short. Build or copy it again.")
        return sorted((s["p_paddr"], s.data()) for s in segments)


def flat_image(image: Path) -> bytes:
    """Return what goes into the flash, from its lowest address on, as `objcopy -O binary` does."""
    parts = image_segments(image)
    flat = b""
    for address, data in parts:
        flat = flat.ljust(address - parts[0][0], b"\xff") + data
    return flat


def board_files(spec: BoardSpec) -> dict[str, str]:
    """Return the source files that are generated from a board's device file."""
    return {"memory.ld": _memory_map(spec), "board_facts.h": _board_header(spec)}


def _memory_map(spec: BoardSpec) -> str:
    assert spec.board.memory_map
    flash, ram, vectors = astuple(spec.board.memory_map)
    top = (ram + (spec.hardware.ram_bytes or 0)) // _STACK_ALIGNMENT * _STACK_ALIGNMENT
    places = {"vectors_origin": vectors, "flash_origin": flash, "ram_origin": ram, "stack_top": top}
    return "".join(f"{name} = {address:#x};\n" for name, address in places.items())


def _board_header(spec: BoardSpec) -> str:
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
    if board.boot_rom:
        macros[f"BOOT_{board.boot_rom.upper()}"] = 1
    return "".join(f"#define BOARD_{name} {value}\n" for name, value in macros.items())


@dataclass(frozen=True, slots=True)
class BoardJob:
    """A model and its image. If there is a `rejection`, the image must not be flashed."""

    model: Model
    image: Path | None = None
    #: The build number that the firmware must report, if it is mprof's.
    build: int | None = None
    facts: dict[str, str] = field(default_factory=dict)
    rejection: BoardError | None = None


def prepare_job(
    spec: BoardSpec, workload: ModelWithInputs, folder: Path, notify: Notify
) -> BoardJob:
    """Build mprof's firmware and check that it fits, or run the device file's own build."""
    shapes = {file.name: file.shape for file in workload.input_files}
    model = read_model(workload.model, ShapeRequest(shapes=shapes, signature=workload.signature))
    if spec.board.protocol:
        return _user_firmware(spec, model, folder, notify)
    facts = {"runtime": f"mprof-{spec.kernels}", "runtime_version": __version__}
    try:
        notify("Compiling the model to C", None)
        program = generate(model, spec.kernels)
    except UnsupportedModelError as error:
        rejection = BoardError(f"mprof's firmware cannot run the model: {error}", "unsupported")
        return BoardJob(model, facts=facts, rejection=rejection)
    firmware = build_firmware(spec, program.files, notify)
    size = image_size(firmware.image)
    assert size
    required_ram_bytes = _image_demand(program, size).ram_bytes + STACK_ROOM_BYTES
    overflow = ImageSize(
        size.flash_bytes - (spec.hardware.flash_bytes or 0),
        required_ram_bytes - (spec.hardware.ram_bytes or 0),
    )
    facts |= _size_facts(size) | {"required_ram_bytes": str(required_ram_bytes)}
    facts |= {k.replace("_", "_over_"): str(n) for k, n in overflow._asdict().items() if n > 0}
    too_big = _too_big(spec, workload, overflow, program.arena_bytes) if max(overflow) > 0 else None
    return BoardJob(model, firmware.image, firmware.build, facts, too_big)


def run_build(spec: BoardSpec, model: Model, notify: Notify) -> None:
    """Run the device file's build command, if it has one."""
    if command := spec.board.build:
        values = {"model": model.path.absolute(), "image": spec.board.image}
        run_command("build", fill_placeholders(command, values), Path(spec.path).parent, notify)


def _user_firmware(spec: BoardSpec, model: Model, folder: Path, notify: Notify) -> BoardJob:
    board, facts = spec.board, {"runtime": "its own firmware"}
    if board.image is None:
        return BoardJob(model, facts=facts)
    run_build(spec, model, notify)
    if not Path(board.image).is_file():
        raise BoardError(f'There is no {board.image}. Check "image" and "build" in {spec.path}.')
    # A comparison builds another model into the same file, and then flashes this one again.
    image = Path(shutil.copy(board.image, folder))
    if (size := image_size(image)) is None and board.qemu:
        raise BoardError(f"{board.image} is not an ELF file, which QEMU needs.")
    return BoardJob(model, image, facts=facts | (_size_facts(size) if size else {}))


def _size_facts(size: ImageSize) -> dict[str, str]:
    return {key: str(value) for key, value in size._asdict().items()}


def _too_big(
    spec: BoardSpec, workload: ModelWithInputs, overflow: ImageSize, arena_bytes: int
) -> BoardError:
    sizes = spec.hardware.flash_bytes, spec.hardware.ram_bytes
    parts = [
        f"{excess:,} bytes over its {format_bytes(size or 0)} of {memory}"
        for excess, size, memory in zip(overflow, sizes, ("flash", "RAM"), strict=True)
        if excess > 0
    ]
    advice = ["Use a smaller model or a larger board."] if overflow.flash_bytes > 0 else []
    if 0 < overflow.ram_bytes < arena_bytes:
        source = shell_word(workload.source or "MODEL")
        target = f"--device {shell_word(spec.argument)} --runtime mprof"
        advice.append(f"For the RAM, try: mprof fit {source} {target} -o small.tflite")
    problem = f"The model does not fit {spec.name}, so it was not flashed"
    message = " ".join([f"{problem}: it is {' and '.join(parts)}.", *advice])
    return BoardError(message, "out_of_memory")

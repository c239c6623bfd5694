"""The keys of a device file that describe a microcontroller board, and how to reach it."""

import re
import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from profiler_cli.analysis.hardware.datasheet import CLOCK, Quantity
from profiler_cli.analysis.hardware.flash_timing import FlashTiming, read_flash_timing
from profiler_cli.core.errors import suggestion
from profiler_cli.core.units import parse_switch, parse_whole, parse_word
from profiler_cli.core.yaml_reader import YamlNode

UARTS = ("cmsdk", "stm32f4", "stm32f7", "stm32lp", "nrf52", "pl011", "ns16550")
_BOOT_ROMS = ("rp2040", "rp2350")
_INTERRUPT = Quantity(parse_whole, "0", "495")
_MAX_REGISTERS = 24
_VERBS = ("write", "set", "clear", "await", "copy", "if_at_least")


@dataclass(frozen=True, slots=True)
class MemoryMap:
    """Where the memories begin. Their sizes are under `hardware`."""

    flash: int
    ram: int
    #: Where the core looks for the vector table at reset.
    vectors: int


@dataclass(frozen=True, slots=True)
class Uart:
    """The UART that is connected to the host."""

    kind: str
    address: int
    clock_hz: int
    #: Its number at the NVIC. Only the simulator uses it, for the user's firmware.
    interrupt: int | None = None


@dataclass(frozen=True, slots=True)
class SetupStep:
    """One register access that sets up clocks or pins. As data, a new board needs no C."""

    verb: str
    address: int
    value: int


@dataclass(frozen=True, slots=True)
class Board:
    """A board's settings. Each field is a key of the device file, or None if the file omits it."""

    memory_map: MemoryMap | None = None
    fpu: str | None = None
    caches: bool | None = None
    flash_timing: FlashTiming | None = None
    #: The chip whose boot ROM must find something of its own at the flash's start.
    boot_rom: str | None = None
    uart: Uart | None = None
    setup: tuple[SetupStep, ...] | None = None
    #: The addresses and the first values of registers, in the simulator.
    registers: tuple[tuple[int, int], ...] | None = None
    probe_target: str | None = None
    qemu: str | None = None
    #: The rate of that machine's own clock, in Hz, whatever the core is assumed to run at.
    qemu_clock: int | None = None
    port: str | None = None
    probe: str | None = None
    baud: int | None = None
    #: What the user's own firmware speaks. None stands for mprof's firmware.
    protocol: str | None = None
    build: tuple[str, ...] | None = None
    image: str | None = None
    flash: tuple[str, ...] | None = None
    adb_host: str | None = None
    #: False lets the user's own firmware be timed though its outputs are not the model's.
    check_outputs: bool | None = None

    def over(self, base: "Board") -> "Board":
        """Return these settings, with the missing ones taken from `base`."""
        own = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) is not None}
        return replace(base, **own)


KEYS = tuple(field.name for field in fields(Board))


def read_board(values: Mapping[str, YamlNode]) -> Board:
    """Read the keys of a device file that describe a board."""
    return Board(**{key: _READERS[key](value) for key, value in values.items() if key in KEYS})


def _memory_map(value: YamlNode) -> MemoryMap:
    places = {k: v.parsed(parse_word) for k, v in value.fields(("flash", "ram", "vectors")).items()}
    if not places.keys() >= {"flash", "ram"}:
        value.reject("a memory map needs the addresses of flash and ram.")
    return MemoryMap(places["flash"], places["ram"], places.get("vectors", places["flash"]))


def _uart(value: YamlNode) -> Uart:
    parts = value.fields(("kind", "address", "clock", "interrupt"))
    number = parts.pop("interrupt", None)
    if len(parts) < 3:
        value.reject("a UART needs a kind, an address and a clock.")
    address, clock_hz = parts["address"].parsed(parse_word), CLOCK.read("clock", parts["clock"])
    interrupt = _INTERRUPT.read("interrupt", number) if number else None
    return Uart(_one_of(UARTS)(parts["kind"]), address, clock_hz, interrupt)


def _step(text: str) -> SetupStep:
    verb, *numbers = text.lower().replace(",", " ").split() or [""]
    if verb not in _VERBS or len(numbers) != 2:
        raise ValueError(f'write a step as "set 0x40023830 0x1", with one of {", ".join(_VERBS)}.')
    return SetupStep(verb, *map(parse_word, numbers))


def _registers(value: YamlNode) -> tuple[tuple[int, int], ...]:
    def pair(text: str) -> tuple[int, int]:
        if len(words := text.replace(",", " ").split()) != 2:
            raise ValueError('write an address and its value, as in "0x4602083C 0x38000".')
        return parse_word(words[0]), parse_word(words[1])

    if len(items := value.items()) > _MAX_REGISTERS:
        value.reject(f"give up to {_MAX_REGISTERS} registers.")
    return tuple(item.parsed(pair) for item in items)


def _baud(text: str) -> int:
    if not 300 <= (baud := parse_whole(text)) <= 12_000_000:
        raise ValueError(f"{baud} is not a valid baud rate. The usual one is 115200.")
    return baud


def _command(value: YamlNode) -> tuple[str, ...]:
    items = value.items()
    if len(items) != 1 or items[0] is not value:
        return tuple(item.text() for item in items)
    if re.fullmatch(r"[\d.]+\s*\w{0,3}", value.text()):
        value.reject('a command is expected here. The size of the flash goes under "hardware".')
    words = value.parsed(_split)
    if {"&&", "||", "|", ";", ">", "<"} & set(words):
        value.reject("a command runs with no shell. Put its steps in a script, and name that.")
    return words


def _split(text: str) -> tuple[str, ...]:
    """Split as a shell does, but leave backslashes alone, for the paths of Windows."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    return tuple(lexer)


def _one_of(known: Collection[str]) -> Callable[[YamlNode], str]:
    def read(value: YamlNode) -> str:
        if (word := value.text().lower()) not in known:
            value.reject(f'"{value.text()}" is not known. {suggestion(word, known)}')
        return word

    return read


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*", text, re.ASCII):
        raise ValueError(f'"{text}" is not a plain name. Use letters, digits and dashes.')
    return text.lower()


_READERS: dict[str, Callable[[YamlNode], Any]] = {
    "memory_map": _memory_map,
    "fpu": _one_of(("none", "single", "double")),
    "caches": lambda value: value.parsed(parse_switch),
    "flash_timing": read_flash_timing,
    "boot_rom": _one_of(_BOOT_ROMS),
    "uart": _uart,
    "setup": lambda value: tuple(item.parsed(_step) for item in value.items()),
    "registers": _registers,
    "probe_target": lambda value: value.parsed(_name),
    "qemu": lambda value: value.parsed(_name),
    "qemu_clock": lambda value: CLOCK.read("qemu_clock", value),
    "port": YamlNode.text,
    "probe": YamlNode.text,
    "baud": lambda value: value.parsed(_baud),
    "protocol": _one_of(("mprof", "mlperf")),
    "build": _command,
    "image": lambda value: str(value.file().absolute()),
    "flash": _command,
    "adb_host": YamlNode.text,
    "check_outputs": lambda value: value.parsed(parse_switch),
}

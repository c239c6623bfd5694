"""A board's validated device file, and the compiler flags and kernels that follow from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from profiler_cli.analysis.hardware.board import Board
from profiler_cli.analysis.hardware.device_files import DeviceFile, Hardware, find_device_file
from profiler_cli.analysis.hardware.flash_timing import FlashTiming
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.paths import CONFIGS
from profiler_cli.core.units import format_hertz
from profiler_cli.devices.mcu.cores import (
    CORES,
    USUAL_TIMING,
    Architecture,
    Core,
    CoreTiming,
    find_core,
)
from profiler_cli.devices.mcu.serial_port import BAUD

_CLOCKS_PER_BIT = 16
#: An STM32's low-power UART divides its clock by no more than this.
_MAX_LPUART_CLOCKS_PER_BIT = 4095


@dataclass(frozen=True, slots=True)
class BoardSpec:
    """A board's description. A board that runs its user's firmware may leave most of it out."""

    name: str
    path: str
    board: Board
    hardware: Hardware
    setup_clock_hz: int | None = None
    #: Whether the simulator stands in for a physical board.
    is_simulated: bool = False

    @classmethod
    def of(cls, entry: DeviceFile, emulate: bool = False) -> Self:
        """Read the description from a device file."""
        board, hardware = entry.board or Board(), entry.hardware or Hardware()
        return cls(
            entry.name,
            entry.path,
            board,
            hardware,
            entry.setup_clock_hz,
            emulate and not board.qemu,
        )

    @property
    def argument(self) -> str:
        """The board's `--device` value: its name, or its path if the name does not find it."""
        named = find_device_file(self.name)
        return self.name if named and named.path == self.path else self.path

    @property
    def core(self) -> str | None:
        """The core's name, as the device file spells it."""
        return self.hardware.clusters[0].core if self.hardware.clusters else None

    @property
    def clock_hz(self) -> int | None:
        """The core's clock."""
        return self.hardware.clusters[0].clock_hz if self.hardware.clusters else None

    @property
    def baud(self) -> int:
        """The serial port's baud rate."""
        return self.board.baud or BAUD

    @property
    def known_core(self) -> Core | None:
        """What mprof knows of the core, if anything."""
        return find_core(self.core or "")

    @property
    def architecture(self) -> Architecture:
        """The core's architecture. A core that is not known is taken for the most common kind."""
        return self.known_core.architecture if self.known_core else Architecture.ARMV7M

    @property
    def is_emulated(self) -> bool:
        """Whether the firmware runs on this machine, in QEMU or in the simulator."""
        return self.is_simulated or bool(self.board.qemu)

    @property
    def timing(self) -> CoreTiming:
        """How well the core's cycles are known."""
        return self.known_core.timing if self.known_core else USUAL_TIMING

    @property
    def flash_timing(self) -> FlashTiming:
        """The flash's wait states and caches. QEMU's boards need none."""
        return self.board.flash_timing or FlashTiming()

    @property
    def is_checked_chip(self) -> bool:
        """Whether the simulator has been compared with measured times of this very chip."""
        return (self.hardware.soc or "").startswith(self.timing.checked_on)

    def tolerance(self, flash_wait_fraction: float) -> float:
        """Return how far a modelled time may be off. Other chips' flash is partly assumed."""
        return self.timing.tolerance + (0 if self.is_checked_chip else flash_wait_fraction / 2)

    @property
    def simulator_obstacle(self) -> str | None:
        """Why the simulator cannot run this board's firmware, as a clause, if it cannot."""
        board, hardware, core = self.board, self.hardware, self.known_core
        if hardware.clusters and not (core and core.pipeline):
            return f"mprof has no cycle model of its {self.core} core"
        needs: dict[str, object] = {"clusters": core, "ram": hardware.ram_bytes, "uart": board.uart}
        needs |= {"flash under hardware": hardware.flash_bytes, "memory_map": board.memory_map}
        needs["flash_timing"] = board.flash_timing or board.qemu
        needs["image"] = board.image or not board.protocol
        missing = [key for key, value in needs.items() if not value]
        return f"{self.path} lacks {listing(missing)}" if missing else None

    @property
    def kernels(self) -> str:
        """The kind of kernels that suit the core."""
        return self._require_core().kernels

    @property
    def has_firmware(self) -> bool:
        """Whether mprof can link its own firmware for the board."""
        core, board = self.known_core, self.board
        return bool(core and core.cpus and board.uart and board.memory_map and self.clock_hz)

    @property
    def compiler_flags(self) -> tuple[str, ...]:
        """The flags that select the core and its FPU in zig."""
        self._require_compiler()
        core = self._require_core()
        fpu = self.board.fpu or next(iter(core.cpus))
        if fpu not in core.cpus:
            fpus = listing(core.cpus)
            raise InputError(f'{self.path}: for a {self.core}, "fpu" is one of {fpus}.')
        return core.compiler_flags(fpu)

    def check(self) -> None:
        """Reject a device file that lacks a key that its kind of firmware needs."""
        board, hardware = self.board, self.hardware
        needs: dict[str, object] = {}
        if self.is_simulated and (obstacle := self.simulator_obstacle):
            raise InputError(f"--emulate cannot run {self.name}: {obstacle}. {self._what_works}")
        if board.protocol is None and (board.build or board.image):
            needs = {"protocol": None}
        elif board.protocol is None:
            self._require_compiler()
            needs = {"clusters": hardware.clusters, "ram": hardware.ram_bytes}
            needs |= {"flash under hardware": hardware.flash_bytes, "uart": board.uart}
            needs |= {"memory_map": board.memory_map}
        if board.qemu and (board.port or board.flash or board.adb_host):
            raise InputError(
                f"{self.path}: {self.name} is emulated, so it has no port, flash command or host. "
                'Make it "like" a real board, or leave those out.'
            )
        if board.qemu:
            needs |= {"qemu_clock": board.qemu_clock or board.protocol}
            needs |= {"clusters": hardware.clusters, "image": board.image or not board.protocol}
        elif self.is_simulated:
            pass  # nothing is flashed
        elif board.adb_host:
            needs["port"] = board.port
            needs["flash"] = board.flash or (board.protocol and not board.image)
        elif board.image or not board.protocol:
            needs |= {"probe_target or flash": board.probe_target or board.flash}
        missing = [key for key, value in needs.items() if not value]
        if missing and Path(self.path).is_relative_to(CONFIGS):
            raise InputError(
                f'mprof cannot flash {self.name} by itself. Write a device file with "like: '
                f'{self.name}", a "flash" command and a "port". {self.emulation_advice}'
            )
        if missing:
            raise InputError(
                f"{self.path}: to run a model, {self.name} needs {listing(missing)}. Add that, or "
                'inherit it from another board with "like".'
            )
        if board.protocol is None:
            self._check_values()

    def _check_values(self) -> None:
        """Reject values that would not build, or with which the board would seem to be silent."""
        board, hardware = self.board, self.hardware
        assert board.uart
        assert board.memory_map
        clocks_hz = self.clock_hz or 0, board.uart.clock_hz, board.qemu_clock or 0
        ram_end = board.memory_map.ram + (hardware.ram_bytes or 0)
        problems = {
            "its clocks must be under 4.29 GHz": max(clocks_hz) >= 2**32,
            "its RAM must end within 32 bits": ram_end >= 2**32,
            f"its UART needs a clock of {_CLOCKS_PER_BIT} times the baud rate": not board.qemu
            and board.uart.clock_hz < _CLOCKS_PER_BIT * self.baud,
            f"its UART's clock must be at most {_MAX_LPUART_CLOCKS_PER_BIT} times the baud rate": (
                board.uart.kind == "stm32lp"
                and board.uart.clock_hz > _MAX_LPUART_CLOCKS_PER_BIT * self.baud
            ),
        }
        if problem := next((problem for problem, is_found in problems.items() if is_found), None):
            raise InputError(f"{self.path}: for mprof's firmware, {problem}. Check the units.")
        for key, value in (("caches", board.caches), ("boot_rom", board.boot_rom)):
            if value and self.architecture is Architecture.RV32:
                raise InputError(f'{self.path}: "{key}" is only for a Cortex-M. Remove it.')
        if not board.qemu and self.setup_clock_hz not in (None, self.clock_hz):
            stated, base = (format_hertz(hz or 0) for hz in (self.clock_hz, self.setup_clock_hz))
            raise InputError(
                f'{self.path}: {self.name} has a clock of {stated}, but the "setup" that it '
                f'inherits runs the core at {base}. Give it a "setup" of its own.'
            )

    def _require_core(self) -> Core:
        if self.known_core is None:
            known = listing((core.name for core in CORES), len(CORES))
            raise InputError(f'{self.path}: mprof knows the cores {known}, but not "{self.core}".')
        return self.known_core

    def _require_compiler(self) -> None:
        if self.known_core and not self.known_core.cpus:
            raise InputError(
                f"mprof cannot run a model on {self.name}, since it builds no firmware for the "
                f"{self.core} core. {self._what_works} To time your own firmware, write a device "
                'file with "protocol: mprof" and a "port".'
            )

    @property
    def _what_works(self) -> str:
        return f'"mprof estimate", "mprof fit" and "mprof export" take --device {self.argument}.'

    @property
    def emulation_advice(self) -> str:
        """What can be done without the board."""
        if self.simulator_obstacle:
            return self._what_works
        return "To time the model without the board, add --emulate."

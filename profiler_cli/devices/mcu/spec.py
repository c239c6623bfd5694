"""A board's validated device file, and the compiler flags and kernels that follow from it."""

from dataclasses import dataclass
from typing import Self

from profiler_cli.analysis.hardware.board import Board
from profiler_cli.analysis.hardware.device_files import DeviceFile, Hardware, find_device_file
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.units import format_hertz
from profiler_cli.devices.mcu.serial_port import BAUD

_CLOCKS_PER_BIT = 16
#: Each core's best kernels, and the compiler's name for it with each FPU.
_CORES = {
    "cortex-m3": ("portable", {"none": "cortex_m3"}),
    "cortex-m4": ("dsp", {"none": "cortex_m4", "single": "cortex_m4+vfp4d16sp"}),
    "cortex-m7": (
        "dsp",
        {
            "none": "cortex_m7",
            "single": "cortex_m7+fp_armv8d16sp",
            "double": "cortex_m7+fp_armv8d16",
        },
    ),
    "cortex-m33": ("dsp", {"none": "cortex_m33+dsp", "single": "cortex_m33+dsp+fp_armv8d16sp"}),
    "cortex-m55": ("helium", {"single": "cortex_m55+mve_fp", "double": "cortex_m55+mve_fp"}),
    "cortex-m85": ("helium", {"single": "cortex_m85+mve_fp", "double": "cortex_m85+mve_fp"}),
}


@dataclass(frozen=True, slots=True)
class BoardSpec:
    """A board's description. A board that runs its user's firmware may leave most of it out."""

    name: str
    path: str
    board: Board
    hardware: Hardware
    setup_clock_hz: int | None = None

    @classmethod
    def of(cls, entry: DeviceFile) -> Self:
        """Read the description from a device file."""
        board, hardware = entry.board or Board(), entry.hardware or Hardware()
        return cls(entry.name, entry.path, board, hardware, entry.setup_clock_hz)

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
    def has_known_core(self) -> bool:
        """Whether mprof builds for the core."""
        return self._core_key in _CORES

    @property
    def kernels(self) -> str:
        """The kind of kernels that suit the core."""
        return self._known_core()[0]

    @property
    def compiler_flags(self) -> tuple[str, ...]:
        """The flags that select the core and its FPU in zig."""
        names = self._known_core()[1]
        fpu = self.board.fpu or next(iter(names))
        if fpu not in names:
            raise InputError(f'{self.path}: for a {self.core}, "fpu" is one of {listing(names)}.')
        abi = "eabi" if fpu == "none" else "eabihf"
        return "-target", f"thumb-freestanding-{abi}", f"-mcpu={names[fpu]}"

    def check(self) -> None:
        """Reject a device file that lacks a key that its kind of firmware needs."""
        board, hardware = self.board, self.hardware
        needs: dict[str, object] = {}
        if board.protocol is None:
            needs = {"clusters": hardware.clusters, "ram": hardware.ram_bytes}
            needs |= {"flash under hardware": hardware.flash_bytes, "uart": board.uart}
            needs |= {"memory_map": board.memory_map}
        if board.protocol is None and (board.build or board.image):
            needs = {"protocol": None}
        if board.qemu and (board.port or board.flash or board.adb_host):
            raise InputError(
                f"{self.path}: {self.name} is emulated, so it has no port, flash command or host. "
                'Make it "like" a real board, or leave those out.'
            )
        if board.qemu:
            needs |= {"qemu_clock": board.qemu_clock or board.protocol}
            needs |= {"clusters": hardware.clusters, "image": board.image or not board.protocol}
        elif board.adb_host:
            needs["port"] = board.port
            needs["flash"] = board.flash or (board.protocol and not board.image)
        elif board.image or not board.protocol:
            needs |= {"probe_target or flash": board.probe_target or board.flash}
        if missing := [key for key, value in needs.items() if not value]:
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
        }
        if problem := next((problem for problem, is_found in problems.items() if is_found), None):
            raise InputError(f"{self.path}: for mprof's firmware, {problem}. Check the units.")
        if not board.qemu and self.setup_clock_hz not in (None, self.clock_hz):
            stated, base = (format_hertz(hz or 0) for hz in (self.clock_hz, self.setup_clock_hz))
            raise InputError(
                f'{self.path}: {self.name} has a clock of {stated}, but the "setup" that it '
                f'inherits runs the core at {base}. Give it a "setup" of its own.'
            )

    @property
    def _core_key(self) -> str:
        return (self.core or "").lower().removeprefix("arm").strip().replace(" ", "-").rstrip("f")

    def _known_core(self) -> tuple[str, dict[str, str]]:
        if not self.has_known_core:
            known = listing(name.title() for name in _CORES)
            raise InputError(f'{self.path}: mprof builds for {known}, but not for "{self.core}".')
        return _CORES[self._core_key]

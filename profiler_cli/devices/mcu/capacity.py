"""A board's RAM and flash, and whether a runtime with its model fits in them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from profiler_cli.analysis.hardware.device_files import DeviceFile
from profiler_cli.analysis.tflm.builds import TFLM_KERNELS
from profiler_cli.core.errors import InputError
from profiler_cli.core.record import BudgetVerdict, MicroArena
from profiler_cli.core.units import format_bytes
from profiler_cli.devices.mcu.codegen.program import KERNELS, CProgram
from profiler_cli.devices.mcu.spec import BoardSpec

#: The RAM that is set aside for the stack of any program.
STACK_ROOM_BYTES = 2048
# What mprof's firmware adds to a model's C code, rounded up. Any application needs as much.
_FIRMWARE_RAM_BYTES, _FIRMWARE_FLASH_BYTES = 128, 8192


class MemoryDemand(NamedTuple):
    """The RAM and flash that a runtime and its model need, without the stack."""

    ram_bytes: int
    flash_bytes: int
    #: Whether the flash is that of a linked image. Otherwise it is an estimate on the high side.
    is_linked: bool = False


def micro_demand(micro: MicroArena, file_bytes: int) -> MemoryDemand:
    """Return the memory of TFLite Micro with a model that it runs."""
    assert micro.enough_bytes
    return MemoryDemand(micro.enough_bytes, file_bytes + (micro.code_bytes or 0))


def firmware_demand(program: CProgram) -> MemoryDemand:
    """Estimate the memory of a small firmware around a model's C code, without compiling it."""
    return MemoryDemand(
        program.arena_bytes + _FIRMWARE_RAM_BYTES,
        program.weight_bytes + program.code_bytes + _FIRMWARE_FLASH_BYTES,
    )


@dataclass(frozen=True, slots=True)
class Capacity:
    """A board's RAM and flash, and how much of each the application reserves."""

    spec: BoardSpec
    ram_bytes: int
    flash_bytes: int
    #: The kind of kernels that suits its core, or every kind if the core is not known.
    kernels: tuple[str, ...]
    #: Which of TFLM_KERNELS TFLite Micro runs there, or all of them if the core is not known.
    tflm_kernels: tuple[str, ...]
    reserved_ram_bytes: int = 0
    reserved_flash_bytes: int = 0

    @classmethod
    def of(
        cls, entry: DeviceFile, reserved_ram_bytes: int = 0, reserved_flash_bytes: int = 0
    ) -> Self:
        """Read the capacity from a board's device file, or raise InputError."""
        spec = BoardSpec.of(entry)
        ram_bytes, flash_bytes = spec.hardware.ram_bytes, spec.hardware.flash_bytes
        if ram_bytes is None or flash_bytes is None:
            raise InputError(f'{entry.path} must give "ram" and "flash" under "hardware".')
        for memory, size, reserved in (
            ("RAM", ram_bytes, reserved_ram_bytes),
            ("flash", flash_bytes, reserved_flash_bytes),
        ):
            if reserved >= size:
                raise InputError(
                    f"--reserve leaves none of the {format_bytes(size)} of {memory} that "
                    f"{entry.name} has. Reserve less."
                )
        core = spec.known_core
        kernels = (core.kernels,) if core else KERNELS
        tflm_kernels = (core.tflm_kernels,) if core else TFLM_KERNELS
        reserved_bytes = reserved_ram_bytes, reserved_flash_bytes
        return cls(spec, ram_bytes, flash_bytes, kernels, tflm_kernels, *reserved_bytes)

    @property
    def name(self) -> str:
        """The board's name."""
        return self.spec.name

    @property
    def stack_bytes(self) -> int:
        """The room for the stack that the application's reserve does not cover."""
        return max(STACK_ROOM_BYTES - self.reserved_ram_bytes, 0)

    def verdicts(self, demand: MemoryDemand) -> tuple[BudgetVerdict, BudgetVerdict]:
        """Check a demand, plus the stack, against the RAM and the flash."""
        ram_bytes = demand.ram_bytes + self.stack_bytes
        return (
            size_verdict("ram", ram_bytes, self.ram_bytes - self.reserved_ram_bytes),
            size_verdict("flash", demand.flash_bytes, self.flash_bytes - self.reserved_flash_bytes),
        )


def size_verdict(name: str, needed_bytes: int, limit_bytes: int) -> BudgetVerdict:
    """Check a size against its limit."""
    fits = needed_bytes <= limit_bytes
    return BudgetVerdict(name, "bytes", limit_bytes, False, needed_bytes, fits)

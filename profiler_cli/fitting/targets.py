"""What a model has to fit into: an arena, or a whole board."""

from dataclasses import dataclass

from profiler_cli.arguments import PathLike, device_names
from profiler_cli.checks import whole
from profiler_cli.devices.files import find_board_file
from profiler_cli.errors import InputError
from profiler_cli.fitting.attempts import Attempt
from profiler_cli.record import BudgetVerdict
from profiler_cli.units import format_bytes

_HELIUM_CORES = ("m52", "m55", "m85")
_MOST_BYTES = 2**50


@dataclass(frozen=True, slots=True)
class Board:
    """A board's memories, and what the application keeps of them."""

    name: str
    ram_bytes: int
    flash_bytes: int
    has_helium: bool
    reserved_ram_bytes: int
    reserved_flash_bytes: int

    def ram_needed(self, attempt: Attempt) -> int:
        """Add TFLite Micro's whole arena, and its optimised kernels' scratch."""
        micro = attempt.micro
        assert micro
        scratch = micro.helium_scratch_bytes if self.has_helium else micro.dsp_scratch_bytes
        return (micro.arena_bytes or 0) + scratch

    def flash_needed(self, attempt: Attempt) -> int:
        """Add the model and TFLite Micro's code."""
        assert attempt.micro
        return attempt.file_bytes + (attempt.micro.code_bytes or 0)


@dataclass(frozen=True, slots=True)
class Target:
    """Either limit may be absent, or both."""

    arena_bytes: int | None = None
    board: Board | None = None

    def verdicts(self, attempt: Attempt) -> tuple[BudgetVerdict, ...]:
        """Hold an attempt to each limit."""
        rows = []
        if self.arena_bytes is not None:
            rows.append(("activations", self.arena_bytes, attempt.arena_bytes))
        if board := self.board:
            ram, flash = board.ram_needed(attempt), board.flash_needed(attempt)
            rows.append(("ram", board.ram_bytes - board.reserved_ram_bytes, ram))
            rows.append(("flash", board.flash_bytes - board.reserved_flash_bytes, flash))
        return tuple(BudgetVerdict(n, "bytes", limit, False, v, v <= limit) for n, limit, v in rows)

    def ram_excess(self, attempt: Attempt) -> int:
        """Return the bytes of RAM that an attempt has too many. It is negative if there is room."""
        verdicts = [verdict for verdict in self.verdicts(attempt) if verdict.name != "flash"]
        return max((int((v.value or 0) - v.limit) for v in verdicts), default=0)

    def lacks_flash(self, attempt: Attempt) -> bool:
        """Tell whether an attempt is too large to store."""
        return any(v.name == "flash" and not v.passed for v in self.verdicts(attempt))


def target_of(
    ram_bytes: int | None, device: PathLike | None, reserve_ram_bytes: int, reserve_flash_bytes: int
) -> Target:
    """Check the options that set a target, or raise InputError."""
    if ram_bytes == 0:
        raise InputError("--ram must be more than 0. Give the room for activations, as in 256KiB.")
    if ram_bytes is not None:
        ram_bytes = whole("--ram, in bytes,", ram_bytes, most=_MOST_BYTES)
    ram, flash = (
        whole("--reserve, in bytes,", size, 0, _MOST_BYTES)
        for size in (reserve_ram_bytes, reserve_flash_bytes)
    )
    if device is None and (ram or flash):
        raise InputError("--reserve keeps part of a board. Add --device, or lower --ram.")
    return Target(
        ram_bytes, None if device is None else _board(device_names([device])[0], ram, flash)
    )


def _board(name: str, reserved_ram_bytes: int, reserved_flash_bytes: int) -> Board:
    entry = find_board_file(name)
    hardware = entry.hardware
    if hardware is None or hardware.ram_bytes is None or hardware.flash_bytes is None:
        raise InputError(f'{entry.path} must give "ram" and "flash" under "hardware".')
    for memory, size, reserved in (
        ("RAM", hardware.ram_bytes, reserved_ram_bytes),
        ("flash", hardware.flash_bytes, reserved_flash_bytes),
    ):
        if reserved >= size:
            raise InputError(
                f"--reserve leaves none of the {format_bytes(size)} of {memory} that {entry.name} "
                "has. Keep less."
            )
    has_helium = any(group.core.lower().endswith(_HELIUM_CORES) for group in hardware.clusters)
    sizes = hardware.ram_bytes, hardware.flash_bytes
    return Board(entry.name, *sizes, has_helium, reserved_ram_bytes, reserved_flash_bytes)

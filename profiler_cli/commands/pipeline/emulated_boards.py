"""`--device boards --emulate`: run a model on each physical board that has a cycle model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from profiler_cli.analysis.hardware.device_files import device_files
from profiler_cli.core.record import BoardDeployment, DeploymentTime, Result
from profiler_cli.core.validation import is_all_boards
from profiler_cli.devices.mcu.capacity import STACK_ROOM_BYTES
from profiler_cli.devices.mcu.spec import BoardSpec


@dataclass(frozen=True, slots=True)
class EmulatedBoards:
    """The boards that `boards` stands for, by name, and a warning for each that it leaves out."""

    specs: dict[str, BoardSpec]
    warnings: tuple[str, ...]

    @classmethod
    def find(cls) -> Self:
        """List the boards. One with the user's own firmware holds a model of its own."""
        physical = (BoardSpec.of(entry) for entry in device_files() if entry.is_physical_board)
        specs = [spec for spec in physical if not spec.board.protocol]
        left_out = (
            f"{s.name} is left out: {s.simulator_obstacle}." for s in specs if s.simulator_obstacle
        )
        return cls({s.name: s for s in specs if not s.simulator_obstacle}, tuple(left_out))

    def expand(self, names: Sequence[str]) -> list[str]:
        """Put the boards in the place of the word for them."""
        return [each for name in names for each in (self.specs if is_all_boards(name) else [name])]

    def as_candidate(self, result: Result) -> Result:
        """Mark a board's result as one of several, of which one that fits is enough."""
        spec, image = result.target and self.specs.get(result.target.device), result.footprint
        if not (spec and image and image.required_ram_bytes):
            return result
        latency, time = result.latency, None
        if latency and latency.range_ms:
            time = DeploymentTime("emulated", latency.mean_ms, *latency.range_ms)
        found = BoardDeployment(
            spec.name,
            "mprof",
            result.status == "ok",
            image.required_ram_bytes,
            image.flash_bytes,
            spec.hardware.ram_bytes or 0,
            spec.hardware.flash_bytes or 0,
            STACK_ROOM_BYTES,
            image.ram_over_bytes,
            image.flash_over_bytes,
            is_linked=True,
            time=time,
            is_candidate=True,
        )
        if not (found.fits or found.is_over):
            return result  # it failed for another cause
        return replace(result, deployments=(found,), warnings=(*result.warnings, *self.warnings))

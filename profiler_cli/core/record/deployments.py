"""The section of the record that says whether a model fits a board, with one runtime."""

from dataclasses import dataclass
from typing import Literal

BoardRuntime = Literal["tflm", "mprof"]


@dataclass(frozen=True, slots=True)
class DeploymentTime:
    """The time of one inference with one runtime on a board."""

    source: Literal["estimated", "emulated"]
    """`emulated` under `profile --emulate`, and otherwise `estimated`."""
    expected_ms: float
    """The time to expect."""
    low_ms: float
    """The low end of the range."""
    high_ms: float
    """The high end."""


@dataclass(frozen=True, slots=True)
class BoardDeployment:
    """A model on one board, with one runtime."""

    board: str
    """The board's name."""
    runtime: BoardRuntime
    """`tflm` for TFLite Micro, or `mprof` for the C that `export` writes."""
    fits: bool | None
    """Whether the runtime runs the model within the board's RAM and flash. Null if unknown."""
    ram_bytes: int | None
    """All the RAM that the runtime needs, with room for the stack. Null if it is unknown."""
    flash_bytes: int | None
    """The flash for the model and the runtime's code. Null if it is unknown."""
    board_ram_bytes: int
    """The RAM that the board has."""
    board_flash_bytes: int
    """The flash that the board has."""
    stack_bytes: int
    """The part of `ram_bytes` that is room for the stack."""
    ram_over_bytes: int | None = None
    """By how much the RAM is exceeded. Null if it is not."""
    flash_over_bytes: int | None = None
    """By how much the flash is exceeded. Null if it is not."""
    is_linked: bool = False
    """Whether the flash is that of a linked firmware. Otherwise the code's size is estimated."""
    unsupported: str | None = None
    """Why the runtime cannot run the model, or why its needs are unknown, with the operators."""
    time: DeploymentTime | None = None
    """The time on the board. Null where mprof has no basis for a time."""
    fit_command: str | None = None
    """The `mprof fit` command to try, if a rewrite could remove all that is in the way."""
    is_candidate: bool = False
    """Whether the board is one of `--device boards`, of which one that fits is enough."""

    @property
    def is_over(self) -> bool:
        """Whether the runtime is known to need more RAM or flash than the board has."""
        return bool(self.ram_over_bytes or self.flash_over_bytes)

"""What each runtime's reader returns."""

from dataclasses import dataclass

from profiler_cli.core.errors import DeviceError
from profiler_cli.graph.ir.model import Node


class NoProfileError(DeviceError):
    """The runtime did not tell its operators' times. The message is the reason."""


@dataclass(frozen=True, slots=True)
class TimedKernel:
    """Something that a runtime timed, and the layers whose work that was."""

    name: str
    op: str
    #: Its time in one inference, without that of anything else that is listed.
    mean_us: float
    layers: tuple[Node, ...] = ()
    #: How often it ran in one inference, if the runtime tells.
    calls: float | None = None
    #: Whether it is all that an accelerator did, which the runtime does not break down.
    is_lump: bool = False


@dataclass(frozen=True, slots=True)
class Profile:
    """One process's operators, in the order in which they first ran."""

    kernels: tuple[TimedKernel, ...]
    notes: tuple[str, ...] = ()
    #: One inference, as a position in `kernels`, a start and a duration in microseconds.
    timeline: tuple[tuple[int, float, float], ...] | None = None


def with_bodies(layers: list[Node]) -> tuple[Node, ...]:
    """Add the layers inside loops and branches, for a time that includes theirs."""
    inner = (node for layer in layers for body in layer.bodies for node in body.graph.walk())
    return (*layers, *inner)

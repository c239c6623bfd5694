"""The parts of the record that tell where an inference's time goes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

#: Profilers cut times off at whole microseconds, which would overstate a shorter one's rate by 10%.
MIN_RATED_MS = 0.005


@dataclass(frozen=True, slots=True)
class LayerTime:
    """The time of a layer, of layers that were fused, or of a kernel that is no layer's."""

    name: str
    """The layer, as in `static`, or a group's costliest. Otherwise the runtime's own name."""
    op: str
    """Its operator."""
    mean_ms: float
    """Its time in one inference, of the same `source` as the whole."""
    instructions: int | None = None
    """What it executed, in an emulator."""
    cycles: int | None = None
    """What it took of a board's clock."""
    members: tuple[int, ...] | None = None
    """Its positions in `static.layers`. Empty for time that is no layer's, and null in a log."""
    kernels: tuple[str, ...] = ()
    """What the runtime ran for it, by the runtime's names for the operators."""
    calls: float | None = None
    """How often it ran in one inference."""
    lump: bool = False
    """Whether it is an accelerator's whole part, which the runtime does not time by layer."""
    flops: int | None = None
    """Its members' arithmetic. Null where that depends on data."""
    traffic_bytes: int | None = None
    """What they read and write, but for tensors that stay inside the group. Null for a reshape."""
    share: float | None = None
    """Its part of all the operators' time, from 0 to 1."""
    gflops_per_s: float | None = None
    """`flops` over its time. Null with no arithmetic, or under 5 µs a call."""
    gb_per_s: float | None = None
    """`traffic_bytes` over its time, in 10⁹ bytes. Null in the same cases."""


@dataclass(frozen=True, slots=True)
class OperatorPass:
    """The process in which the operators were timed."""

    inferences: int
    """Its timed inferences."""
    mean_ms: float | None = None
    """One of them, with the profiler on."""
    slowdown: float | None = None
    """That over the latency's mean: 1.05 when the profiler cost 5%. Null in a log."""
    joined_share: float | None = None
    """The part of the operators' time that is some layer's, and no lump's. Null in a log."""
    notes: tuple[str, ...] = ()
    """What the runtime could not tell."""
    timeline: tuple[tuple[int, float, float], ...] | None = None
    """The median inference: a position in `layers`, a start and a duration in µs for each kernel.
    Null when the profiler tells no starts, or for more than 20,000 kernels."""


def with_rates(rows: Sequence[LayerTime]) -> tuple[LayerTime, ...]:
    """Fill in the figures that follow from each row's time and work."""
    total_ms = sum(row.mean_ms for row in rows)
    return tuple(
        replace(
            row,
            share=row.mean_ms / total_ms if total_ms else None,
            gflops_per_s=_billions_per_s(row.flops, row),
            gb_per_s=_billions_per_s(row.traffic_bytes, row),
        )
        for row in rows
    )


def _billions_per_s(count: int | None, row: LayerTime) -> float | None:
    if not count or row.mean_ms < MIN_RATED_MS * (row.calls or 1):
        return None
    return count / row.mean_ms / 1e6

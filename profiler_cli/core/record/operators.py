"""The sections of the record that show where an inference's time goes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

#: Profilers cut times off at whole microseconds, which would overstate a shorter one's rate by 10%.
MIN_RATED_MS = 0.005


@dataclass(frozen=True, slots=True)
class LayerTime:
    """The time of a layer, of fused layers, or of a kernel that belongs to no layer."""

    name: str
    """The layer, as in `static`, or a group's costliest. Otherwise the runtime's own name."""
    op: str
    """The operator."""
    mean_ms: float
    """The time in one inference, of the same `source` as the latency."""
    instructions: int | None = None
    """The instructions executed, in an emulator."""
    cycles: int | None = None
    """The clock cycles, on a board or in a model of one."""
    members: tuple[int, ...] | None = None
    """The layers' positions in `static.layers`. Empty for time that belongs to no layer, and null
    in a log."""
    kernels: tuple[str, ...] = ()
    """The kernels that the runtime ran, by its own names for the operators."""
    calls: float | None = None
    """The number of calls in one inference."""
    lump: bool = False
    """Whether this is an accelerator's whole subgraph, which the runtime does not time by layer."""
    flops: int | None = None
    """The members' arithmetic. Null where that depends on data."""
    traffic_bytes: int | None = None
    """The bytes that the members read and write, except tensors that stay inside the group. Null
    for a reshape."""
    share: float | None = None
    """The fraction of all the operators' time, from 0 to 1."""
    gflops_per_s: float | None = None
    """`flops` over the time. Null with no arithmetic, or under 5 µs per call."""
    gb_per_s: float | None = None
    """`traffic_bytes` over the time, in 10⁹ bytes. Null in the same cases."""
    stall_cycles: int | None = None
    """As in `latency`."""
    flash_wait_cycles: int | None = None
    """As in `latency`."""


@dataclass(frozen=True, slots=True)
class OperatorPass:
    """The process in which the operators were timed."""

    inferences: int
    """The number of timed inferences."""
    mean_ms: float | None = None
    """The mean time of one inference, with the profiler on."""
    slowdown: float | None = None
    """That time over the latency's mean: 1.05 when the profiler cost 5%. Null in a log."""
    joined_share: float | None = None
    """The fraction of the operators' time that was matched to layers, without any `lump`. Null in a
    log."""
    notes: tuple[str, ...] = ()
    """What the runtime could not report."""
    timeline: tuple[tuple[int, float, float], ...] | None = None
    """The median inference: a position in `layers`, a start and a duration in µs for each kernel.
    Null when the profiler reports no starts, or for more than 20,000 kernels."""


def with_rates(rows: Sequence[LayerTime]) -> tuple[LayerTime, ...]:
    """Fill in each row's fraction of the time, and its rates."""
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
    if not count or row.mean_ms < MIN_RATED_MS * max(row.calls or 1, 1):
        return None
    return count / row.mean_ms / 1e6

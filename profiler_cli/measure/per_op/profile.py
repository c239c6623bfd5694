"""A runtime's profile as timed kernels, and its conversion to the record's per-operator rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from profiler_cli.analysis.cost.layers import CostCounter, LayerCost, total
from profiler_cli.analysis.cost.weights import Weights
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.record.operators import LayerTime, with_rates
from profiler_cli.devices.protocol import RunReport
from profiler_cli.graph.ir.families import VIEWS
from profiler_cli.graph.ir.model import Graph, Node, Tensor


class NoProfileError(DeviceError):
    """The runtime did not report its operators' times. The message is the reason."""


@dataclass(frozen=True, slots=True)
class TimedKernel:
    """Something that a runtime timed, and the layers whose work it did."""

    name: str
    op: str
    #: The time in one inference, without that of any other listed kernel.
    mean_us: float
    layers: tuple[Node, ...] = ()
    #: The calls in one inference, if the runtime reports them.
    calls: float | None = None
    #: Whether this is an accelerator's total, which the runtime does not break down.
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


def read_profile(
    runtime: str, report: RunReport, folder: Path, graph: Graph, inferences: int
) -> Profile:
    """Match a profiled process's last inferences to a graph, or raise NoProfileError."""
    # Each reader is loaded on demand, since onnx takes longer to import than many commands take.
    if report.layers:
        from profiler_cli.measure.per_op.from_litert import profile_from_rows

        return profile_from_rows(report.layers, graph)
    reader = f"{__package__}.from_{runtime}"
    if not find_spec(reader) or not any(folder.iterdir()):
        raise NoProfileError(f"{runtime} reported no operators.")
    try:
        profile: Profile = import_module(reader).read_profile(folder, graph, inferences)
    except (OSError, ValueError, LookupError) as error:
        raise NoProfileError(f"{runtime}'s profile cannot be read ({error}).") from error
    return profile


@dataclass(frozen=True, slots=True)
class ProfileRows:
    """A profile, as the record stores it."""

    rows: tuple[LayerTime, ...]
    timeline: tuple[tuple[int, float, float], ...] | None


def tabulate(graph: Graph, profile: Profile) -> ProfileRows:
    """Make a row of each set of kernels that share layers."""
    table, groups = _StaticTable(graph), _groups(profile.kernels)
    rows = with_rates([table.row([profile.kernels[k] for k in group]) for group in groups])
    if profile.timeline is None:
        return ProfileRows(rows, None)
    row_index = {kernel: row for row, group in enumerate(groups) for kernel in group}
    timeline = tuple((row_index[k], start, span) for k, start, span in profile.timeline)
    return ProfileRows(rows, timeline)


def _groups(kernels: Sequence[TimedKernel]) -> list[list[int]]:
    users: dict[Node, list[int]] = defaultdict(list)
    for position, kernel in enumerate(kernels):
        for layer in kernel.layers:
            users[layer].append(position)
    groups, seen = [], set()
    for first in range(len(kernels)):
        group, pending = [], [first]
        while pending:
            if (position := pending.pop()) not in seen:
                seen.add(position)
                group.append(position)
                pending += (k for layer in kernels[position].layers for k in users.pop(layer, ()))
        if group:
            groups.append(sorted(group))
    return groups


class _StaticTable:
    """The layers' costs, in the order of `static.layers`."""

    def __init__(self, graph: Graph) -> None:
        self._costs = CostCounter(Weights(graph)).count(graph)
        self._positions = {cost.node: position for position, cost in enumerate(self._costs)}
        self._readers: dict[Tensor | None, set[Node | None]] = defaultdict(set)
        self._note_readers(graph)
        # After such a node, shapes are a declared maximum and not what ran.
        self._bounded: set[Tensor | None] = set()
        for node in graph.walk():
            if (node.gap and not node.bodies) or not self._bounded.isdisjoint(node.inputs):
                self._bounded.update(filter(None, node.outputs))

    def _note_readers(self, graph: Graph) -> None:
        for tensor in graph.outputs:
            self._readers[tensor].add(None)
        for node in graph.nodes:
            for operand in (*node.inputs, *node.captures):
                self._readers[operand].add(node)
            for body in node.bodies:
                self._note_readers(body.graph)

    def row(self, kernels: Sequence[TimedKernel]) -> LayerTime:
        """Return the row of some kernels that did their layers' work together."""
        layers = {layer for kernel in kernels for layer in kernel.layers}
        members = sorted(self._positions[layer] for layer in layers if layer in self._positions)
        costs = [self._costs[position] for position in members]
        first = kernels[0]
        main = None if first.is_lump else max(costs, key=_importance, default=None)
        is_counted = bool(costs) and self._ran_as_counted(costs, first.calls)
        return LayerTime(
            name=main.name if main else first.name,
            op=main.node.op if main else first.op,
            mean_ms=sum(kernel.mean_us for kernel in kernels) / 1000,
            members=tuple(members),
            kernels=tuple(dict.fromkeys(kernel.op for kernel in kernels)),
            calls=first.calls,
            lump=first.is_lump,
            flops=total(cost.flops for cost in costs) if is_counted else None,
            traffic_bytes=self._traffic(costs) if is_counted else None,
        )

    def _ran_as_counted(self, costs: Sequence[LayerCost], calls: float | None) -> bool:
        """Tell whether the static costs are the work that was timed, whatever the data was."""
        if calls is not None and calls != costs[-1].repeats:
            return False
        return all(
            cost.repeats is not None
            and not cost.node.gap
            and self._bounded.isdisjoint(cost.node.outputs)
            for cost in costs
        )

    def _traffic(self, costs: Sequence[LayerCost]) -> int | None:
        """Count each tensor that enters or leaves a group once. A view moves nothing."""
        if all(cost.node.key in VIEWS for cost in costs):
            return None
        group = {cost.node for cost in costs}
        seen: set[Tensor] = set()
        traffic = 0
        for cost in costs:
            if cost.bytes_read is None or cost.bytes_written is None:
                return None
            inputs, outputs = (set(filter(None, t)) for t in (cost.node.inputs, cost.node.outputs))
            kept = {t for t in outputs if self._readers[t] and self._readers[t] <= group}
            traffic += max(0, cost.bytes_read - _bytes(inputs & seen, cost))
            traffic += max(0, cost.bytes_written - _bytes(kept, cost))
            seen |= inputs | outputs
        return traffic


def _importance(cost: LayerCost) -> tuple[bool, int, int]:
    return bool(cost.node.bodies), cost.macs or 0, cost.flops or 0


def _bytes(tensors: set[Tensor], cost: LayerCost) -> int:
    return sum(tensor.nbytes or 0 for tensor in tensors) * cost.passes

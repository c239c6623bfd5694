"""Search for the order of operators with the lowest peak of activation memory.

The bytes alive depend only on which operators have run, and not on their order. So the search keeps
the best way to each such set, one size of set after another. It is exact if it drops none of them.
"""

import heapq
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from profiler_cli.analysis.memory import precedence
from profiler_cli.analysis.memory.lifetimes import ALIGNMENT, aligned, live_bytes, timeline
from profiler_cli.graph.ir.model import Graph, Node, Tensor

#: How many sets of one size are kept, in one try after another.
_WIDTHS = (1, 16, 256, 4_096, 65_536)
_MAX_MOVES = 32
#: Masks make the work on a stretch quadratic, so a longer one is searched in parts.
_MAX_STRETCH = 5_000


class Ordering(NamedTuple):
    """A graph whose nodes are in the best order that was found."""

    graph: Graph
    is_optimal: bool


@dataclass(frozen=True, slots=True)
class Liveness:
    """What decides the bytes that are alive, apart from the order."""

    kept: Collection[Tensor] = ()
    in_place: bool = False
    demanded: Collection[Node] = ()
    alignment: int = ALIGNMENT


class _Move(NamedTuple):
    """Running one node. Masks are over the nodes of its stretch."""

    needs: int
    enables: list[int]
    #: What it allocates while it runs, and how much of that outlasts it.
    takes: int
    leaves: int
    #: For each input that may die in the stretch: its readers, its bytes, and what writing over it
    #: would save.
    inputs: list[tuple[int, int, int]]


class _State(NamedTuple):
    peak: int
    live: int
    done: int
    ready: int
    #: The last move, and the trail before it.
    trail: "tuple[int, object] | None"


def best_order(graph: Graph, liveness: Liveness, deadline: float) -> Ordering:
    """Keep the file's order unless another has a lower peak."""
    nodes = [node for node in graph.nodes if not node.folded]
    needs = _constraints(nodes, liveness)
    meetings = _boundaries(needs)
    cuts = [cut for span in pairwise(meetings) for cut in range(*span, _MAX_STRETCH)]
    stretches = list(_stretches(graph, nodes, needs, [*cuts, len(nodes)], liveness))
    floor = proven = max((stretch.floor for stretch in stretches), default=0)
    order = list(nodes)
    for stretch in sorted(stretches, key=lambda stretch: -stretch.peak):
        for width in _WIDTHS:
            if stretch.peak <= floor or (width > 1 and time.monotonic() >= deadline):
                break
            if stretch.improve(width, floor, deadline if width > 1 else float("inf")):
                proven = stretch.peak if stretch.peak > floor else proven
                break
        floor = max(floor, stretch.peak)
        begin = stretch.begin
        order[begin : begin + len(stretch.order)] = (nodes[begin + n] for n in stretch.order)
    if order != nodes:
        graph = graph.running(order)
    return Ordering(graph, floor <= proven and len(cuts) < len(meetings))


class _Stretch:
    """Nodes that can change places only among themselves."""

    def __init__(self, begin: int, moves: Sequence[_Move], live: int, unread: int) -> None:
        """`unread` is the bytes of inputs that nothing needs, which last for the first step."""
        self._unread = unread
        self.begin, self.moves, self.order = begin, moves, list(range(len(moves)))
        ready = sum(1 << n for n, move in enumerate(moves) if not move.needs)
        self._start = state = _State(0, live, 0, ready, None)
        for number in self.order:
            state = self._after(state, number)._replace(trail=None)
        self.peak = state.peak
        #: No order has a lower peak.
        self.floor = self.peak if len(moves) == 1 else 0

    def improve(self, width: int, floor: int, deadline: float) -> bool:
        """Look for a lower peak, down to `floor`, and return whether the search was complete."""
        level, is_complete = [self._start._replace(peak=floor)], True
        for _ in self.moves:
            following: dict[int, _State] = {}
            for state in level:
                if time.monotonic() > deadline:
                    return False
                is_complete &= state.ready.bit_count() <= _MAX_MOVES
                for new in self._successors(state):
                    if new.peak < following.get(new.done, self).peak:
                        following[new.done] = new
            is_complete &= len(following) <= width
            level = heapq.nsmallest(width, following.values(), key=lambda s: (s.peak, s.live))
            if not level:
                return is_complete
        self.peak, self.order = level[0].peak, _unwound(level[0])
        return is_complete

    def _successors(self, state: _State) -> list[_State]:
        enabled = self.moves[state.trail[0]].enables[:_MAX_MOVES] if state.trail else []
        numbers = (*(n for n in enabled if state.ready >> n & 1), *_bits(state.ready))
        successors = []
        for number in dict.fromkeys(numbers):
            new = self._after(state, number)
            # A move that raises neither the peak nor the live bytes can only help the others.
            if new.peak == state.peak and new.live <= state.live:
                return [new]
            successors.append(new)
        return successors

    def _after(self, state: _State, number: int) -> _State:
        move, done = self.moves[number], state.done | 1 << number
        freed = saved = 0
        for readers, nbytes, saving in move.inputs:
            if readers & done == readers:
                freed, saved = freed + nbytes, max(saved, saving)
        ready = state.ready ^ 1 << number
        for other in move.enables:
            if self.moves[other].needs & done == self.moves[other].needs:
                ready |= 1 << other
        unread = 0 if state.done else self._unread
        peak = max(state.peak, state.live + move.takes - saved + unread)
        return _State(peak, state.live + move.leaves - freed, done, ready, (number, state.trail))


def _constraints(nodes: Sequence[Node], liveness: Liveness) -> list[set[int]]:
    needs, readers = precedence.dependencies(nodes), precedence.tensor_readers(nodes)
    for earlier, later in pairwise(
        n for n, node in enumerate(nodes) if precedence.has_effects(node)
    ):
        needs[later].add(earlier)
    for number, node in enumerate(nodes):
        for tensor in precedence.demanded_inputs(node) if node in liveness.demanded else ():
            needs[number].update(other for other in readers[tensor] if other < number)
    return needs


def _stretches(
    graph: Graph,
    nodes: Sequence[Node],
    needs: Sequence[set[int]],
    cuts: Sequence[int],
    liveness: Liveness,
) -> Iterator[_Stretch]:
    schedule, readers = timeline(graph), precedence.tensor_readers(nodes)
    pairs = zip(schedule.tensors, schedule.buffers, strict=True)
    sizes: dict[Tensor | None, int] = {t: aligned(b.nbytes, liveness.alignment) for t, b in pairs}
    pinned = {*graph.outputs, *liveness.kept}
    lasting = {t: size for t, size in sizes.items() if t in readers or t in pinned}
    live = sum(lasting.get(tensor, 0) for tensor in graph.inputs)
    unread = sum(sizes.get(tensor, 0) for tensor in graph.inputs) - live
    for begin, end in pairwise(cuts):
        moves: list[_Move] = []
        masks: dict[Tensor, int] = {}
        for node, needed in zip(nodes[begin:end], needs[begin:end], strict=True):
            reusable = precedence.demanded_inputs(node) if node in liveness.demanded else []
            if liveness.in_place:
                reusable += precedence.safe_inputs(node)
            inputs, made = [], sizes.get(next(iter(node.outputs), None), 0)
            for t in dict.fromkeys(node.inputs + node.captures):
                if t and t in sizes and t not in pinned and readers[t][-1] < end:
                    masks[t] = masks.get(t) or _mask(readers[t], begin)
                    saving = min(sizes[t], made) if t in reusable else 0
                    inputs.append((masks[t], sizes[t], saving))
            inner = (max(live_bytes(timeline(body.graph).buffers)) for body in node.bodies)
            takes = sum(sizes.get(t, 0) for t in node.outputs) + max(inner, default=0)
            leaves = sum(lasting.get(t, 0) for t in node.outputs if t)
            for other in needed:
                if other >= begin:
                    moves[other - begin].enables.append(len(moves))
            moves.append(_Move(_mask(needed, begin), [], takes, leaves, inputs))
        yield _Stretch(begin, moves, live, 0 if begin else unread)
        live += sum(move.leaves for move in moves) - sum(sizes[t] for t in masks)


def _boundaries(needs: Sequence[set[int]]) -> list[int]:
    """Cut around each node that follows from all earlier ones, and that all later ones need."""
    count = len(needs)
    first_user = [count] * count
    for number in reversed(range(count)):
        for needed in needs[number]:
            first_user[needed] = number
    reach = list(accumulate(first_user, max, initial=0))
    last_needs = (max(needed, default=-1) for needed in reversed(needs))
    origin = list(accumulate(last_needs, min, initial=count))[::-1]
    cuts = {0, count}
    for number in range(count):
        if reach[number] <= number <= origin[number + 1]:
            cuts |= {number, number + 1}
    return sorted(cuts)


def _mask(numbers: Collection[int], begin: int) -> int:
    return sum(1 << number - begin for number in numbers if number >= begin)


def _bits(mask: int) -> Iterator[int]:
    def every(rest: int) -> Iterator[int]:
        while rest:
            yield (rest & -rest).bit_length() - 1
            rest &= rest - 1

    return islice(every(mask), _MAX_MOVES)


def _unwound(state: _State) -> list[int]:
    order, trail = [], state.trail
    while trail:
        order.append(trail[0])
        trail = trail[1]  # type: ignore[assignment]
    return order[::-1]

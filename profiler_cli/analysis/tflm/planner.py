"""The head of the arena: TFLite Micro's lifetimes, and its greedy planner."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from profiler_cli.analysis.memory.lifetimes import aligned
from profiler_cli.analysis.memory.packing import lowest_gap
from profiler_cli.analysis.tflm.operands import MicroGraph
from profiler_cli.graph.formats.tflite.flatbuffer import UNPLANNED, StoredModel, StoredOperator
from profiler_cli.graph.ir.model import check_depth, check_nodes

#: A subgraph's number, and that of a tensor or an operator in it.
Place = tuple[int, int]
# TFLite Micro gives this step to whatever no operator reaches, so all such buffers overlap.
_NEVER = -1
_BLOCK_STEPS = 16
_SUBGRAPH_OPTIONS = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
    "CALL_ONCE": ("init_subgraph_index",),
}


class HeadBuffer(NamedTuple):
    """A tensor or a scratch buffer, which lives from step `first` to step `last`."""

    nbytes: int
    first: int
    last: int
    offset: int = UNPLANNED


class MicroLifetimes:
    """The steps at which TFLite Micro takes each tensor and each operator to be alive."""

    def __init__(self, stored: StoredModel) -> None:
        self._stored, self._step = stored, 0
        self._first: dict[Place, int] = {}
        self._last: dict[Place, int] = {}
        self._operators: dict[Place, tuple[int, int]] = {}
        self._walk(0, 0)

    def tensor_buffers(self, graphs: Sequence[MicroGraph]) -> list[HeadBuffer]:
        """Return the tensors that lie in the head."""
        buffers, offsets = [], iter(self._stored.offline_plan or ())
        for number, (stored, graph) in enumerate(zip(self._stored.graphs, graphs, strict=True)):
            # A variable's handle points into the data of its operator.
            handles = {i for op in stored.operators if op.op == "VAR_HANDLE" for i in op.outputs}
            for index, tensor in enumerate(graph.tensors):
                offset, place = next(offsets, UNPLANNED), (number, index)
                if stored.tensors[index].is_variable:
                    is_in_head = offset != UNPLANNED
                else:
                    is_in_head = bool(tensor.size) and not (tensor.is_constant or index in handles)
                if is_in_head:
                    steps = self._first.get(place, _NEVER), self._last.get(place, _NEVER)
                    buffers.append(HeadBuffer(aligned(tensor.nbytes), *steps, offset))
        return buffers

    def scratch_buffers(self, scratch: Mapping[Place, Sequence[int]]) -> list[HeadBuffer]:
        """Return the buffers for the sizes that each operator asks for."""
        return [
            HeadBuffer(aligned(nbytes), *self._operators.get(place, (_NEVER, _NEVER)))
            for place, sizes in scratch.items()
            for nbytes in sizes
        ]

    def _walk(self, number: int, depth: int) -> None:
        check_depth(depth)
        if not 0 <= number < len(self._stored.graphs):
            raise IndexError("no such subgraph")
        graph = self._stored.graphs[number]
        self._create(number, graph.inputs)
        self._use(number, graph.inputs)
        for position, operator in enumerate(graph.operators):
            self._step += 1
            self._create(number, operator.outputs)
            first, _ = self._operators.get((number, position), (self._step, 0))
            for callee in _callees(operator):
                self._step += 1
                check_nodes(self._step)
                self._walk(callee, depth + 1)
            self._use(number, operator.inputs + operator.outputs)
            self._operators[number, position] = first, self._step
        self._create(number, graph.outputs)
        self._use(number, graph.outputs)

    def _create(self, number: int, indices: Sequence[int]) -> None:
        for index in indices:
            self._first.setdefault((number, index), self._step)

    def _use(self, number: int, indices: Sequence[int]) -> None:
        for index in indices:
            self._last[number, index] = self._step


def _callees(operator: StoredOperator) -> list[int]:
    # TFLite Micro's planner does not read the 8-bit code, which is all that an old file has.
    names = _SUBGRAPH_OPTIONS.get(operator.op, ()) if operator.code.builtinCode else ()
    return [n for name in names if isinstance(n := operator.options.get(name), int)]


def head_bytes(buffers: Sequence[HeadBuffer]) -> int:
    """Place the offline buffers, and then each other one, largest first, in the lowest gap."""
    fixed = [buffer for buffer in buffers if buffer.offset != UNPLANNED]
    # Of two equal buffers, TFLite Micro places the later one first.
    free = [buffer for buffer in reversed(buffers) if buffer.offset == UNPLANNED]
    free.sort(key=lambda buffer: -buffer.nbytes)
    placed: defaultdict[int, list[tuple[int, int, int, int]]] = defaultdict(list)
    top = 0
    for nbytes, first, last, offset in (*fixed, *free):
        blocks = range(min(first, last) // _BLOCK_STEPS, max(first, last) // _BLOCK_STEPS + 1)
        if offset == UNPLANNED:
            taken = {
                (start, end)
                for block in blocks
                for start, end, born, dies in placed[block]
                if born <= last and first <= dies
            }
            offset = lowest_gap(taken, nbytes)
        for block in blocks:
            placed[block].append((offset, offset + nbytes, first, last))
        top = max(top, offset + nbytes)
    return top

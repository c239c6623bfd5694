"""A graph as a row of steps, and what tiling a run of them does to its memory and its work."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, count
from typing import NamedTuple

from profiler_cli.analysis.cost.layers import CostCounter
from profiler_cli.analysis.cost.weights import Weights
from profiler_cli.analysis.memory.lifetimes import Buffer, aligned, live_bytes, timeline
from profiler_cli.analysis.memory.precedence import tensor_readers
from profiler_cli.graph.ir.model import MPROF, Graph, Node, Role, Tensor, tensor_writers
from profiler_cli.graph.rewrite import drafts
from profiler_cli.graph.rewrite.receptive_field import find_receptive_field
from profiler_cli.graph.rewrite.tiles import Stage, Tiler, Tiling, UntileableError
from profiler_cli.graph.rewrite.windows import CONVOLUTIONS

# A copy moves a word where a MAC takes a byte.
_MACS_A_BYTE = 0.25
# In mprof's C, thin tiles are slow. A kernel takes channels in blocks, gathers a pixel's taps in
# the time of a few channels, and spends some on each pixel. A depthwise MAC is as slow as several.
_GATHERING_CHANNELS, _MACS_A_PIXEL, _DEPTHWISE_FACTOR = 3, 50, 3
# About what TFLite Micro keeps for an operator and its output, and for each channel of a
# quantized convolution. It steers the search, and no reported value rests on it.
OPERATOR_BYTES, _CHANNEL_BYTES = 150, 8
_SAMPLED_STRIPS = 2


class Split(NamedTuple):
    """The steps from `begin` up to `end`, in some tiling."""

    begin: int
    end: int
    tiling: Tiling


class SplitCost(NamedTuple):
    """A split's peak, and the MACs and the bookkeeping that it adds to its stage."""

    peak_bytes: float = math.inf
    macs: float = math.inf
    bookkeeping_bytes: float = math.inf


class TilingCostModel:
    """Predicts what splits would cost in one graph, in one order of its nodes."""

    def __init__(self, graph: Graph, contents: drafts.FileContents, is_for_c: bool = False) -> None:
        """mprof's C needs no memory for a tile's pads, and writes joins in place."""
        self.is_for_c = is_for_c
        graph = drafts.with_own_dequantizers(graph)
        self._graph, self.steps = graph, [node for node in graph.nodes if not node.folded]
        fields = {node: find_receptive_field(node, contents) for node in graph.nodes}
        self._fields = {node: field for node, field in fields.items() if field}
        self._folded = tensor_writers(node for node in graph.nodes if node.folded)
        costs = CostCounter(Weights(graph)).count(graph)
        self._macs = {c.node.output(): c.macs or 0 for c in costs if c.node in self._fields}
        self._last_read = {t: steps[-1] for t, steps in tensor_readers(self.steps).items()}
        self._last_read |= dict.fromkeys(graph.outputs, len(self.steps))
        #: The bytes alive during each step, and those that cross the place before it.
        self.live_bytes, self.widths = self._live_bytes(), self._widths()
        tensors = [*graph.inputs, *(t for n in graph.walk() for t in n.inputs + n.outputs if t)]
        names = {tensor.name.partition("/")[0] for tensor in tensors}
        self._prefix = next(name for n in count(1) if (name := f"tiles{n}") not in names)

    def can_split(self, node: Node) -> bool:
        """Return whether a node can be computed in parts."""
        return node in self._fields

    def can_cut(self, place: int) -> bool:
        """Return whether a stage may begin or end just before a step."""
        is_edge = place in (0, len(self.steps))
        return is_edge or not drafts.is_inside_unit(self.steps[place - 1], self.steps[place])

    def stage(self, begin: int, end: int) -> Stage:
        """Return some steps, with the outputs that outlast them."""
        nodes = self.steps[begin:end]
        outputs = (node.output() for node in nodes)
        return Stage(nodes, [t for t in outputs if self._last_read.get(t, end) >= end])

    def apply(self, splits: Sequence[Split]) -> Graph:
        """Return the graph with those stages tiled."""
        steps = list(self.steps)
        for number, (begin, end, tiling) in reversed(list(enumerate(splits, 1))):
            tiler = Tiler(self._fields, self._folded, f"{self._prefix}/{number}.")
            steps[begin:end] = tiler.tile(self.stage(begin, end), tiling)
        return self._graph.running(steps)

    def exact_cost(self, split: Split) -> SplitCost:
        """Build all of a split, and measure it."""
        stage = self.stage(split.begin, split.end)
        try:
            nodes = Tiler(self._fields, self._folded, "").tile(stage, split.tiling)
        except UntileableError:
            return SplitCost()
        read = {t for node in stage.nodes for t in node.inputs if t}
        read -= {node.output() for node in stage.nodes}
        dying = [tensor for tensor in read if self._last_read[tensor] < split.end]
        passing = self.widths[split.begin] - sum(map(size_of, dying))
        peak = _peak(nodes, dying, stage.outputs)
        if self.is_for_c:
            peak = min(peak, _peak_in_c(nodes, dying, stage.outputs))
        return self._cost(stage, passing + peak, nodes, 1)

    def sampled_cost(self, split: Split) -> SplitCost:
        """Estimate a split's cost from the first strips of a late band, erring on the low side."""
        stage, tiling = self.stage(split.begin, split.end), split.tiling
        band = tiling.bands - 1 - (tiling.bands > 2)
        tiler = Tiler(self._fields, self._folded, "")
        try:
            nodes, pieces = tiler.sample(stage, tiling, band, _SAMPLED_STRIPS)
        except UntileableError:
            return SplitCost()
        made = sum(map(size_of, stage.outputs))
        peak = made * band / tiling.bands + _peak(nodes, (), pieces)
        if self.is_for_c:
            peak = min(peak, made + _peak_in_c(nodes, (), ()))
        peak += self.widths[split.begin]
        return self._cost(stage, peak, nodes, tiling.bands * tiling.strips / _SAMPLED_STRIPS)

    def _cost(self, stage: Stage, peak: float, nodes: Sequence[Node], times: float) -> SplitCost:
        macs, kept = (
            times * sum(map(measure, nodes)) - sum(map(measure, stage.nodes))
            for measure in (self._work, _bookkeeping)
        )
        return SplitCost(peak, max(macs, 0), max(kept, 0))

    def _work(self, node: Node) -> float:
        output = node.output()
        whole = drafts.source_tensor(output)
        macs = 0 if node.domain == MPROF else self._macs.get(whole, 0)
        work = macs * output.size / max(whole.size, 1) + _MACS_A_BYTE * size_of(output)
        if not self.is_for_c or not output.size or len(output.dims) < 2:
            return work
        pixels, channels = output.size // output.dims[-1], output.dims[-1]
        if node.op == "DEPTHWISE_CONV_2D":
            return (
                _DEPTHWISE_FACTOR * work * aligned(channels, 8) / channels + _MACS_A_PIXEL * pixels
            )
        if node.op == "CONV_2D":
            return (
                work * (aligned(channels, 4) + _GATHERING_CHANNELS) / channels
                + _MACS_A_PIXEL * pixels
            )
        is_by_channel = node.domain == MPROF and node.input(0).dims[-1] != channels
        return work + _MACS_A_PIXEL * pixels * len(node.inputs) * is_by_channel

    def _live_bytes(self) -> list[int]:
        schedule = timeline(self._graph)
        buffers = [b._replace(nbytes=aligned(b.nbytes)) for b in schedule.buffers]
        live, steps = live_bytes(buffers, len(schedule.steps)), set(self.steps)
        ends = [place + 1 for place, node in enumerate(schedule.steps) if node in steps]
        return [max(live[begin:end]) for begin, end in zip([0, *ends], ends, strict=False)]

    def _widths(self) -> list[int]:
        changes = [0] * (len(self.steps) + 2)
        for place, tensors in enumerate([self._graph.inputs, *(n.outputs for n in self.steps)]):
            for tensor in tensors:
                if tensor and tensor in self._last_read:
                    changes[place] += size_of(tensor)
                    changes[self._last_read[tensor] + 1] -= size_of(tensor)
        return list(accumulate(changes))


def size_of(tensor: Tensor) -> int:
    """Return the bytes that a tensor takes in the arena."""
    return aligned(tensor.nbytes or 0) if tensor.role is Role.ACTIVATION else 0


def _peak(nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
    buffers = timeline(Graph(tuple(nodes), tuple(inputs), tuple(outputs))).buffers
    return max(live_bytes([Buffer(b.name, aligned(b.nbytes), b.first, b.last) for b in buffers]))


def _peak_in_c(nodes: Sequence[Node], inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> int:
    """The outputs are whole from the start, and each tile goes to its place once it is made."""
    schedule = timeline(Graph(tuple(nodes), tuple(inputs), tuple(outputs)))
    buffers = dict(zip(schedule.tensors, schedule.buffers, strict=True))
    streamed, readers = set(outputs), tensor_readers(schedule.steps)
    for node in reversed(schedule.steps):
        result, parts = node.output(), [t for t in node.inputs if t and t in buffers]
        is_join = node.key == (MPROF, drafts.JOIN)
        if is_join and result in streamed:
            streamed.update(parts)
            for part in parts:
                others = (step for step in readers[part] if schedule.steps[step] is not node)
                buffers[part] = buffers[part]._replace(
                    last=max(others, default=buffers[part].first)
                )
            if result not in outputs:
                del buffers[result]
        elif is_join and parts and result in buffers:  # the fresh rows are written to their place
            buffers[result] = buffers[result]._replace(first=buffers.pop(parts[-1]).first)
        elif parts and result in buffers and _is_read_as_padding(node, schedule.steps, readers):
            last = max(buffers[parts[0]].last, buffers.pop(result).last)
            buffers[parts[0]] = buffers[parts[0]]._replace(last=last)
    kept = (b._replace(first=0) if t in outputs else b for t, b in buffers.items())
    return max(live_bytes([b._replace(nbytes=aligned(b.nbytes)) for b in kept]))


def _is_read_as_padding(
    node: Node, steps: Sequence[Node], readers: Mapping[Tensor, list[int]]
) -> bool:
    later = (steps[step] for step in readers.get(node.output(), ()))
    return node.op.upper() == "PAD" and all(each.key in CONVOLUTIONS for each in later)


def _bookkeeping(node: Node) -> float:
    is_quantized = node.key in CONVOLUTIONS and node.output().dtype != "float32"
    return OPERATOR_BYTES + (_CHANNEL_BYTES * node.output().dims[-1] if is_quantized else 0)

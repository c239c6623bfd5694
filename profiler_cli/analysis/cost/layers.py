"""The arithmetic and the memory traffic of each layer, including the layers of subgraphs.

Traffic is the bytes that a node reads and writes, with no fusion, aliasing or cache.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from profiler_cli.analysis.cost.rules import RULES
from profiler_cli.analysis.cost.weights import Weights, is_argument
from profiler_cli.graph.ir.dtypes import packed_bytes
from profiler_cli.graph.ir.families import READS_ONLY_SHAPE
from profiler_cli.graph.ir.model import (
    MPROF,
    TFLITE,
    Gap,
    Graph,
    Node,
    Role,
    Tensor,
    UnknownShapeError,
    check_magnitude,
    is_complete,
    operator_keys,
    operator_table,
)

#: The inputs of which an operator reads only as many elements as it writes.
_PICKS_FROM = operator_table(
    ((0,), operator_keys("Gather GatherElements GatherND SequenceAt Slice")),
    ((0,), operator_keys(ort="GatherBlockQuantized GatherND")),
    ((0,), operator_keys(tflite="GATHER GATHER_ND SLICE STRIDED_SLICE")),
    ((0,), operator_keys(ml="ArrayFeatureExtractor")),
    ((1,), operator_keys(tflite="EMBEDDING_LOOKUP")),
    ((2, 3, 4), operator_keys(ort="EmbedLayerNormalization QEmbedLayerNormalization")),
)
#: The tables of sines and cosines, of which an operator reads one row for each token.
_ROTARY_TABLES = operator_table(
    ((7, 8), operator_keys(ort="GroupQueryAttention")),
    ((2, 3), operator_keys(ort="RotaryEmbedding")),
    ((1, 2), operator_keys("RotaryEmbedding")),
)
_METRICS = ("macs", "flops", "bytes_read", "bytes_written")


def bytes_read(node: Node, weights: Weights) -> int | None:
    """Sum the inputs, without constant arguments. Of a table, count the rows that are looked up."""
    if node.bodies or node.key in READS_ONLY_SHAPE:
        return 0
    if node.key == (TFLITE, "READ_VARIABLE"):
        return node.output().nbytes
    if node.key == (MPROF, "ExpertMatMul"):
        rows, experts = node.input(0), node.input(1)
        used = min(rows.dims[0] * rows.dims[1], experts.dims[0])
        return total([rows.nbytes, (experts.nbytes or 0) * used // experts.dims[0]])
    picked = _PICKS_FROM.get(node.key, ())
    sizes: dict[Tensor, int | None] = {}
    for position, tensor in enumerate(node.inputs):
        if tensor and not (tensor.role is Role.CONSTANT and is_argument(node, position)):
            whole = weights.stored_bytes(tensor)
            if position in picked:
                sizes[tensor] = _gathered(whole, tensor, node.output())
            elif position in _ROTARY_TABLES.get(node.key, ()):
                sizes[tensor] = _rows_for_tokens(whole, tensor, node.input(0))
            else:
                sizes[tensor] = whole
    return total(sizes.values())


def bytes_written(node: Node) -> int | None:
    """Sum the outputs, and the state that the node updates."""
    if node.bodies:
        return 0
    if node.key == (TFLITE, "ASSIGN_VARIABLE"):
        return node.input(1).nbytes
    state = [tensor for tensor in node.inputs if tensor and tensor.role is Role.STATE]
    return total([tensor.nbytes for tensor in (*node.outputs, *state) if tensor])


def total(values: Iterable[int | None]) -> int | None:
    """Add up values. The sum is unknown if one of them is."""
    result = 0
    for value in values:
        if value is None:
            return None
        result += value
    return result


def _gathered(whole: int | None, table: Tensor, picked: Tensor) -> int | None:
    if not is_complete(picked.shape):
        return None
    if whole is None or not table.size:
        return packed_bytes(picked.size, table.dtype)
    return min(whole, -(-whole * picked.size // table.size))


def _rows_for_tokens(whole: int | None, table: Tensor, tokens: Tensor) -> int | None:
    """`tokens` is batch x tokens x width, or batch x heads x tokens x width."""
    if whole is None or not is_complete(tokens.shape) or len(table.dims) != 2:
        return whole
    return min(whole, whole // max(table.dims[0], 1) * tokens.dims[0] * tokens.dims[-2])


@dataclass(frozen=True, slots=True)
class LayerCost:
    """A node's cost over all its repeats. An unknown value is None."""

    node: Node
    name: str
    repeats: int | None
    macs: int | None
    flops: int | None
    bytes_read: int | None
    bytes_written: int | None
    #: What one pass reads and writes.
    working_set_bytes: int | None
    #: The passes that these values cover: the repeats, or the fewest that there can be.
    passes: int
    #: The number of subgraphs around the node.
    depth: int


@dataclass(frozen=True, slots=True)
class InexactCost:
    """A node that keeps the count from being exact."""

    name: str
    op: str
    gap: Gap


class CostCounter:
    """Counts the layers of one graph, and lists the nodes whose cost is not exact."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.inexact: list[InexactCost] = []

    def count(
        self, graph: Graph, prefix: str = "", times: int = 1, certain: bool = True, depth: int = 0
    ) -> list[LayerCost]:
        """Count a graph that runs so many times, or at least so many when not `certain`."""
        layers = []
        for node in graph.nodes:
            if node.folded:
                continue
            layer_cost = self._count_node(node, prefix + node.name, times, certain, depth)
            bodies = [
                self.count(
                    body.graph,
                    f"{layer_cost.name}/"
                    if body.trip is None
                    else f"{layer_cost.name}[{body.trip}]/",
                    times * (1 if body.repeats is None else body.repeats),
                    certain and body.repeats is not None,
                    depth + 1,
                )
                for body in node.bodies
            ]
            if node.branches and len(bodies) > 1:
                costliest = max(bodies, key=branch_rank)
                # The branching node carries what another branch needs beyond the one shown.
                excess = {
                    metric: max(_sum(b, metric) for b in bodies) - _sum(costliest, metric)
                    for metric in _METRICS
                }
                layer_cost, bodies = replace(layer_cost, **excess), [costliest]  # type: ignore[arg-type]
            for body_layers in bodies:
                layers += body_layers
            layers.append(layer_cost)
        return layers

    def _count_node(
        self, node: Node, name: str, times: int, certain: bool, depth: int
    ) -> LayerCost:
        macs, flops, gap = _arithmetic(node)
        try:
            read, written = bytes_read(node, self._weights), bytes_written(node)
        except (IndexError, UnknownShapeError, ZeroDivisionError):
            read = written = None
        if gap is None and (read is None or written is None):
            gap = _unsized(node)
        check_magnitude("layer", name, times * max(flops or 1, read or 1, written or 1))
        if gap:
            self.inexact.append(InexactCost(name, node.op, gap))
        return LayerCost(
            node,
            name,
            times if certain else None,
            macs and macs * times,
            flops and flops * times,
            read and read * times,
            written and written * times,
            None if read is None or written is None else read + written,
            times,
            depth,
        )


def branch_rank(layers: list[LayerCost]) -> tuple[int, int]:
    """Return the key by which the costliest branch is chosen."""
    return _sum(layers, "macs"), _sum(layers, "flops")


def _arithmetic(node: Node) -> tuple[int | None, int | None, Gap | None]:
    rule = RULES.get(node.key)
    if rule is None:
        kind = "custom" if node.domain.startswith(f"{TFLITE}.") else node.domain or "ONNX"
        return None, None, Gap(f"there is no cost rule for this {kind} operator")
    unknown = None if rule.has_macs else 0, None, node.gap
    if node.gap and node.gap.rejection:
        return unknown
    try:
        work = rule.formula(node)
    except UnknownShapeError:
        return unknown
    except (LookupError, ValueError, ArithmeticError):
        return None, None, Gap("its operands are not of the form that its cost rule knows")
    return work.macs, 2 * work.macs + work.other, node.gap or work.gap


def _unsized(node: Node) -> Gap | None:
    """Return a gap if an output has a shape but no known size in bytes, as strings do."""
    for tensor in filter(None, node.outputs):
        if is_complete(tensor.shape) and tensor.nbytes is None:
            dtype = tensor.dtype or "untyped"
            return Gap(f"the size of its {dtype} output depends on data", by_data=True)
    return None


def _sum(layers: list[LayerCost], metric: str) -> int:
    return sum(getattr(layer, metric) or 0 for layer in layers)


def outermost_layers(costs: Sequence[LayerCost]) -> list[tuple[LayerCost, range]]:
    """List the layers outside all loops. Each has its own position, after those of its body."""
    ends = [position + 1 for position, cost in enumerate(costs) if not cost.depth]
    return [(costs[end - 1], range(start, end)) for start, end in pairwise([0, *ends])]

"""The bytes that one run of a node reads and writes, with no fusion, aliasing or cache."""

from collections.abc import Iterable

from profiler_cli.analysis.cost.operands import is_argument
from profiler_cli.analysis.cost.weights import Weights
from profiler_cli.graph.ir.dtypes import packed_bytes
from profiler_cli.graph.ir.families import READS_ONLY_SHAPE
from profiler_cli.graph.ir.model import TFLITE, Node, Role, Tensor, is_complete, operator_keys

#: The inputs of which an operator reads only as many elements as it writes.
_PICKS_FROM: dict[tuple[str, str], tuple[int, ...]] = {
    key: positions
    for positions, keys in (
        ((0,), operator_keys("Gather GatherElements GatherND SequenceAt Slice")),
        ((0,), operator_keys(ort="GatherBlockQuantized GatherND")),
        ((0,), operator_keys(tflite="GATHER GATHER_ND SLICE STRIDED_SLICE")),
        ((0,), operator_keys(ml="ArrayFeatureExtractor")),
        ((1,), operator_keys(tflite="EMBEDDING_LOOKUP")),
        ((2, 3, 4), operator_keys(ort="EmbedLayerNormalization QEmbedLayerNormalization")),
    )
    for key in keys
}


def bytes_read(node: Node, weights: Weights) -> int | None:
    """Sum the inputs, without constant arguments. Of a table, count the rows that are looked up."""
    if node.bodies or node.key in READS_ONLY_SHAPE:
        return 0
    if node.key == (TFLITE, "READ_VARIABLE"):
        return node.output().nbytes
    picked = _PICKS_FROM.get(node.key, ())
    sizes: dict[Tensor, int | None] = {}
    for position, tensor in enumerate(node.inputs):
        if tensor and not (tensor.role is Role.CONSTANT and is_argument(node, position)):
            whole = weights.stored_bytes(tensor)
            sizes[tensor] = _share(whole, tensor, node.output()) if position in picked else whole
    return total(sizes.values())


def bytes_written(node: Node) -> int | None:
    """Sum the outputs, and the state that the node updates."""
    if node.bodies:
        return 0
    if node.key == (TFLITE, "ASSIGN_VARIABLE"):
        return node.input(1).nbytes
    state = [tensor for tensor in node.inputs if tensor and tensor.role is Role.STATE]
    return total([tensor.nbytes for tensor in (*node.outputs, *state) if tensor])


def total(figures: Iterable[int | None]) -> int | None:
    """Add up figures. The sum is unknown when one of them is."""
    result = 0
    for figure in figures:
        if figure is None:
            return None
        result += figure
    return result


def _share(whole: int | None, table: Tensor, picked: Tensor) -> int | None:
    if not is_complete(picked.shape):
        return None
    if whole is None or not table.size:
        return packed_bytes(picked.size, table.dtype)
    return min(whole, -(-whole * picked.size // table.size))

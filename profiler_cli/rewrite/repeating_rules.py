"""Edits for operators that need something once for each item, or for each step."""

from collections.abc import Iterator

from profiler_cli.graph.dimensions import with_size
from profiler_cli.graph.model import Role, Tensor
from profiler_cli.rewrite.edits import Edit, Repeat, SetOperand, Site, rule
from profiler_cli.rewrite.layout import extent
from profiler_cli.rewrite.tracker import refusal


@rule("Concat", tflite="CONCATENATION PACK")
def _join(site: Site) -> Iterator[Edit]:
    """A constant that is joined to each item, such as a class token, is needed once an item."""
    node, tracker = site.node, site.tracker
    model = next(filter(tracker.changed, node.inputs), None)
    if model is None or not tracker.batch:
        return
    for axis, factors in enumerate(tracker.layout(model)):
        joins_here = node.op != "PACK" and node.output().dims[axis] != model.dims[axis]
        if extent(factors).changed and not joins_here:
            for position, tensor in enumerate(node.inputs):
                yield from _repeat(site, position, tensor, axis, extent(factors).new)


@rule("GRU LSTM RNN")
def _recurrent(site: Site) -> Iterator[Edit]:
    """The lengths and the first states are needed once an item."""
    node, axis = site.node, 0 if site.node.integer("layout") else 1
    before, after = node.input(0).dims, site.tracker.shape(node.input(0))
    batch, was, new = after[axis], before[1 - axis], after[1 - axis]
    is_stored = node.has_input(4) and node.input(4).role is Role.CONSTANT
    if is_stored and was != new and set(site.operand(4) or ()) == {was}:
        yield SetOperand(4, (new,) * batch)
    for position, tensor in enumerate(node.inputs[4:7], 4):
        yield from _repeat(site, position, tensor, axis if position > 4 else 0, batch)


@rule(
    tflite="BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN LSTM RNN SVDF "
    "UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN"
)
def _stateful(site: Site) -> Iterator[Edit]:
    """Each item has a state of its own."""
    node = site.node
    batch = site.tracker.shape(node.input(0))[node.integer("time_major")]
    for position, tensor in enumerate(node.inputs):
        if tensor and tensor.role is Role.STATE:
            yield from _repeat(site, position, tensor, 0, batch)


@rule("Loop", tflite="WHILE")
def _loop(site: Site) -> Iterator[Edit]:
    """Nothing in a loop is edited, so it would make the old number of trips."""
    node, tracker = site.node, site.tracker
    trips = sum(body.repeats or 0 for body in node.bodies[-1:])
    is_computed = node.op == "Loop" and site.operand(0) not in (None, (trips,))
    for tensor in filter(tracker.changed, (*node.inputs, *node.captures)):
        assert tensor
        for was, new in zip(tensor.dims, tracker.shape(tensor), strict=True):
            if 1 < trips == was != new and not is_computed:
                raise refusal(node, f"makes {trips:,} trips over an axis that would be {new:,}")
    yield from ()


def _repeat(
    site: Site, position: int, tensor: Tensor | None, axis: int, size: int
) -> Iterator[Edit]:
    if tensor and tensor.role is not Role.ACTIVATION and tensor.dims[axis] not in (0, size):
        yield Repeat(position, with_size(tensor.dims, axis, size))

"""Find out whether a leading dimension is a batch or a length, where its name says neither."""

from dataclasses import replace

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest, default_warning
from profiler_cli.graph.ir.model import Graph, Model, Node, Tensor

_ITEMS = 3


def with_batch_checked(model: Model, request: ShapeRequest) -> Model:
    """Warn of a presumed batch dimension if the graph, read at another size, mixes its items."""
    resolution = model.resolution
    try:
        many = read_model(model.path, replace(request, batch=_ITEMS))
    except InputError:  # many files declare a dynamic batch, and have a 1 in some constant
        return model
    if not _mixes_items(model.graph, many.graph):
        return model
    presumed = resolution.presumed_batch
    warnings = (default_warning([name], 1, flag) for name, flag in presumed.items())
    resolution = replace(
        resolution,
        guessed={**presumed, **resolution.guessed},
        warnings=(*warnings, *resolution.warnings),
    )
    return replace(model, resolution=resolution)


def _mixes_items(one: Graph, many: Graph) -> bool:
    """Look for a sum over the items, work on pairs of them, or steps and windows along them."""
    growths = [_growth(*pair) for pair in zip(one.outputs, many.outputs, strict=True)]
    if growths and all(growth == 1 for growth in growths):
        return True
    counterparts = {node.name: node for node in many.nodes}
    for node in one.nodes:
        other = counterparts.get(node.name)
        if other is None or other.key != node.key or node.folded:
            continue
        outputs = zip(node.outputs, other.outputs, strict=False)
        if any((_growth(*pair) or 0) > _ITEMS for pair in outputs) or _span(node) != _span(other):
            return True
    return False


def _growth(one: Tensor | None, many: Tensor | None) -> float | None:
    return many.nbytes / one.nbytes if one and many and one.nbytes and many.nbytes else None


def _span(node: Node) -> tuple[int | None, ...] | None:
    """Return the sizes that a recurrent layer steps along, or that a convolution slides over."""
    shape = (node.inputs[0].shape if node.inputs and node.inputs[0] else None) or ()
    if node.op in ("LSTM", "GRU", "RNN") and not node.domain:
        return shape[1:2] if node.integer("layout") else shape[:1]
    return shape[1:] if node.is_convolution else None

"""A copy of a model of either format, for as long as it is needed."""

import contextlib
import math
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.graph.formats.registry import FORMATS, read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Model, Node, Tensor
from profiler_cli.graph.rewrite.shape_propagation import ShapePropagator


class Copy(NamedTuple):
    """A rewritten model, and the original's nodes that were edited for it."""

    model: Model
    edited: Sequence[Node]


@contextlib.contextmanager
def open_copy(
    model: Model, propagator: ShapePropagator, folder: Path, outputs: Sequence[Tensor] | None = None
) -> Iterator[Copy]:
    """Write a model at the input shapes of a new propagator, or raise ReshapeError.

    Any of the graph's tensors may stand in for its `outputs`. The copies of one model should
    share a folder, where its external data is then copied once.
    """
    write_copy = FORMATS[model.format].write_copy
    path = folder / f"copy-{secrets.token_hex(4)}.{model.format}"
    try:
        edited = write_copy(model, propagator, path, outputs or model.graph.outputs)
        same_outputs = outputs is None or tuple(outputs) == model.graph.outputs
        signature = model.signature if same_outputs else None
        copy = read_model(path, replace(_with_values(model, propagator), signature=signature))
        assumed = _assumptions(propagator)
        copy = replace(
            copy,
            resolution=model.resolution,
            warnings=(*model.warnings, *assumed),
            guesses=(*model.guesses, *assumed),
        )
        yield Copy(copy, edited)
    finally:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def also_returning(model: Model, extra: Sequence[Tensor]) -> Iterator[Model]:
    """Yield a copy that returns some inner tensors too, or the model if none can be made."""
    graph = model.graph
    with scratch_folder() as scratch, contextlib.ExitStack() as stack:
        if extra:
            with contextlib.suppress(InputError):
                propagator = ShapePropagator(graph, [tensor.dims for tensor in graph.inputs])
                copy = open_copy(model, propagator, scratch, [*graph.outputs, *extra])
                model = stack.enter_context(copy).model
        yield model


def _with_values(model: Model, propagator: ShapePropagator) -> ShapeRequest:
    """Give a copy the values from `--input`, so that they choose the same branches there."""
    shapes, values = {}, {}
    for position, elements in model.resolution.values.items():
        name, shape = model.graph.inputs[position].name, propagator.input_shapes[position]
        if len(elements) == math.prod(shape):
            shapes[name], values[name] = shape, elements
    return ShapeRequest(data_shapes=shapes, values=values)


def _assumptions(propagator: ShapePropagator) -> list[str]:
    """Return a warning that lists what the rewrite had to assume, if anything."""
    found = [f'"{node.name}" ({node.op}) {text}' for node, text in propagator.assumptions]
    cause = "The file does not say how every node scales, so an export at this size may differ."
    return [f"{cause} In the copy, {listing(dict.fromkeys(found), 3)}."] if found else []

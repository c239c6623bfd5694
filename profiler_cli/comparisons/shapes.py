"""Give a model the shapes at which a stored result was timed."""

from dataclasses import replace

from profiler_cli.conversion.recipe import GRAPHS
from profiler_cli.graph.dimensions import Resolution, ShapeRequest, with_size
from profiler_cli.graph.read import read_model
from profiler_cli.record import Result
from profiler_cli.subjects import ModelFile, about


def request_like(result: Result, file: ModelFile, request: ShapeRequest) -> ShapeRequest:
    """Ask for a stored result's shapes. A fixed one changes only if the record's model's did."""
    if request.shapes or request.data_shapes:
        return request
    made, inputs = result.conversion, result.model.inputs
    if made and made.source.format == file.kind != made.to:
        inputs, batch = made.source.inputs, result.target.batch if result.target else None
        request = replace(request, batch=request.batch or (batch if batch != 1 else None))
    if file.kind not in GRAPHS:
        named = inputs if made and not result.model.guessed_dims else ()
        return replace(
            request, shapes={t.name: tuple(d or 0 for d in t.shape or ()) for t in named}
        )
    with about(file.name):
        request = replace(
            request,
            signature=request.signature
            or (result.model.signature if file.kind == result.model.format else None),
        )
        model = read_model(file.path, replace(request, batch=None))
        if request.dims or result.model.guessed_dims:
            return _with_dims_of(result, model.resolution, request)
        theirs = [tensor.shape or () for tensor in inputs]
        ranks = [len(tensor.shape or ()) for tensor in model.graph.inputs]
        if ranks != list(map(len, theirs)) or any(None in shape for shape in theirs):
            return request
        names = [tensor.name for tensor in model.graph.inputs]
        shapes = {n: tuple(d or 0 for d in shape) for n, shape in zip(names, theirs, strict=True)}
        if result.model.rewrite is None:
            allowed = read_model(file.path, replace(request, batch=None, shapes=shapes))
            shapes = {tensor.name: tensor.dims for tensor in allowed.graph.inputs}
    for name, axis in zip(names, model.resolution.batch_axes, strict=True):
        if request.batch and axis is not None:
            shapes[name] = with_size(shapes[name], axis, request.batch)
    return replace(request, shapes=shapes)


def _with_dims_of(result: Result, own: Resolution, request: ShapeRequest) -> ShapeRequest:
    """Take from a stored result the dimensions and the batch that the user has not set."""
    free = (name for name in own.dims if name.isidentifier() and name not in own.batch_names)
    # What was a guess in the record stays one, and so passes no budget.
    known = result.model.dims.keys() - result.model.guessed_dims.keys()
    dims = {name: result.model.dims[name] for name in free if name in known}
    batch = result.target.batch if result.target else None
    if request.batch or not request.dims.keys().isdisjoint(own.batch_names):
        batch = request.batch
    if batch == 1 and not request.batch and result.model.guessed_dims:
        batch = None
    return replace(request, dims=dims | dict(request.dims), batch=batch)

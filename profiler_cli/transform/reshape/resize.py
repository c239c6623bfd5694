"""Read a model at the shapes that the user asks for, through a copy where its own are fixed."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from profiler_cli.analysis.static import describe
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Rewrite
from profiler_cli.core.units import format_shape
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir import dimensions
from profiler_cli.graph.ir.dimensions import Resolution, ShapeClashError, ShapeRequest
from profiler_cli.graph.ir.model import Model, is_complete
from profiler_cli.graph.rewrite import shape_propagation
from profiler_cli.graph.rewrite.shape_propagation import Copy, ReshapeError, SizeFactor

if TYPE_CHECKING:
    from profiler_cli.measure.timing.executor import DeviceExecutor

#: Every batch is made by the same edits, and a larger one would only cost more to check.
_CHECKED_BATCH = 4

_Sizes = tuple[tuple[int, ...], ...]
_Axes = tuple[int | None, ...]


class Resized(NamedTuple):
    """A model at the requested shapes, and the rewrite that was needed, if any."""

    model: Model
    rewrite: Rewrite | None = None


class Resizer:
    """Makes the copies of one model in a folder, and checks each kind once."""

    def __init__(self, path: Path, folder: Path, notify: Notify) -> None:
        self._path, self._folder, self._notify = path, folder, notify
        self._checks: dict[object, ReshapeError | str | None] = {}
        self._length_first: dict[str | None, bool] = {}

    @contextlib.contextmanager
    def open(self, request: ShapeRequest) -> Iterator[Resized]:
        """Read the model. A copy's file lasts until the block ends."""
        with contextlib.ExitStack() as stack:
            yield self._open(request, stack)

    def _open(self, request: ShapeRequest, stack: contextlib.ExitStack) -> Resized:
        request = replace(request, length_first=self._is_length_first(request.signature))
        # Many files declare a dynamic batch, and still have a 1 in some constant. Then a node
        # cannot take another, or the batch is lost on the way.
        try:
            model = read_model(self._path, request)
        except ShapeClashError as clash:
            if (single := self._read_one_item(request, clash.resolution)) is None:
                raise
            return self._rewrite(single, clash.resolution, request.batch, stack)
        asked = model.resolution
        if not all((t.shape or ())[:1] == (asked.batch,) for t in model.graph.outputs):
            with contextlib.suppress(ReshapeError):
                single = self._read_one_item(request, asked)
                if single and _loses_items(single, model):
                    resized = self._rewrite(single, asked, request.batch, stack)
                    if resized.rewrite and resized.rewrite.edited_nodes:
                        return resized
        if asked.wanted == asked.shapes:
            return Resized(model)
        return self._rewrite(model, asked, request.batch, stack)

    def _is_length_first(self, signature: str | None) -> bool:
        """Tell a sequence (steps x 1 x features) from a batch of clips, which gets convolved."""
        if signature not in self._length_first:
            self._length_first[signature] = False
            with contextlib.suppress(ShapeClashError):
                graph = read_model(self._path, ShapeRequest(signature=signature)).graph
                shape = (graph.inputs[0].shape if graph.inputs else None) or ()
                if len(shape) == 3 and shape[0] != shape[1] == 1:
                    self._length_first[signature] = not graph.is_convolved(graph.inputs[0])
        return self._length_first[signature]

    def _read_one_item(self, request: ShapeRequest, asked: Resolution) -> Model | None:
        """Read a model whose batch is dynamic at a batch of 1."""
        pairs = zip(asked.shapes, asked.batch_axes, strict=True)
        sizes = {shape[axis] for shape, axis in pairs if shape and axis is not None}
        if asked.batch in (None, 1) or sizes != {asked.batch}:
            return None
        with contextlib.suppress(InputError):
            model = read_model(self._path, _for_one_item(request, asked))
            return model if model.resolution.shapes != asked.shapes else None
        return None

    def _rewrite(
        self, original: Model, asked: Resolution, flag: int | None, stack: contextlib.ExitStack
    ) -> Resized:
        if original.format == "ort":
            raise ReshapeError(
                "the shapes are fixed, and an .ort file cannot be rewritten. Name the ONNX file "
                "behind it."
            )
        original.require_weights()
        for tensor in original.graph.inputs:
            if not is_complete(tensor.shape):
                raise InputError(f'the input "{tensor.name}" declares no shape. Use --shape.')
        exported, wanted = _input_shapes(original), tuple(shape or () for shape in asked.wanted)
        batch = _batch_change(exported, wanted, asked.batch_axes, flag)
        resized = _at_batch(wanted, asked.batch_axes, batch.old) if batch else wanted
        copies, checked = [Copy(original, [])], None
        if resized != exported:
            copies.append(self._resize(original, resized, stack))
        if batch:
            copy, checked = self._rebatch(copies[-1].model, asked.batch_axes, batch, stack)
            copies.append(copy)
        resolution = replace(asked, batch=batch.new if batch else original.resolution.batch)
        model = replace(copies[-1].model, resolution=resolution)
        if batch and batch.old != 1:
            taken = f"The file's leading size, {batch.old:,}, is taken to be its batch."
            model = replace(model, warnings=(*model.warnings, taken))
        names = tuple(dict.fromkeys(node.name for copy in copies for node in copy.edited))
        return Resized(model, Rewrite(tuple(map(describe, original.graph.inputs)), names, checked))

    def _resize(self, model: Model, shapes: _Sizes, stack: contextlib.ExitStack) -> Copy:
        from profiler_cli.transform.reshape.verify import check_runs

        changed = (format_shape(shape) for shape in shapes if shape not in _input_shapes(model))
        with _explained(f"for {' and '.join(dict.fromkeys(changed))}", "at that size"):
            copy = self._copy(model, shapes, None, stack)
            check = partial(check_runs, model, copy.model)
            return _warned(copy, self._check((model.signature, shapes), check))

    def _rebatch(
        self, model: Model, axes: _Axes, batch: SizeFactor, stack: contextlib.ExitStack
    ) -> tuple[Copy, int | None]:
        """Return the copy, and the batch at which it was checked."""
        from profiler_cli.transform.reshape.verify import check_batch

        shapes, errors = _input_shapes(model), []
        small = SizeFactor(batch.old, _CHECKED_BATCH + (batch.old == _CHECKED_BATCH))
        with _explained(f"for a batch of {batch.new:,}", "with that batch, or a dynamic one"):
            for guess in _guesses(shapes, axes):
                tried = _at_batch(shapes, guess, small.new)
                check = partial(check_batch, model, tried, small, self._folder)
                try:
                    copy = self._copy(model, _at_batch(shapes, guess, batch.new), batch, stack)
                    reason = self._check((model.signature, tried, small), check)
                    return _warned(copy, reason), None if reason else small.new
                except ReshapeError as error:
                    errors.append(error)
            raise errors[0]

    def _copy(
        self, model: Model, shapes: _Sizes, batch: SizeFactor | None, stack: contextlib.ExitStack
    ) -> Copy:
        propagator = shape_propagation.ShapePropagator(model.graph, shapes, batch)
        return stack.enter_context(shape_propagation.open_copy(model, propagator, self._folder))

    def _check(self, key: object, check: "Callable[[DeviceExecutor], None]") -> str | None:
        """Run a check once, on this machine. Return why it could not run, or raise ReshapeError."""
        from profiler_cli.measure.timing.executor import this_machine
        from profiler_cli.transform.reshape.verify import UncheckedError

        if key not in self._checks:
            self._notify(f"Checking a rewritten copy of {self._path.name}", None)
            try:
                check(this_machine(self._notify))
                self._checks[key] = None
            except UncheckedError as error:
                self._checks[key] = str(error)
            except ReshapeError as error:
                self._checks[key] = error
        if isinstance(outcome := self._checks[key], ReshapeError):
            raise outcome
        return outcome


def _warned(copy: Copy, reason: str | None) -> Copy:
    if reason is None:
        return copy
    warning = f"The rewritten copy could not be checked on this machine. {reason}"
    warnings = tuple(dict.fromkeys((*copy.model.warnings, warning)))
    guesses = (*copy.model.guesses, warning)
    return copy._replace(model=replace(copy.model, warnings=warnings, guesses=guesses))


def _loses_items(single: Model, batched: Model) -> bool:
    pairs = zip(single.graph.outputs, batched.graph.outputs, strict=True)
    return any(one.nbytes == many.nbytes for one, many in pairs)


def _input_shapes(model: Model) -> _Sizes:
    return tuple(tensor.dims for tensor in model.graph.inputs)


@contextlib.contextmanager
def _explained(purpose: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except ReshapeError as error:
        raise ReshapeError(
            f"the model cannot be rewritten {purpose}: {error}. Export the model {remedy}."
        ) from error


def _batch_change(
    exported: _Sizes, wanted: _Sizes, axes: _Axes, flag: int | None
) -> SizeFactor | None:
    """Without `--batch`, a leading size is a batch only if it was 1. It may be a length."""
    triples = zip(exported, wanted, axes, strict=True)
    found = {SizeFactor(old[axis], new[axis]) for old, new, axis in triples if axis is not None}
    batch = found.pop() if len(found) == 1 else None
    return batch if batch and batch.changed and (flag or batch.old == 1) else None


def _at_batch(shapes: dimensions.Shapes, axes: _Axes, batch: int) -> _Sizes:
    return tuple(
        shape or () if axis is None else dimensions.with_size(shape or (), axis, batch)
        for shape, axis in zip(shapes, axes, strict=True)
    )


def _for_one_item(request: ShapeRequest, asked: Resolution) -> ShapeRequest:
    single = _at_batch(asked.shapes, asked.batch_axes, 1)
    shapes = {name: single[position] for name, position in asked.positions.items()}
    dims = {name: size for name, size in request.dims.items() if name not in asked.batch_names}
    return replace(request, batch=1, dims=dims, shapes=shapes, data_shapes={}, length_first=False)


def _guesses(shapes: _Sizes, axes: _Axes) -> list[_Axes]:
    """List the ways in which the inputs may hold a batch, likeliest first."""
    others = list(zip(shapes, axes, strict=True))[1:]
    # A vector of one element may be a length for each item, or a setting for all of them.
    settings = [axis if len(shape) > 1 else None for shape, axis in others]
    # One recurrent layer's state is 1 x batch x units.
    states = [1 if len(shape) == 3 and shape[:2] == (1, 1) else axis for shape, axis in others]
    return list(dict.fromkeys([axes, (axes[0], *settings), (axes[0], *states)]))

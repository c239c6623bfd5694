"""Check rewritten copies: that they run, and that a batch gives the outputs of its items.

The rules that rewrite a copy are heuristics, so every number for a new batch size rests on this
check.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import RequestedBackend
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.graph.ir.dtypes import BITS
from profiler_cli.graph.ir.model import (
    Graph,
    Model,
    Node,
    Role,
    Tensor,
    is_complete,
    tensor_writers,
)
from profiler_cli.graph.rewrite import shape_propagation
from profiler_cli.graph.rewrite.shape_propagation import FactorLayout, ReshapeError, ShapePropagator
from profiler_cli.measure.accuracy import outputs
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.workload import InputGenerationError, make_workload
from profiler_cli.measure.timing.executor import DeviceExecutor

# Kernels differ by batch size, and so does their rounding.
_EXACT_DB = 60.0
# A value near a step of a narrow type can round either way, and later layers spread that.
_ROUNDED_DB = 20.0
_MAX_INPUT_BYTES = 1 << 28
_SQUASHING = ("argmax", "argmin", "logistic", "logsoftmax", "sigmoid", "softmax", "tanh")
_ALONG_AN_AXIS = ("cumsum", "hardmax", "logsoftmax", "lpnormalization", "reversev2", "softmax")
_GIVING_SEQUENCES = ("SequenceConstruct", "SequenceErase", "SequenceInsert", "SplitToSequence")


class UncheckedError(Exception):
    """This machine cannot run the model even as it is, or lacks the memory for its copy."""


def check_runs(original: Model, copy: Model, executor: DeviceExecutor) -> None:
    """Raise ReshapeError if a copy fails where its original does not, or else UncheckedError."""
    if sum(tensor.nbytes or 0 for tensor in copy.graph.inputs) > _MAX_INPUT_BYTES:
        raise UncheckedError("The inputs are too large for a quick run.")
    try:
        with _random_workload(copy) as workload:
            _run(executor, workload, outputs.read_inputs(workload), is_copy=True)
    except ReshapeError:
        with _random_workload(original) as workload:
            _run(executor, workload, outputs.read_inputs(workload), is_copy=False)
        raise


def check_batch(
    model: Model,
    shapes: Sequence[tuple[int, ...]],
    batch: shape_propagation.SizeFactor,
    folder: Path,
    executor: DeviceExecutor,
) -> None:
    """Raise ReshapeError with the first node at which a batch's items mix, or UncheckedError."""
    runs, graph = _BatchRuns(model, shapes, batch, folder, executor), model.graph
    if differing := runs.differing(_sensitive_tensors(graph)):
        writers = tensor_writers(graph.nodes)
        with contextlib.suppress(UncheckedError, ReshapeError):
            differing = (
                runs.differing([t for t, node in writers.items() if _is_comparable(t, node)])
                or differing
            )
        cause = "mixes the items of a batch: they give different outputs one by one"
        raise shape_propagation.node_error(writers[differing[0]], cause)


@dataclass(frozen=True, slots=True)
class _BatchRuns:
    """Runs a model as it is, and a copy of it at another batch, on the same items."""

    model: Model
    shapes: Sequence[tuple[int, ...]]
    batch: shape_propagation.SizeFactor
    folder: Path
    executor: DeviceExecutor

    def differing(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        graph, (old, new) = self.model.graph, self.batch
        if not tensors:
            raise UncheckedError("The model has no output that can be compared.")
        unchanged = ShapePropagator(graph, [tensor.dims for tensor in graph.inputs])
        propagator = ShapePropagator(graph, self.shapes, self.batch)
        groups = [(np.arange(old) + first) % new for first in range(0, new, old)]
        with (
            self._workload(propagator, tensors) as batched,
            self._workload(unchanged, tensors) as single,
        ):
            layouts = list(map(propagator.layout, graph.inputs))
            inputs = list(map(_made_distinct, outputs.read_inputs(batched), layouts))
            expected = []
            for group in groups:
                ports = zip(inputs, layouts, graph.inputs, strict=True)
                picked = [_pick(x, layout, group).reshape(t.dims) for x, layout, t in ports]
                expected.append(_run(self.executor, single, picked, is_copy=False))
            found = again = _run(self.executor, batched, inputs, is_copy=True)
            # Rounding can hide slight mixing. But the same kernels on the same shapes must give
            # the first and the last item the very same bits, whichever items lie between them.
            ends = np.array([0, new - 1])
            if not any(node.op.startswith("DynamicQuantize") for node in graph.walk()):
                items = np.array([0] * (new - 1) + [new - 1])
                pairs = zip(inputs, layouts, strict=True)
                others = [_pick(x, layout, items).reshape(x.shape) for x, layout in pairs]
                again = _run(self.executor, batched, others, is_copy=True)

        min_snr_db = _ROUNDED_DB if _rounds(graph) else _EXACT_DB
        differing = []
        for tensor, whole, second, *parts in zip(tensors, found, again, *expected, strict=True):
            layout = propagator.layout(tensor)
            # What has no batch axis is shape arithmetic, or a scale for the whole batch.
            if shape_propagation.changes(layout):
                ours = np.concatenate([_pick(whole, layout, group).ravel() for group in groups])
                theirs = np.concatenate([part.ravel() for part in parts])
                kept = (_pick(output, layout, ends).ravel() for output in (whole, second))
                is_apart = outputs.difference(tensor.name, *kept).max_error == 0
                if not (
                    is_apart
                    and outputs.agrees(outputs.difference(tensor.name, theirs, ours), min_snr_db)
                ):
                    differing.append(tensor)
        return differing

    @contextlib.contextmanager
    def _workload(
        self, propagator: ShapePropagator, tensors: Sequence[Tensor]
    ) -> Iterator[ModelWithInputs]:
        with (
            shape_propagation.open_copy(self.model, propagator, self.folder, tensors) as copy,
            _random_workload(copy.model) as workload,
        ):
            yield workload


@contextlib.contextmanager
def _random_workload(model: Model) -> Iterator[ModelWithInputs]:
    with scratch_folder() as scratch:
        try:
            workload = make_workload(model, {}, 0, scratch)
        except InputGenerationError as error:
            raise UncheckedError(str(error)) from error
        yield workload


def _run(
    executor: DeviceExecutor, workload: ModelWithInputs, inputs: Sequence[Array], is_copy: bool
) -> list[Array]:
    backend = executor.device.place(workload.runtime, RequestedBackend())
    try:
        return outputs.run_once(executor, workload, backend, inputs)
    except outputs.RunError as error:
        if is_copy and error.status == "failed":
            raise ReshapeError(f"the copy does not run: {error}".rstrip(". ")) from error
        raise UncheckedError(str(error)) from error


def _sensitive_tensors(graph: Graph) -> list[Tensor]:
    """Return the outputs, and the tensors whose differences a later node could hide."""
    writers = tensor_writers(graph.nodes)
    found = [
        node.output()
        for node in graph.nodes
        if _kind(node) in _ALONG_AN_AXIS or node.integer("training_mode")
    ]
    for tensor in graph.outputs:
        # Go back to what a last softmax is given, or to something that a runner can return.
        while node := writers.get(tensor):
            found.append(tensor)
            goes_on = _kind(node) in _SQUASHING or len(node.inputs) == 1
            if not node.has_input(0) or (not goes_on and _is_comparable(tensor, node)):
                break
            tensor = node.input(0)
    return [t for t, node in writers.items() if t in found and _is_comparable(t, node)]


def _kind(node: Node) -> str:
    return node.op.lower().replace("_", "")


def _is_comparable(tensor: Tensor, writer: Node) -> bool:
    dtype = tensor.dtype or ""
    is_plain = BITS.get(dtype, 0) >= 8 and not dtype.startswith(("bfloat", "float8"))
    is_sequence = writer.op in _GIVING_SEQUENCES
    known = tensor.role is Role.ACTIVATION and is_complete(tensor.shape)
    return known and (is_plain or dtype == "string") and not is_sequence


def _rounds(graph: Graph) -> bool:
    """Return whether real numbers meet a narrower type anywhere."""
    for node in graph.walk():
        types = {tensor.dtype or "" for tensor in (*node.inputs, *node.outputs) if tensor}
        narrow = (0 < BITS.get(dtype, 0) < 32 and dtype != "bool" for dtype in types)
        if any("float" in dtype for dtype in types) and any(narrow):
            return True
    return False


def _by_item(array: Array, layout: FactorLayout) -> Array:
    outside, inside = shape_propagation.around_change(layout)
    return array.reshape(outside, shape_propagation.changes(layout)[0].new, inside)


def _pick(array: Array, layout: FactorLayout, items: Array) -> Array:
    return _by_item(array, layout)[:, items] if shape_propagation.changes(layout) else array


def _made_distinct(array: Array, layout: FactorLayout) -> Array:
    """Scale each item its own way. All noise looks alike to a network, once it is averaged."""
    if not shape_propagation.changes(layout) or array.dtype.kind != "f" or (array == 1).all():
        return array
    items = _by_item(array, layout)
    scales = np.linspace(1, 0.25, items.shape[1], dtype=array.dtype)
    return np.reshape(items * scales[:, None], array.shape)

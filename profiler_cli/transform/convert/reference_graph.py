"""The first graph of a conversion, which stands for the source: its inputs, and data for them."""

import contextlib
import functools
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np

from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.graph.decoders.ports import find_ports, is_decoder, needs_encoder
from profiler_cli.graph.decoders.steps import step_request
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.batch_axes import fixed_batch
from profiler_cli.graph.ir.carry import Carry, likely_states
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Graph, Model, Role
from profiler_cli.graph.rewrite.shape_propagation import ReshapeError, ShapePropagator, open_copy
from profiler_cli.measure.accuracy import io_matching
from profiler_cli.measure.accuracy.datasets.base import spread
from profiler_cli.measure.accuracy.io_matching import Port, input_ports
from profiler_cli.measure.accuracy.outputs import read_inputs
from profiler_cli.measure.inputs.workload import InputGenerationError, make_workload
from profiler_cli.transform.convert.options import ConversionOptions
from profiler_cli.transform.convert.representative_data import Sample, read_calibration
from profiler_cli.transform.convert.result import InputMapping
from profiler_cli.transform.convert.source import SourceModel

_GENERATED_FOR_PROOF, _GENERATED_FOR_RANGES, _MAX_FOR_PROOF = 4, 16, 16
_PROMPT_FOR_PROOF = 16
_WEIGHTED = ("conv", "embedding", "fully_connected", "gemm", "gru", "lstm", "matmul", "rnn", "svdf")
_NARROW = ("float16", "int4", "int8", "uint4", "uint8")


@dataclass(frozen=True)
class ConvertedGraph:
    """A later graph of the conversion, at the reference's shapes."""

    model: Model
    #: For each of its inputs: the reference's input, and how the axes move.
    origins: Sequence[tuple[int, tuple[int, int]]]
    reference: "ReferenceGraph"

    def adapt(self, sample: Sample) -> Sample:
        """Return a sample as this graph takes it."""
        taken = []
        for port, (origin, layout) in zip(input_ports(self.model), self.origins, strict=True):
            original = self.reference.ports[origin]
            real = original.scaled_like(port).real(io_matching.moved(sample[origin], layout))
            taken.append(port.scaled_like(original).stored(real))
        return taken

    @property
    def input_mappings(self) -> tuple[InputMapping, ...]:
        """Where each of the source's inputs is in this graph."""
        ports, scaled = self.reference.ports, self.model.quantization
        return tuple(
            InputMapping(
                ports[n].names, t.name, t.dims, layout, t.dtype != ports[n].dtype and t in scaled
            )
            for t, (n, layout) in zip(self.model.graph.inputs, self.origins, strict=True)
        )


class ReferenceGraph:
    """An ONNX or TFLite source itself, or a framework's first export of its model."""

    def __init__(
        self,
        source: SourceModel,
        model: Model,
        names: Sequence[str] | None,
        variant: ConversionOptions,
    ) -> None:
        """`names` are the framework's names for the inputs."""
        self.source, self.model, self.variant = source, model, variant
        self.ports = input_ports(model)
        if names is not None:
            order = io_matching.counterparts(self.ports, [Port((name,)) for name in names])
            if order is None:
                raise DeviceError(f"The converter changed the inputs {listing(names)}.")
            pairs = zip(self.ports, order, strict=True)
            self.ports = [port._replace(names=(names[i],)) for port, i in pairs]
        self.names = [port.names[0] for port in self.ports]
        self.notes: list[str] = []
        resolution = model.resolution
        needs_sizes = variant.format_for(source.kind) != model.format or variant.is_static
        if needs_sizes and resolution.defaulted and not resolution.chosen:
            flags = dict.fromkeys([*resolution.guessed.values(), *resolution.shapeless.values()])
            if is_decoder(model):
                raise InputError(
                    "static int8 and TFLite need fixed sizes, and a decoder's cache grows with "
                    "each token. To generate, use ONNX, with --quantize dynamic or int4. "
                    f"For one call, add {listing(flags)}."
                )
            raise InputError(f"converting needs the size of each input. Add {listing(flags)}.")
        if needs_sizes and model.format == "tflite" and not variant.quantize:
            _reject_state(model.graph)
        if variant.quantize and is_quantized(model.graph):
            raise InputError("the model is quantized already. Drop --quantize, or use a float one.")

    @property
    def unmatched(self) -> dict[str, str]:
        """The flags that name something which the source lacks."""
        if self.source.is_graph:
            return dict(self.model.resolution.unmatched)
        given = (name for name in self.variant.arrays if name and name not in self.names)
        return {
            f"--input {n}": f"has no such input. Its inputs: {listing(self.names)}." for n in given
        }

    def for_verifying(self) -> "ReferenceGraph":
        """Return the graph at the sizes to verify at, which for a decoder are those of a prompt.

        One token with an empty cache uses no attention. Models also park their attention on the
        first token, so its values are near zero, and rounding alone would seem to ruin them.
        """
        model, variant = self.model, self.variant
        is_sized = model.resolution.chosen or variant.arrays or variant.calibration
        if is_sized or not (self.source.is_graph and is_decoder(model)) or needs_encoder(model):
            return self
        with contextlib.suppress(InputError):
            ports = find_ports(model, None, None, {})
            count = 1 if ports.is_stepwise else _PROMPT_FOR_PROOF
            request = step_request(model, ports, count, 0, ports.buffer_tokens or count)
            return ReferenceGraph(self.source, read_model(model.path, request), None, variant)
        return self

    @functools.cached_property
    def verification_inputs(
        self,
    ) -> tuple[list[Sample], Literal["generated", "calibration", "given"]]:
        """The inputs for verifying the conversion, and where they come from."""
        if self.variant.arrays:
            return self._generated(1), "given"
        if self.variant.calibration:
            samples = self._calibration
            return [samples[n] for n in spread(len(samples), _MAX_FOR_PROOF)], "calibration"
        return self._generated(_GENERATED_FOR_PROOF), "generated"

    def read_converted(self, path: Path) -> ConvertedGraph:
        """Read a later graph, and find the reference's inputs in it."""
        model = read_model(path)
        ports = input_ports(model)
        is_same_format = model.format == self.model.format
        open_ports = [port._replace(shape=None) for port in ports]
        order = io_matching.counterparts(ports, self.ports) or io_matching.counterparts(
            open_ports, self.ports
        )
        if order is None:
            raise DeviceError(f"The converter changed the inputs {listing(self.names)}.")
        turned = () if is_same_format else self.channels_first
        origins, shapes = [], {}
        for tensor, port, origin in zip(model.graph.inputs, ports, order, strict=True):
            original = self.model.graph.inputs[origin]
            # Where the sizes fit either way, as for 3 x 3 x 3, take the requested layout.
            fits = list(io_matching.layouts(original.dims, port.shape)) or [(0, 0)]
            layout = (1, -1) if original.name in turned and (1, -1) in fits else fits[0]
            origins.append((origin, layout))
            shapes[tensor.name] = io_matching.moved(np.broadcast_to(0, original.dims), layout).shape
        signature = self.model.signature if is_same_format else None
        if signature != model.signature and signature:
            model = read_model(path, ShapeRequest(signature=signature))
            return ConvertedGraph(model, [(n, (0, 0)) for n in range(len(self.ports))], self)
        return ConvertedGraph(read_model(path, ShapeRequest(shapes=shapes)), origins, self)

    @contextlib.contextmanager
    def calibration_job(self, path: Path, folder: Path) -> Iterator[dict[str, object]]:
        """Yield the samples and the states for calibrating the reference graph, or a later one."""
        model = self.model
        samples = self._calibration if self.variant.calibration else self._random_ranges()
        if path != model.path:
            converted = self.read_converted(path)
            model, samples = converted.model, list(map(converted.adapt, samples))
        with self.written(samples, [port.names[0] for port in input_ports(model)], folder) as job:
            yield job | {"carries": self.states(model)}

    def states(self, model: Model) -> list[Carry]:
        """Return the outputs that are fed back, of the reference graph or a later one."""
        return [] if is_decoder(model) else likely_states(model, self.variant.carry)

    @contextlib.contextmanager
    def written(
        self, samples: Sequence[Sample], names: Sequence[str], folder: Path
    ) -> Iterator[dict[str, object]]:
        """Save samples for a task, and yield the fields of its job that name them."""
        folder.mkdir()
        paths = [folder / f"{number}.npz" for number in range(len(samples))]
        for path, sample in zip(paths, samples, strict=True):
            np.savez(path, *(a.astype(bytes) if a.dtype == object else a for a in sample))
        yield {"samples": list(map(str, paths)), "sample_names": names}
        shutil.rmtree(folder)

    @property
    def channels_first(self) -> list[str]:
        """The inputs that ONNX convolves. TFLite would have to transpose them at each inference."""
        graph = self.model.graph
        images = [t.name for t in graph.inputs if len(t.dims) > 2 and graph.is_convolved(t)]
        return images if self.model.format == "onnx" else []

    @contextlib.contextmanager
    def with_fixed_shapes(self) -> Iterator[Path]:
        """Yield the graph's file, or a copy that stores the sizes at which it was read."""
        model, resolution = self.model, self.model.resolution
        is_dynamic = model.format == "onnx" and (resolution.chosen or resolution.defaulted)
        with scratch_folder() as scratch, contextlib.ExitStack() as stack:
            if model.resized or is_dynamic:
                propagator = ShapePropagator(model.graph, [t.dims for t in model.graph.inputs])
                with contextlib.suppress(ReshapeError):
                    model = stack.enter_context(open_copy(model, propagator, scratch)).model
            yield model.path

    @functools.cached_property
    def _calibration(self) -> list[Sample]:
        assert self.variant.calibration
        graph, variant = self.model.graph, self.variant
        shapes = [tensor.shape or () for tensor in (*graph.inputs, *graph.outputs)]
        is_image = len(shapes[0]) == 3 and 3 in (shapes[0][0], shapes[0][2])
        is_batched = not is_image and all(len(tensor.dims) > 1 for tensor in graph.inputs)
        batch = (is_batched and fixed_batch(shapes)) or 1
        read = functools.partial(
            read_calibration,
            self.variant.calibration,
            batch=batch,
            pixels=variant.pixels,
            scoring=variant.preprocessing,
        )
        states = sorted(carry.input for carry in self.states(self.model))
        try:
            samples, notes = read(self.ports)
        except InputError:  # the data of a stream need not hold its states
            if not states:
                raise
            samples, notes = read([port for n, port in enumerate(self.ports) if n not in states])
            for sample, n in product(samples, states):
                sample.insert(n, self.ports[n].stored(np.zeros(graph.inputs[n].dims)))
        self.notes += notes
        return samples

    def _random_ranges(self) -> list[Sample]:
        return self._generated(_GENERATED_FOR_RANGES, real=False)

    def _generated(self, count: int, real: bool = True) -> list[Sample]:
        """Make samples as `profile` would. With `real`, the user's own inputs take their places."""
        arrays, positions = self.variant.arrays if real else {}, dict[str, int]()
        for name in arrays:
            found = [n for n, port in enumerate(self.ports) if name in port.names or not name]
            positions |= {name: found[0]} if len(found) == 1 else {}
        model = replace(self.model, resolution=replace(self.model.resolution, positions=positions))
        try:
            with scratch_folder() as scratch:
                return [read_inputs(make_workload(model, arrays, n, scratch)) for n in range(count)]
        except InputGenerationError as error:
            raise InputError(str(error)) from error


def _reject_state(graph: Graph) -> None:
    for node in graph.walk():
        if any(tensor and tensor.role is Role.STATE for tensor in node.inputs):
            raise InputError(
                f"tf2onnx cannot convert the operator {node.op}, which keeps a state. "
                "Convert the model that this file was made from."
            )


def is_quantized(graph: Graph) -> bool:
    """Return whether a model computes in a type narrower than float32, or has weights in one."""
    for node in graph.walk():
        if any(word in node.op.lower() for word in ("quantize", "qlinear", "integer", "nbits")):
            return True
        weights = (t for t in node.inputs if t and t.role is Role.CONSTANT and t.dtype in _NARROW)
        if any(word in node.op.lower() for word in _WEIGHTED) and any(weights):
            return True
    return False

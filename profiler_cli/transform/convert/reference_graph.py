"""The first graph of a conversion, which stands for the source: its inputs, and data for them."""

import contextlib
import functools
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest, fixed_batch
from profiler_cli.graph.ir.model import Graph, Model, Role
from profiler_cli.graph.rewrite.shape_propagation import ReshapeError, ShapePropagator, open_copy
from profiler_cli.measure.accuracy.datasets.base import spread
from profiler_cli.measure.accuracy.io_matching import (
    Port,
    counterparts,
    input_ports,
    layouts,
    moved,
)
from profiler_cli.measure.accuracy.outputs import read_inputs
from profiler_cli.measure.inputs.workload import InputGenerationError, make_workload
from profiler_cli.transform.convert.options import ConversionOptions
from profiler_cli.transform.convert.representative_data import Sample, read_calibration
from profiler_cli.transform.convert.result import InputMapping
from profiler_cli.transform.convert.routes import ConversionStep
from profiler_cli.transform.convert.source import SourceModel

_GENERATED_FOR_PROOF, _GENERATED_FOR_RANGES, _MOST_FOR_PROOF = 4, 16, 16
_WEIGHTED = ("conv", "embedding", "fully_connected", "gemm", "lstm", "matmul", "rnn", "svdf")
_NARROW = ("float16", "int4", "int8", "uint4", "uint8")


@dataclass(frozen=True)
class ConvertedGraph:
    """A later graph of the conversion, at the specimen's shapes."""

    model: Model
    #: For each of its inputs: the specimen's input, and how the axes move.
    origins: Sequence[tuple[int, tuple[int, int]]]
    specimen: "ReferenceGraph"

    def take(self, sample: Sample) -> Sample:
        """Return a sample as this graph takes it."""
        taken = []
        for port, (origin, layout) in zip(input_ports(self.model), self.origins, strict=True):
            own = self.specimen.ports[origin]
            real = own.scaled_like(port).real(moved(sample[origin], layout))
            taken.append(port.scaled_like(own).stored(real))
        return taken

    @property
    def links(self) -> tuple[InputMapping, ...]:
        """How the source's inputs stand in it."""
        own, scaled = self.specimen.ports, self.model.quantization
        return tuple(
            InputMapping(
                own[n].names, t.name, t.dims, layout, t.dtype != own[n].dtype and t in scaled
            )
            for t, (n, layout) in zip(self.model.graph.inputs, self.origins, strict=True)
        )


class ReferenceGraph:
    """An ONNX or TFLite source itself, or what a framework first made of its own."""

    def __init__(
        self,
        source: SourceModel,
        model: Model,
        names: Sequence[str] | None,
        variant: ConversionOptions,
    ) -> None:
        """`names` are the framework's for the inputs."""
        self.source, self.model, self.variant, self.ports = (
            source,
            model,
            variant,
            input_ports(model),
        )
        if names is not None:
            order = counterparts(self.ports, [Port((name,)) for name in names])
            if order is None:
                raise DeviceError(f"The converter changed its inputs, {listing(names)}.")
            pairs = zip(self.ports, order, strict=True)
            self.ports = [port._replace(names=(names[i],)) for port, i in pairs]
        self.names = [port.names[0] for port in self.ports]
        self.notes: list[str] = []
        resolution = model.resolution
        needs_sizes = variant.format_for(source.kind) != model.format or variant.quantize == "int8"
        if needs_sizes and resolution.defaulted and not resolution.chosen:
            flags = dict.fromkeys([*resolution.guessed.values(), *resolution.shapeless.values()])
            raise InputError(f"converting it takes the size of each input. Add {listing(flags)}.")
        if needs_sizes and model.format == "tflite" and not variant.quantize:
            _refuse_state(model.graph)
        if variant.quantize and is_quantized(model.graph):
            raise InputError(
                "it is quantized already. Leave --quantize out, or use the float model."
            )

    @property
    def unmatched(self) -> dict[str, str]:
        """The flags that name something which the source lacks."""
        if self.source.is_graph:
            return dict(self.model.resolution.unmatched)
        given = (name for name in self.variant.arrays if name and name not in self.names)
        return {
            f"--input {n}": f"has no such input. Its inputs: {listing(self.names)}." for n in given
        }

    @functools.cached_property
    def trial(self) -> tuple[list[Sample], Literal["generated", "calibration", "given"]]:
        """The inputs of the proof, and where they come from."""
        if self.variant.arrays:
            return self._generated(1), "given"
        if self.variant.calibration:
            samples = self._calibration
            return [samples[n] for n in spread(len(samples), _MOST_FOR_PROOF)], "calibration"
        return self._generated(_GENERATED_FOR_PROOF), "generated"

    def twin(self, path: Path) -> ConvertedGraph:
        """Read a later graph, and find the specimen's inputs in it."""
        model = read_model(path)
        ports = input_ports(model)
        is_same_format = model.format == self.model.format
        open_ports = [port._replace(shape=None) for port in ports]
        order = counterparts(ports, self.ports) or counterparts(open_ports, self.ports)
        if order is None:
            raise DeviceError(f"The converter changed its inputs, {listing(self.names)}.")
        turned = () if is_same_format else self.channels_first
        origins, shapes = [], {}
        for tensor, port, origin in zip(model.graph.inputs, ports, order, strict=True):
            own = self.model.graph.inputs[origin]
            # Where the sizes fit either way, as for 3 x 3 x 3, it is as the converter was told.
            fits = list(layouts(own.dims, port.shape)) or [(0, 0)]
            layout = (1, -1) if own.name in turned and (1, -1) in fits else fits[0]
            origins.append((origin, layout))
            shapes[tensor.name] = moved(np.broadcast_to(0, own.dims), layout).shape
        signature = self.model.signature if is_same_format else None
        if signature != model.signature and signature:
            model = read_model(path, ShapeRequest(signature=signature))
            return ConvertedGraph(model, [(n, (0, 0)) for n in range(len(self.ports))], self)
        return ConvertedGraph(read_model(path, ShapeRequest(shapes=shapes)), origins, self)

    @contextlib.contextmanager
    def job_for(
        self, step: ConversionStep, upstream: Path | None, folder: Path
    ) -> Iterator[dict[str, object]]:
        """Give a step its model, which is the specimen's own unless an earlier step made one."""
        with contextlib.ExitStack() as stack:
            path, job = upstream or self.model.path, dict[str, object]()
            if step.quantize == "int8":
                twin = self.twin(path) if path != self.model.path else None
                _refuse_loops(twin.model if twin else self.model)
                samples = self._calibration if self.variant.calibration else self._random_ranges()
                names = [port.names[0] for port in input_ports(twin.model if twin else self.model)]
                samples = list(map(twin.take, samples)) if twin else samples
                job = stack.enter_context(self.written(samples, names, folder))
            elif not step.quantize:
                path = stack.enter_context(self._with_fixed_shapes())
                job["channels_last"] = self.channels_first
            yield job | {"source": str(path), "kind": self.model.format}

    @contextlib.contextmanager
    def written(
        self, samples: Sequence[Sample], names: Sequence[str], folder: Path
    ) -> Iterator[dict[str, object]]:
        """Hand samples to a task."""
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
    def _with_fixed_shapes(self) -> Iterator[Path]:
        model, resolution = self.model, self.model.resolution
        with (
            scratch_folder() as scratch,
            contextlib.ExitStack() as stack,
        ):
            if model.resized or (
                model.format == "onnx" and (resolution.chosen or resolution.defaulted)
            ):
                tracker = ShapePropagator(
                    model.graph, [tensor.dims for tensor in model.graph.inputs]
                )
                with contextlib.suppress(ReshapeError):
                    model = stack.enter_context(open_copy(model, tracker, scratch)).model
            yield model.path

    @functools.cached_property
    def _calibration(self) -> list[Sample]:
        assert self.variant.calibration
        graph, variant = self.model.graph, self.variant
        shapes = [tensor.shape or () for tensor in (*graph.inputs, *graph.outputs)]
        is_picture = len(shapes[0]) == 3 and 3 in (shapes[0][0], shapes[0][2])
        is_batched = not is_picture and all(len(tensor.dims) > 1 for tensor in graph.inputs)
        batch = (is_batched and fixed_batch(shapes)) or 1
        samples, notes = read_calibration(
            self.variant.calibration, self.ports, batch, variant.pixels, variant.preprocessing
        )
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


def _refuse_state(graph: Graph) -> None:
    for node in graph.walk():
        if any(tensor and tensor.role is Role.STATE for tensor in node.inputs):
            raise InputError(
                f"tf2onnx cannot convert the operator {node.op}, which keeps a state. "
                "Convert the model that this file was made from."
            )


def _refuse_loops(model: Model) -> None:
    if model.format == "tflite" and (
        node := next((n for n in model.graph.nodes if n.bodies), None)
    ):
        raise InputError(
            f"the quantizer cannot calibrate inside the operator {node.op}. Use --quantize "
            "dynamic, or unroll the loop, as with unroll=True on a Keras layer."
        )


def is_quantized(graph: Graph) -> bool:
    """Tell whether a model computes in a type narrower than float32, or has weights in one."""
    for node in graph.walk():
        if any(word in node.op.lower() for word in ("quantize", "qlinear", "integer", "nbits")):
            return True
        weights = (t for t in node.inputs if t and t.role is Role.CONSTANT and t.dtype in _NARROW)
        if any(word in node.op.lower() for word in _WEIGHTED) and any(weights):
            return True
    return False

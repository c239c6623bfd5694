"""The time of a training step, on one worker and on many, as the record holds it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.analysis.estimate.roofline import RooflineBound, roofline
from profiler_cli.analysis.estimate.training import placement
from profiler_cli.analysis.estimate.training.layers import (
    Passes,
    Precision,
    TrainedLayer,
    layer_passes,
    training_layers,
    update_kernels,
)
from profiler_cli.analysis.estimate.training.options import TrainingOptions, exchange_ms
from profiler_cli.analysis.hardware.datasheet import FRACTION, DataSheet
from profiler_cli.analysis.hardware.device_files import DeviceFile
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.record import estimates
from profiler_cli.core.units import format_bytes
from profiler_cli.graph.ir.model import Model


@dataclass(frozen=True, slots=True)
class _LayerBounds:
    """The estimates of a layer's kernels, pass by pass."""

    forward: list[RooflineBound]
    data: list[RooflineBound]
    weights: list[RooflineBound]
    update: list[RooflineBound]


@dataclass(frozen=True, slots=True)
class _StepTimeline:
    """All that a worker does in a step. Nothing in it overlaps."""

    layers: list[_LayerBounds]
    transfers: list[estimates.TrainingTransfer]

    @property
    def bounds(self) -> list[RooflineBound]:
        """Every kernel's estimate."""
        return [b for x in self.layers for b in (*x.forward, *x.data, *x.weights, *x.update)]

    @property
    def transfer_ms(self) -> float:
        """The time between devices."""
        return sum((transfer.time_ms for transfer in self.transfers), 0.0)

    @property
    def step_ms(self) -> float:
        """The expected time of the whole step."""
        return expected_ms(self.bounds) + self.transfer_ms


def expected_ms(bounds: Iterable[RooflineBound]) -> float:
    """Add up the expected times of some kernels."""
    return sum((bound.expected_ms for bound in bounds), 0.0)


def _timeline(
    layers: Sequence[TrainedLayer],
    hosts: Sequence[placement.LayerHost],
    precision: Precision,
    options: TrainingOptions,
    factor: float = 1,
) -> _StepTimeline:
    """Estimate a step whose batch is `factor` times the one that the layers were read at."""
    placed = zip(layers, hosts, strict=True)
    bounds = [_bounds(layer, host, precision, options, factor) for layer, host in placed]
    rate = options.network.bytes_per_s
    return _StepTimeline(bounds, list(placement.transfers(layers, hosts, precision, factor, rate)))


def _bounds(
    layer: TrainedLayer,
    host: placement.LayerHost,
    precision: Precision,
    options: TrainingOptions,
    factor: float,
) -> _LayerBounds:
    sheet = host.sheet
    if options.compute_share:
        reached = FRACTION.around(options.compute_share)
        sheet = replace(sheet, compute_share=reached, memory_share=reached)

    def estimate(kernels: Iterable[Kernel], dtype: str | None) -> list[RooflineBound]:
        return [roofline(kernel, sheet, host.threads, dtype) for kernel in kernels]

    passes = layer_passes(layer).scaled(factor) if layer.kernel.is_known else Passes()
    return _LayerBounds(
        forward=estimate(passes.forward, precision.dtype),
        data=estimate(passes.data, precision.dtype),
        weights=estimate(passes.weights, precision.dtype),
        update=estimate(update_kernels(layer, options.optimizer, precision), None),
    )


def train(
    model: Model,
    batch: int,
    device: DeviceFile,
    sheet: DataSheet,
    threads: int | None,
    dtype: str | None,
    options: TrainingOptions,
) -> tuple[estimates.Training, list[str]]:
    """Estimate training of a model that was read at `batch`, and return the warnings too."""
    layers = training_layers(model)
    _require_trainable(model, layers)
    precision = Precision(dtype or _weights_dtype(layers))
    home = placement.LayerHost.of(device.name, device, sheet, threads)
    hosts = placement.assign_layers(layers, home, options.assignments)
    if tied := placement.shared_weights(layers, hosts):
        raise InputError(
            f"--assign separates the layers that share {listing(tied, 3)}. Put them on one device."
        )
    step = _timeline(layers, hosts, precision, options)
    kept = placement.kept_bytes(layers, hosts, precision)
    memory = []
    for host in dict.fromkeys(hosts):
        indices = [index for index, each in enumerate(hosts) if each is host]
        held = sum(kept[index] for index in indices)
        hosted = [layers[index] for index in indices]
        memory.append(
            placement.device_memory(host, hosted, held, batch, options.optimizer, precision)
        )
    rows = tuple(map(_layer, layers, hosts, step.layers, kept))
    training = _section(step, rows, memory, batch, precision, options)

    def step_ms_at(worker_batch: int) -> float:
        if worker_batch == batch:
            return step.step_ms
        return _timeline(layers, hosts, precision, options, worker_batch / batch).step_ms

    training = replace(training, points=tuple(_points(training, options, step_ms_at)))
    notes = [bound.note for bound in step.bounds if bound.note]
    if options.assignments and set(hosts) == {home}:
        notes.append(f"Every layer is on {home.name}. For a second one, assign to {home.name}:1.")
    return training, list(dict.fromkeys([*notes, *_warnings(training)]))


def _require_trainable(model: Model, layers: Sequence[TrainedLayer]) -> None:
    ops = (node.op.lower() for node in model.graph.walk())
    is_quantized = any("quantizelinear" in op or op in ("matmulnbits", "matmulbnb4") for op in ops)
    if is_quantized or any(x.kernel.macs and x.kernel.dtype == "int8" for x in layers):
        raise InputError("The model is quantized, and training needs floats. Name its float model.")
    if not any(layer.parameters for layer in layers):
        raise InputError("The model has no weights to train. Export it with its weights.")


def _weights_dtype(layers: Sequence[TrainedLayer]) -> str:
    """Return the type of most of the weights' layers."""
    parameters: Counter[str] = Counter()
    for layer in layers:
        if layer.kernel.dtype != "int8":
            parameters[layer.kernel.dtype] += layer.parameters
    return max(parameters, key=parameters.__getitem__, default="float32")


def _layer(
    layer: TrainedLayer, host: placement.LayerHost, bounds: _LayerBounds, kept: int
) -> estimates.TrainingLayer:
    is_known = layer.kernel.is_known
    return estimates.TrainingLayer(
        name=layer.name,
        op=layer.kernel.op,
        device=host.name,
        parameters=layer.parameters,
        forward_ms=expected_ms(bounds.forward) if is_known else None,
        backward_data_ms=expected_ms(bounds.data) if is_known else None,
        backward_weights_ms=expected_ms(bounds.weights) if is_known else None,
        update_ms=expected_ms(bounds.update),
        kept_bytes=kept,
    )


def _section(
    step: _StepTimeline,
    layers: tuple[estimates.TrainingLayer, ...],
    memory: Sequence[estimates.TrainingMemory],
    batch: int,
    precision: Precision,
    options: TrainingOptions,
) -> estimates.Training:
    bounds, network = step.bounds, options.network
    fastest_transfer_ms = step.transfer_ms * network.efficiency
    largest = [each.largest_batch for each in memory if each.largest_batch is not None]
    info = estimates.TrainingNetwork(network.name, network.peak_bytes_per_s, network.efficiency)
    return estimates.Training(
        source="estimated",
        batch=batch,
        dtype=precision.dtype,
        optimizer=options.optimizer.name,
        parameters=sum(layer.parameters for layer in layers),
        forward_ms=sum(layer.forward_ms or 0.0 for layer in layers),
        backward_data_ms=sum(layer.backward_data_ms or 0.0 for layer in layers),
        backward_weights_ms=sum(layer.backward_weights_ms or 0.0 for layer in layers),
        update_ms=sum(layer.update_ms for layer in layers),
        transfer_ms=step.transfer_ms,
        step_ms=step.step_ms,
        range_ms=(
            sum(bound.low_ms for bound in bounds) + fastest_transfer_ms,
            sum(bound.high_ms for bound in bounds) + step.transfer_ms,
        ),
        ideal_ms=sum(bound.ideal_ms for bound in bounds) + fastest_transfer_ms,
        samples_per_s=1000 * batch / step.step_ms,
        largest_batch=min(largest) if len(largest) == len(memory) else None,
        memory=tuple(memory),
        peak_bytes=max(each.total_bytes for each in memory),
        layers=layers,
        partial=any(layer.forward_ms is None for layer in layers),
        compute_share=options.compute_share,
        samples=options.samples,
        epoch_s=_epoch_s(options.samples, batch, step.step_ms),
        network=info if options.workers or step.transfers else None,
        transfers=tuple(step.transfers),
        scaling=("strong" if options.scaling == "strong" else "weak") if options.workers else None,
    )


def _points(
    one: estimates.Training, options: TrainingOptions, step_ms_at: Callable[[int], float]
) -> Iterator[estimates.ScalingPoint]:
    gradient_bytes = sum(each.gradient_bytes for each in one.memory)
    for workers in options.workers:
        batch = one.batch if options.scaling == "strong" else one.batch * workers
        if workers > batch:
            raise InputError(
                f"{workers:,} workers cannot share a batch of {batch:,}. "
                "Raise --batch, or use --scaling weak."
            )
        worker_batch = math.ceil(batch / workers)
        compute_ms = step_ms_at(worker_batch)
        for exchange in options.exchanges:
            waiting_ms = exchange_ms(exchange, workers, gradient_bytes, options.network.bytes_per_s)
            step_ms = compute_ms + waiting_ms
            yield estimates.ScalingPoint(
                workers=workers,
                exchange=exchange,
                batch=batch,
                worker_batch=worker_batch,
                compute_ms=compute_ms,
                exchange_ms=waiting_ms,
                step_ms=step_ms,
                samples_per_s=1000 * batch / step_ms,
                speedup=batch / one.batch * one.step_ms / step_ms,
                epoch_s=_epoch_s(options.samples, batch, step_ms),
                fits=None if one.largest_batch is None else worker_batch <= one.largest_batch,
            )


def _epoch_s(samples: int | None, batch: int, step_ms: float) -> float | None:
    return None if samples is None else math.ceil(samples / batch) * step_ms / 1000


def _warnings(training: estimates.Training) -> Iterator[str]:
    if training.partial:
        unknown = (f"{x.name} ({x.op})" for x in training.layers if x.forward_ms is None)
        yield f"The step leaves out layers whose work is unknown: {listing(unknown, 3)}."
    for memory in training.memory:
        if memory.capacity_bytes and memory.total_bytes > memory.capacity_bytes:
            largest = memory.largest_batch
            yield (
                f"A batch of {training.batch:,} needs {format_bytes(memory.total_bytes)} on "
                f"{memory.device}, which has {format_bytes(memory.capacity_bytes)}."
                + (f" The largest that fits is {largest:,}." if largest else "")
            )

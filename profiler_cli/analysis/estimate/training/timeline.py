"""The time of a step on one worker, at any batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.analysis.estimate.roofline import RooflineBound, roofline
from profiler_cli.analysis.estimate.training.footprint import bytes_in
from profiler_cli.analysis.estimate.training.layers import TrainedLayer
from profiler_cli.analysis.estimate.training.options import TrainingOptions
from profiler_cli.analysis.estimate.training.passes import Passes, Precision, passes_of, update_of
from profiler_cli.analysis.estimate.training.placement import LayerHost, crossings
from profiler_cli.analysis.hardware.quantities import SHARE
from profiler_cli.core.record.estimates import TrainingTransfer


@dataclass(frozen=True, slots=True)
class LayerBounds:
    """The estimates of a layer's kernels, pass by pass."""

    forward: list[RooflineBound]
    data: list[RooflineBound]
    weights: list[RooflineBound]
    update: list[RooflineBound]


@dataclass(frozen=True, slots=True)
class StepTimeline:
    """All that a worker does in a step. Nothing in it overlaps."""

    layers: list[LayerBounds]
    transfers: list[TrainingTransfer]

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
        """The expected time of it all."""
        return expected_ms(self.bounds) + self.transfer_ms


def expected_ms(bounds: Iterable[RooflineBound]) -> float:
    """Add up some kernels."""
    return sum((bound.expected_ms for bound in bounds), 0.0)


def timeline(
    layers: Sequence[TrainedLayer],
    places: Sequence[LayerHost],
    precision: Precision,
    plan: TrainingOptions,
    factor: float = 1,
) -> StepTimeline:
    """Estimate a step whose batch is `factor` times the one that the layers were read at."""
    placed = zip(layers, places, strict=True)
    bounds = [_bounds(layer, place, precision, plan, factor) for layer, place in placed]
    transfers = []
    for each in crossings(layers, places):
        moved = round(factor * bytes_in(each.tensor, precision)) * (1 + each.has_gradient)
        names = each.tensor.name, each.sender.name, each.receiver.name
        transfers.append(TrainingTransfer(*names, moved, 1000 * moved / plan.link.bytes_per_s))
    return StepTimeline(bounds, transfers)


def _bounds(
    layer: TrainedLayer,
    place: LayerHost,
    precision: Precision,
    plan: TrainingOptions,
    factor: float,
) -> LayerBounds:
    sheet = place.sheet
    if plan.compute_share:
        share = SHARE.around(plan.compute_share)
        sheet = replace(sheet, compute_share=share, memory_share=share)

    def estimate(kernels: Iterable[Kernel], dtype: str | None) -> list[RooflineBound]:
        return [roofline(kernel, sheet, place.threads, dtype) for kernel in kernels]

    passes = passes_of(layer).scaled(factor) if layer.kernel.is_known else Passes()
    return LayerBounds(
        forward=estimate(passes.forward, precision.dtype),
        data=estimate(passes.data, precision.dtype),
        weights=estimate(passes.weights, precision.dtype),
        update=estimate(update_of(layer, plan.optimizer, precision), None),
    )

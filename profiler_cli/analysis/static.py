"""Join a model's cost and memory into the `static` section of the record."""

from collections.abc import Iterable, Sequence

from profiler_cli.analysis.cost.layers import CostCounter, InexactCost, LayerCost, total
from profiler_cli.analysis.cost.unknown_weights import unknown_weights
from profiler_cli.analysis.cost.weights import WeightCount, Weights
from profiler_cli.analysis.memory.lifetimes import live_bytes, timeline
from profiler_cli.analysis.memory.packing import PackingProblem, pack
from profiler_cli.core.record import InexactNode, Layer, OperatorTotal, Static, TensorInfo, Totals
from profiler_cli.graph.ir.model import Gap, Model, Tensor

#: Operators whose work follows the values of their inputs, even where their shapes do not.
_SEARCHES = {
    "NonMaxSuppression", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5",
    "TFLite_Detection_PostProcess", "BeamSearch", "WhisperBeamSearch", "GreedySearch", "Sampling",
}  # fmt: skip


def analyse(model: Model, *, observed: bool = False) -> Static:
    """Work out what one inference costs. `observed` says that the shapes are those of one run."""
    graph = model.graph
    weights = Weights(graph)
    counter = CostCounter(weights)
    costs = counter.count(graph)
    claims = [weights.claim(cost.node) for cost in costs]
    all_claims = [*claims, weights.claim_outputs(graph)]
    unknown = unknown_weights(model)

    schedule = timeline(graph)
    live = live_bytes(schedule.buffers, len(schedule.steps))
    live_at = dict(zip(schedule.steps, live, strict=False))
    layers = tuple(
        _layer(cost, None if cost.node in unknown else claim, live_at[cost.node], model)
        for cost, claim in zip(costs, claims, strict=True)
    )

    unsized = Gap("the size of this input is not known")
    inexact = [InexactCost(t.name, "input", unsized) for t in graph.inputs if t.nbytes is None]
    inexact += counter.inexact
    if all(entry.gap.bounded for entry in inexact):
        inexact += _unexplained(costs)
    totals: Totals = "observed" if observed else "exact"
    if inexact:
        totals = _effect(inexact)

    flops = _known_sum(layer.flops for layer in layers)
    read = _known_sum(layer.bytes_read for layer in layers)
    written = _known_sum(layer.bytes_written for layer in layers)
    largest = max(costs, key=lambda cost: cost.working_set_bytes or 0, default=None)
    return Static(
        parameters=None if unknown else sum(claim.parameters for claim in all_claims),
        trainable_parameters=None if unknown else sum(claim.trainable for claim in all_claims),
        weight_bytes=None if unknown else sum(claim.nbytes for claim in all_claims),
        macs=_known_sum(layer.macs for layer in layers),
        flops=flops,
        bytes_read=read,
        bytes_written=written,
        flops_per_byte=None if totals == "partial" else _intensity(flops, read, written),
        peak_live_bytes=max(live),
        arena_bytes=pack(PackingProblem.of(schedule.buffers)).arena_bytes,
        no_reuse_bytes=sum(buffer.nbytes for buffer in schedule.buffers),
        state_bytes=total(tensor.nbytes for tensor in model.state),
        working_set_bytes=largest.working_set_bytes if largest else 0,
        working_set_layer=largest.name if largest else None,
        exact=totals == "exact",
        totals=totals,
        inexact_nodes=tuple(InexactNode(e.name, e.op, _effect([e]), e.gap.reason) for e in inexact),
        layers=layers,
        operators=_by_operator(layers),
        data_dependent_layer=_data_dependent_layer(costs, inexact),
    )


def describe(tensor: Tensor) -> TensorInfo:
    """Return a tensor as the record shows it."""
    return TensorInfo(tensor.name, tensor.shape, tensor.dtype)


def _layer(cost: LayerCost, claim: WeightCount | None, live: int, model: Model) -> Layer:
    return Layer(
        name=cost.name,
        op=cost.node.op,
        macs=cost.macs,
        flops=cost.flops,
        outputs=tuple([describe(tensor) for tensor in cost.node.outputs if tensor]),
        parameters=claim.parameters if claim else None,
        weight_bytes=claim.nbytes if claim else None,
        bytes_read=cost.bytes_read,
        bytes_written=cost.bytes_written,
        flops_per_byte=_intensity(cost.flops, cost.bytes_read, cost.bytes_written),
        live_bytes=None if cost.working_set_bytes is None else live,
        repeats=cost.repeats,
        depth=cost.depth,
        alias=model.node_aliases.get(cost.node),
    )


def _by_operator(layers: Sequence[Layer]) -> tuple[OperatorTotal, ...]:
    groups: dict[str, list[Layer]] = {}
    for layer in layers:
        groups.setdefault(layer.op, []).append(layer)
    totals = []
    for op, group in groups.items():
        flops = total(layer.flops for layer in group)
        read = total(layer.bytes_read for layer in group)
        written = total(layer.bytes_written for layer in group)
        live = [layer.live_bytes for layer in group if layer.live_bytes is not None]
        totals.append(
            OperatorTotal(
                op=op,
                layers=len(group),
                parameters=total(layer.parameters for layer in group),
                weight_bytes=total(layer.weight_bytes for layer in group),
                macs=total(layer.macs for layer in group),
                flops=flops,
                bytes_read=read,
                bytes_written=written,
                flops_per_byte=_intensity(flops, read, written),
                live_bytes=max(live) if len(live) == len(group) else None,
            )
        )
    return tuple(sorted(totals, key=lambda t: (-(t.flops or 0), -(t.bytes_written or 0))))


def _data_dependent_layer(costs: Sequence[LayerCost], inexact: Sequence[InexactCost]) -> str | None:
    names = [entry.name for entry in inexact if entry.gap.by_data]
    for cost in costs:
        if cost.node.op in _SEARCHES or any(body.repeats is None for body in cost.node.bodies):
            names.append(cost.name)
    return next(iter(names), None)


def _unexplained(costs: Sequence[LayerCost]) -> list[InexactCost]:
    """Report the first layer with an unknown cost, so that it is not mistaken for 0."""
    unknown = (c for c in costs if None in (c.macs, c.flops, c.working_set_bytes))
    first = next(unknown, None)
    gap = Gap("one of its shapes is not known")
    return [InexactCost(first.name, first.node.op, gap)] if first else []


def _effect(inexact: Sequence[InexactCost]) -> Totals:
    return "upper_bound" if all(entry.gap.bounded for entry in inexact) else "partial"


def _known_sum(values: Iterable[int | None]) -> int | None:
    """Add up what is known. A sum of 0 with unknown terms says nothing, so it is unknown too."""
    every = list(values)
    return sum(filter(None, every)) or (None if None in every else 0)


def _intensity(flops: int | None, read: int | None, written: int | None) -> float | None:
    if flops is None or read is None or written is None or not read + written:
        return None
    return flops / (read + written)

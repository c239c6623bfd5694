"""The outcome of `fit` as the record has it, with advice when nothing fits."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from profiler_cli.analysis.memory.lifetimes import live_bytes, timeline
from profiler_cli.analysis.memory.planner import PlanOptions
from profiler_cli.analysis.static import analyse
from profiler_cli.commands.memory import memory_section
from profiler_cli.core.record import (
    Alternative,
    EngineCheck,
    Fit,
    Needs,
    OtherRuntime,
    Result,
    SplitStage,
    Static,
    TileAxes,
)
from profiler_cli.core.text import as_text, short_layer_name
from profiler_cli.core.units import format_bytes, format_shape
from profiler_cli.devices.mcu.codegen.lowering import UnsupportedModelError
from profiler_cli.devices.mcu.codegen.program import KERNELS
from profiler_cli.graph.ir.dtypes import BITS
from profiler_cli.graph.ir.model import TFLITE, Graph, Node, Role, Tensor
from profiler_cli.graph.rewrite.drafts import TensorSlice, has_signed_cuts, source_tensor
from profiler_cli.graph.rewrite.windows import sliding_windows
from profiler_cli.report.cells import counted
from profiler_cli.report.deployments import RUNTIME_NAMES
from profiler_cli.transform.fit.candidates import Candidate, MemoryTarget, compiled
from profiler_cli.transform.fit.tiling_cost import Split, TilingCostModel, size_of

_FRACTIONS = (0.875, 0.75, 0.625, 0.5, 0.375, 0.25)


def obstacle(
    cost_model: TilingCostModel, best: Candidate, target: MemoryTarget, weight_bytes: int
) -> str:
    """Name the layer that keeps the best candidate from being smaller."""
    if not best.draft.nodes:
        return "The model has no layer, so nothing can be made smaller."
    if target.ram_excess(best) <= 0 and best.splits:
        return "The tiles that make it fit the RAM, and their kernels, take too much flash."
    if target.lacks_flash(best) and not best.splits:
        sizes = {
            node: sum(t.nbytes or 0 for t in node.inputs if t and t.role is Role.CONSTANT)
            for node in best.draft.nodes
        }
        largest = max(sizes, key=sizes.__getitem__)
        return (
            f"The weights take {format_bytes(weight_bytes)}, and {_named(largest)} has "
            f"{format_bytes(sizes[largest])} of them. Splitting only adds to the flash, so it "
            "was not tried."
        )
    schedule, live = timeline(best.draft), best.plan.layout.live_bytes
    step = live.index(max(live))
    if target.needs_micro and (text := _overhead(best, target)):
        return text
    beyond_plan = best.arena_bytes - best.plan.layout.plan.arena_bytes
    if not schedule.steps or beyond_plan >= target.ram_excess(best):
        runtime = RUNTIME_NAMES[target.runtime or "tflm"]
        return (
            f"The activations alone take {format_bytes(live[step])}. The rest is what {runtime} "
            "holds for bookkeeping, kernels' scratch, computed weights and other subgraphs."
        )
    node = schedule.steps[step]
    pairs = zip(schedule.tensors, schedule.buffers, strict=True)
    held = max((t for t, b in pairs if b.first <= step <= b.last), key=size_of)
    is_tile = any(isinstance(t, TensorSlice) for t in (*node.inputs, *node.outputs))
    if is_tile:
        whole = source_tensor(node.output())
        node = next((each for each in cost_model.steps if whole in each.outputs), node)
    state = "even in tiles" if is_tile else "and tiles do not reduce that"
    if not cost_model.can_split(node):
        state = "and it cannot be split"
    kind = "Part of" if isinstance(held, TensorSlice) else "All of"
    if held in best.draft.inputs:
        kind = "The input"
    text = (
        f"{_named(node)} needs {format_bytes(live[step])} at once, {state}. {kind} "
        f'"{short_layer_name(source_tensor(held).name)}" is {format_bytes(size_of(held))} of it.'
    )
    if target.needs_micro:
        overhead = format_bytes(best.runtime_bytes - best.arena_bytes)
        text += f" TFLite Micro adds {overhead} of its own, and more for each tile."
    return text


def _named(node: Node) -> str:
    return f'"{short_layer_name(node.name)}" ({node.op})'


def _overhead(best: Candidate, target: MemoryTarget) -> str | None:
    """Blame TFLite Micro itself, if its bookkeeping outweighs the activations and the state."""
    assert best.micro
    build = max(best.micro.counted_builds, key=lambda each: each.arena_bytes)
    state_bytes = sum(tensor.nbytes or 0 for tensor in best.model.state)
    overhead = build.arena_bytes - build.head_bytes - state_bytes
    exceeded = {verdict.name for verdict in target.verdicts(best) if not verdict.passed}
    if "ram" not in exceeded or overhead <= max(build.head_bytes, state_bytes):
        return None
    count = sum(not node.folded for node in best.model.graph.walk())
    return (
        f"The cause is TFLite Micro's overhead for {counted(count, 'operator')}: "
        f"{format_bytes(overhead)}, beside {format_bytes(build.head_bytes)} of activations and "
        "scratch. More tiles add to it."
    )


def alternatives(best: Candidate, target: MemoryTarget, weight_bytes: int) -> Iterator[Alternative]:
    """Estimate changes to the network. Each goes as far as the target needs, or else halves."""
    graph, others = best.draft, max(best.file_bytes - weight_bytes, 0)
    max_arena = best.arena_bytes - target.ram_excess(best)
    if target.needs_micro and best.micro:
        room_bytes = best.runtime_bytes - target.ram_excess(best)
        if any(build.loading_bytes > room_bytes for build in best.micro.counted_builds):
            max_arena = -1  # smaller tensors do not help a model that cannot even load
    flash = [v for v in target.verdicts(best) if v.name == "flash"]
    max_file = best.file_bytes + (flash[0].limit - (flash[0].value or 0) if flash else math.inf)

    def estimate(change: str, scale: Callable[[Tensor], float], weights: float) -> Alternative:
        arena, file = _peak(graph, scale), round(others + weights * weight_bytes)
        return Alternative(change, arena, file, arena <= max_arena and file <= max_file)

    def mildest(options: Sequence[Alternative]) -> Alternative:
        return next((option for option in options if option.enough), options[_FRACTIONS.index(0.5)])

    def to_int8(tensor: Tensor) -> float:
        is_wide = (tensor.dtype or "").startswith("float") or tensor.dtype == "int16"
        return 8 / BITS[tensor.dtype or ""] if is_wide else 1

    constants = {t for n in graph.walk() for t in n.inputs if t and t.role is Role.CONSTANT}
    stored = sum(t.nbytes or 0 for t in constants) or 1
    narrowed = sum((t.nbytes or 0) * to_int8(t) for t in constants) / stored
    if (quantized := estimate("int8", to_int8, narrowed)).arena_bytes < _peak(graph, lambda t: 1):
        yield quantized

    image = max(graph.inputs, key=size_of, default=None)
    if image and len(image.dims) >= 3:
        sides = sorted(range(1, len(image.dims)), key=lambda axis: image.dims[axis])[1:]

        def smaller(fraction: float) -> Alternative:
            shape = [
                max(1, round(n * fraction)) if a in sides else n for a, n in enumerate(image.dims)
            ]
            area = math.prod(shape) / image.size
            change = f"an input of {format_shape(shape)}"
            return estimate(change, lambda t: area if len(t.dims) >= 3 else 1, 1)

        yield mildest(list(map(smaller, _FRACTIONS)))

    def narrower(fraction: float) -> Alternative:
        ends = {*graph.inputs, *graph.outputs}
        change = f"{fraction:g} times the channels"
        return estimate(change, lambda t: 1 if source_tensor(t) in ends else fraction, fraction**2)

    yield mildest(list(map(narrower, _FRACTIONS)))


def _peak(graph: Graph, scale: Callable[[Tensor], float]) -> int:
    schedule = timeline(graph)
    pairs = zip(schedule.tensors, schedule.buffers, strict=True)
    return max(live_bytes([b._replace(nbytes=math.ceil(b.nbytes * scale(t))) for t, b in pairs]))


class FitOutcome(NamedTuple):
    """The source, the best candidate, and what led from one to the other."""

    original: Candidate
    best: Candidate
    #: Returns the steps that the candidate's splits count in.
    cost_model: Callable[[], TilingCostModel]
    folded_pads: int
    is_reordered: bool
    checks: Sequence[EngineCheck]
    warnings: Sequence[str]
    other_runtime: OtherRuntime | None = None


def fit_result(outcome: FitOutcome, source: Result, target: MemoryTarget, output: Path) -> Result:
    """Describe the best candidate, under the name that it is to have."""
    best, before = outcome.best, source.static
    assert before
    verdicts, static = target.verdicts(best), analyse(best.model)
    fits = all(verdict.passed for verdict in verdicts)
    fit = Fit(
        source=source.model.path,
        written=fits and all(check.passed for check in outcome.checks),
        before=_needs(outcome.original, before, target),
        after=_needs(best, static, target),
        folded_pads=outcome.folded_pads,
        reordered=outcome.is_reordered,
        stages=tuple(_stage(outcome.cost_model(), split) for split in best.splits),
        offline_plan=best.has_offline_plan,
        checks=tuple(outcome.checks),
        runtime=target.runtime,
        stack_bytes=target.stack_bytes,
        other_runtime=outcome.other_runtime,
        is_linked=bool(best.linked and best.linked.is_linked),
    )
    if board := target.board:
        fit = replace(
            fit,
            board=board.name,
            reserved_ram_bytes=board.reserved_ram_bytes,
            reserved_flash_bytes=board.reserved_flash_bytes,
        )
    if not fits:
        weight_bytes = before.weight_bytes or 0
        fit = replace(
            fit,
            obstacle=obstacle(outcome.cost_model(), best, target, weight_bytes),
            alternatives=tuple(alternatives(best, target, weight_bytes)),
        )
    return replace(
        source,
        warnings=(*source.warnings, *outcome.warnings),
        model=replace(source.model, path=as_text(str(output)), file_bytes=best.file_bytes),
        static=static,
        budgets=verdicts or None,
        memory=replace(memory_section(best.plan, PlanOptions(), None), tflm=best.micro),
        fit=fit,
    )


def fit_warnings(original: Candidate, best: Candidate) -> Iterator[str]:
    """Yield the warnings for a model that fits."""
    before, after = original.micro and original.micro.enough_bytes, best.micro
    has_grown = before and after and (after.enough_bytes or 0) > before
    if best.splits and has_grown and not best.programs:
        yield (
            "With so many operators, TFLite Micro needs more RAM in all than it did before. To "
            "limit that, use --ram."
        )
    if has_signed_cuts(best.draft):
        yield (
            "On x86-64, onnxruntime runs signed int8 tiles in floats, which is slower and "
            "rounds differently. Set session.qdqisint8allowed=1, as the check did."
        )
    if best.fixes_shapes:
        yield "The new model takes only these input shapes, for which it was rewritten."


def _needs(candidate: Candidate, static: Static, target: MemoryTarget) -> Needs:
    macs = None if static.totals == "partial" else static.macs
    arena = candidate.plan.layout.plan.arena_bytes
    exported = candidate.runtime_bytes if candidate.programs else None
    sizes = arena, candidate.file_bytes, macs, len(static.layers)
    return Needs(*sizes, candidate.micro, exported, _instructions(candidate, target))


def _instructions(candidate: Candidate, target: MemoryTarget) -> dict[str, int] | None:
    """MACs miss what small tiles and their copies cost, so the C's instructions are estimated."""
    kinds = target.board.kernels if target.board else KERNELS
    try:
        programs = candidate.programs or compiled(candidate, kinds).programs
    except UnsupportedModelError:
        return None
    return {kind: program.instructions for kind, program in zip(kinds, programs, strict=True)}


def _stage(cost_model: TilingCostModel, split: Split) -> SplitStage:
    (nodes, outputs), tiling = cost_model.stage(split.begin, split.end), split.tiling
    tiles = [1] * len(outputs[-1].dims)
    tiles[tiling.band_axis] = tiling.bands
    tiles[tiling.strip_axis] = tiling.strips
    is_channels_first = nodes[0].domain != TFLITE and any(map(sliding_windows, nodes))
    channel = 1 if is_channels_first else len(tiles) - 1
    kinds: dict[int, TileAxes] = {0: "batch", channel: "channels"}
    by = kinds.get(tiling.strip_axis, "patches")
    overlaps = any(w.extent > w.stride for node in nodes[1:] for w in sliding_windows(node))
    keeps = tiling.keeps_overlap and overlaps and by == "patches"
    return SplitStage(nodes[0].name, nodes[-1].name, len(nodes), tuple(tiles), by, keeps)

"""What came of fitting a model, as the record has it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from profiler_cli.fitting import advice
from profiler_cli.fitting.attempts import Attempt
from profiler_cli.fitting.course import Course, Split
from profiler_cli.fitting.targets import Target
from profiler_cli.graph.model import TFLITE
from profiler_cli.memory.planner import Rules
from profiler_cli.planning import section_of
from profiler_cli.record import EngineCheck, Fit, Needs, Result, SplitStage, Static, TileAxes
from profiler_cli.rewrite.quantized_units import has_signed_cuts
from profiler_cli.rewrite.windows import windows_of
from profiler_cli.static import analyse
from profiler_cli.text_file import as_text


class Outcome(NamedTuple):
    """The source, the best attempt, and what led from one to the other."""

    original: Attempt
    best: Attempt
    #: Returns the steps that the attempt's splits count in.
    course: Callable[[], Course]
    folded_pads: int
    is_reordered: bool
    checks: Sequence[EngineCheck]
    warnings: Sequence[str]


def result_of(outcome: Outcome, source: Result, target: Target, output: Path) -> Result:
    """Describe the best attempt, under the name that it is to have."""
    best, before = outcome.best, source.static
    assert before
    verdicts, static = target.verdicts(best), analyse(best.model)
    fits = all(verdict.passed for verdict in verdicts)
    fit = Fit(
        source=source.model.path,
        written=fits and all(check.passed for check in outcome.checks),
        before=_needs(outcome.original, before),
        after=_needs(best, static),
        folded_pads=outcome.folded_pads,
        reordered=outcome.is_reordered,
        stages=tuple(_stage(outcome.course(), split) for split in best.splits),
        offline_plan=best.has_offline_plan,
        checks=tuple(outcome.checks),
        runtime=target.runtime,
    )
    if board := target.board:
        fit = replace(
            fit,
            board=board.name,
            reserved_ram_bytes=board.reserved_ram_bytes,
            reserved_flash_bytes=board.reserved_flash_bytes,
            stack_bytes=board.stack_bytes,
        )
    if not fits:
        weight_bytes = before.weight_bytes or 0
        fit = replace(
            fit,
            obstacle=advice.obstacle(outcome.course(), best, target, weight_bytes),
            alternatives=tuple(advice.alternatives(best, target, weight_bytes)),
        )
    return replace(
        source,
        warnings=(*source.warnings, *outcome.warnings),
        model=replace(source.model, path=as_text(str(output)), file_bytes=best.file_bytes),
        static=static,
        budgets=verdicts or None,
        memory=replace(section_of(best.plan, Rules(), None), tflm=best.micro),
        fit=fit,
    )


def cautions(original: Attempt, best: Attempt) -> Iterator[str]:
    """Say what to know before using a model that fits."""
    before, after = original.micro and original.micro.arena_bytes, best.micro
    has_grown = before and after and (after.arena_bytes or 0) > before
    if best.splits and has_grown and not best.programs:
        yield (
            "With so many operators, TFLite Micro needs more RAM in all than it did before. To "
            "limit that, use --ram."
        )
    if has_signed_cuts(best.draft):
        yield (
            "On x86-64, onnxruntime runs signed int8 tiles in floats, which is slower and "
            "rounds otherwise. Set session.qdqisint8allowed=1, as the check did."
        )
    if best.fixes_shapes:
        yield "The new model takes only these input shapes, for which it was rewritten."


def _needs(attempt: Attempt, static: Static) -> Needs:
    macs = None if static.totals == "partial" else static.macs
    arena = attempt.plan.layout.plan.arena_bytes
    exported = attempt.runtime_bytes if attempt.programs else None
    return Needs(arena, attempt.file_bytes, macs, len(static.layers), attempt.micro, exported)


def _stage(course: Course, split: Split) -> SplitStage:
    (nodes, outputs), tiling = course.stage(split.begin, split.end), split.tiling
    tiles = [1] * len(outputs[-1].dims)
    tiles[tiling.band_axis] = tiling.bands
    tiles[tiling.strip_axis] = tiling.strips
    channel = 1 if nodes[0].domain != TFLITE and any(map(windows_of, nodes)) else len(tiles) - 1
    kinds: dict[int, TileAxes] = {0: "batch", channel: "channels"}
    by = kinds.get(tiling.strip_axis, "patches")
    overlaps = any(w.extent > w.stride for node in nodes[1:] for w in windows_of(node))
    keeps = tiling.keeps_overlap and overlaps and by == "patches"
    return SplitStage(nodes[0].name, nodes[-1].name, len(nodes), tuple(tiles), by, keeps)

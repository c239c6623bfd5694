"""The RAM and the flash that TFLite Micro needs for a model in each of its builds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from profiler_cli.analysis.tflm.arena import ArenaCalculator
from profiler_cli.analysis.tflm.builds import HOST_BUILD, TFLM_KERNELS, MicroBuild
from profiler_cli.analysis.tflm.code import code_bytes, resolver_methods
from profiler_cli.analysis.tflm.files import MicroFile, micro_file
from profiler_cli.analysis.tflm.kernels import micro_kernel
from profiler_cli.analysis.tflm.operands import MicroGraph
from profiler_cli.analysis.tflm.support import cmsis_nn_rejection, unknown_needs
from profiler_cli.core.record import MicroArena
from profiler_cli.graph.ir.model import Model

_REFERENCE = MicroBuild("reference")


class MicroNeeds(NamedTuple):
    """What TFLite Micro needs. With an `error`, the arena's sizes are None."""

    #: Its `enough_bytes` is the RAM, and its `code_bytes` the flash beside the file.
    arena: MicroArena
    #: Why TFLite Micro cannot run the model, or why its arena is not known.
    error: str | None = None
    #: Why the sizes are those of a rewritten file, if TFLite Micro cannot run the model's own.
    rewritten_because: str | None = None
    #: Why some of the kinds of kernels that were asked for do not count.
    warning: str | None = None
    #: Whether the `error` is only that the arena is not known, so that the model may well run.
    is_unknown: bool = False


def micro_needs(model: Model, kernels: Sequence[str] | None = None) -> MicroNeeds:
    """Compute the most that a TFLite model needs with any of some kinds of kernels.

    None stands for a target that is not known, which may be the 64-bit wheel too. Nothing is
    run, so the answer is the same on every platform.
    """
    with micro_file(model) as file:
        present, missing = resolver_methods(file.stored)
        code = None if missing else code_bytes(file.stored, kernels or TFLM_KERNELS)
        unsized = MicroArena(None, None, None, None, present, missing, 0, 0, code)
        if error := file.error or unknown_needs(file.stored, file.graphs):
            return MicroNeeds(unsized, error, is_unknown=not file.error)
        try:
            return _sized(file, kernels, unsized)
        except (IndexError, ValueError, ZeroDivisionError):
            error = "TFLite Micro cannot run the model: an operator's operands do not suit it."
            return MicroNeeds(unsized, error)


def _sized(file: MicroFile, asked: Sequence[str] | None, unsized: MicroArena) -> MicroNeeds:
    kernels, lacking = asked or TFLM_KERNELS, cmsis_nn_rejection(file.graphs)
    runnable = (_REFERENCE.kernels,) if lacking else TFLM_KERNELS
    counted = tuple(kind for kind in kernels if kind in runnable)
    if not counted:
        return MicroNeeds(unsized, f"TFLite Micro cannot run the model on this board: {lacking}")
    calculator = ArenaCalculator(file.stored, file.graphs)
    builds = {kind: calculator.arena(MicroBuild(kind)) for kind in runnable}
    wheel = calculator.arena(HOST_BUILD)
    main = max((builds[kind] for kind in counted), key=lambda b: b.arena_bytes) if asked else wheel
    arena = replace(
        unsized,
        arena_bytes=main.arena_bytes,
        head_bytes=(builds[_REFERENCE.kernels] if asked else wheel).head_bytes,
        tail_bytes=(builds[_REFERENCE.kernels] if asked else wheel).tail_bytes,
        dsp_scratch_bytes=_added_scratch(file.graphs, MicroBuild("dsp")),
        helium_scratch_bytes=_added_scratch(file.graphs, MicroBuild("helium")),
        code_bytes=code_bytes(file.stored, counted),
        kernels=counted,
        counts_wheel=not asked,
        builds=(*builds.values(), wheel),
    )
    warning = None
    if len(counted) < len(kernels):
        warning = f"{lacking} So TFLite Micro's sizes are for its reference kernels."
    return MicroNeeds(arena, None, file.rewritten_because, warning)


def _added_scratch(graphs: Sequence[MicroGraph], build: MicroBuild) -> int:
    """Return the most scratch that one operator takes beyond that of its reference kernel."""
    added = 0
    for call in (call for graph in graphs for call in graph.calls):
        more, less = (micro_kernel(call, b).prepare(call, b).scratch for b in (build, _REFERENCE))
        added = max(added, sum(more) - sum(less))
    return added

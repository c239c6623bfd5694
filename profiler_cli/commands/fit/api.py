"""`fit`: rewrite a model so that it needs less RAM."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Unpack

from profiler_cli.analysis.memory.order import Liveness, best_order
from profiler_cli.analysis.memory.planner import PlanOptions, plan_graph
from profiler_cli.analysis.tflm.needs import micro_needs
from profiler_cli.commands.fit.result import FitOutcome, fit_result, fit_warnings
from profiler_cli.commands.memory import require_set_sizes
from profiler_cli.commands.pipeline.load import load_graph_model
from profiler_cli.commands.pipeline.loaded_model import LoadedModel, about
from profiler_cli.commands.pipeline.request import parse_shapes
from profiler_cli.core.atomic_write import check_writable, reject_report_name, write_atomically
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.file_guard import guard_files
from profiler_cli.core.options.commands import FitArgs
from profiler_cli.core.options.option import checked
from profiler_cli.core.paths import PathLike, expand_home
from profiler_cli.core.progress import Notify, Progress, Reporter
from profiler_cli.core.record import MicroArena, OtherRuntime, Record, Result
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.source_kinds import GRAPHS
from profiler_cli.core.validation import model_names
from profiler_cli.devices.mcu.codegen.lowering import UnsupportedModelError
from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.devices.mcu.tflite_micro import MicroRun
from profiler_cli.graph.ir.families import is_random
from profiler_cli.graph.ir.model import Model
from profiler_cli.graph.rewrite.windows import fold_pads
from profiler_cli.measure.inputs.random import Array
from profiler_cli.transform.fit.candidates import (
    Candidate,
    CandidateBuilder,
    MemoryTarget,
    compiled,
    parse_target,
)
from profiler_cli.transform.fit.search import PeakSearch
from profiler_cli.transform.fit.tiling_cost import TilingCostModel
from profiler_cli.transform.fit.verify import CheckResult, RewriteVerifier

TIME_LIMIT_S = 120.0
_MAX_FILE_BYTES = 2**31 - 2**26
_MAX_ORDERING_S = 5.0


@dataclass(frozen=True, slots=True)
class FitOptions:
    """The checked options of `fit`."""

    output: Path
    target: MemoryTarget
    time_limit_s: float
    tolerance: float | None
    arrays: Mapping[str, Array]
    notify: Notify


def fit_model(loaded: LoadedModel, options: FitOptions) -> Result:
    """Write the new model, unless nothing fits or the check fails."""
    with about(loaded.file.name):
        options = replace(options, target=options.target.for_format(loaded.model.format))
        _reject_unsupported(loaded, options)
    _check_output(loaded, options.output)
    with scratch_folder() as scratch:
        with about(loaded.file.name):
            outcome = _rewrite(loaded.model, options, scratch)
            result = fit_result(outcome, loaded.result, options.target, options.output)
        if result.fit and result.fit.written:
            write_atomically(options.output, outcome.best.model.path.read_bytes())
    return result


def _search(
    source: Model, micro: MicroArena | None, target: MemoryTarget, options: FitOptions, folder: Path
) -> FitOutcome:
    """Find the best candidate for a target, and leave it unchecked."""
    plan, notify = plan_graph(source.graph, PlanOptions(time_limit_s=1)), options.notify
    original = compiled(Candidate(source.graph, source, plan, micro), target.kernels)
    builder = CandidateBuilder(source, folder, target, micro is not None, notify)

    deadline = time.monotonic() + options.time_limit_s
    notify("Folding pads and ordering the operators", None)
    folded, pads = fold_pads(source.graph, builder.contents)
    ordering_s = min(_MAX_ORDERING_S, options.time_limit_s / 4)
    graph = best_order(folded, Liveness(), time.monotonic() + ordering_s).graph
    best = builder.make(graph, (), 0, deadline)
    is_for_c = bool(target.kernels) and not target.activation_bytes
    cost_model = cache(partial(TilingCostModel, graph, builder.contents, is_for_c))  # if needed
    best = target.with_link(best, notify) if target.lacks_flash(best) else best
    if target.ram_excess(best) > 0 and not target.lacks_flash(best):
        best = PeakSearch(cost_model(), builder, target, deadline, notify).run(best)
    is_late = time.monotonic() >= deadline and not target.is_met(best)
    warnings = ["The search ran out of time. Raise --time-limit."] if is_late else []
    return FitOutcome(original, best, cost_model, len(pads), graph is not folded, [], warnings)


def _rewrite(source: Model, options: FitOptions, folder: Path) -> FitOutcome:
    target, started = options.target, time.monotonic()
    verifier = RewriteVerifier(source, options.arrays, options.tolerance, options.notify)
    micro, warnings = _source_in_micro(source, target, verifier.micro_run)
    outcome = _search(source, micro, target, options, folder)
    original, best = outcome.original, target.with_link(outcome.best, options.notify)
    time_left_s = options.time_limit_s - (time.monotonic() - started)

    checks: list[CheckResult] = []
    if target.is_met(best):
        checks = verifier.check(best, target.needs_micro)
        if (run := verifier.micro_run) and run.is_unavailable:
            warnings.append(f"The outputs were checked in LiteRT alone. {run.error}")
        warnings += (*fit_warnings(original, best), *(c.warning for c in checks if c.warning))
        if not any(each.is_conclusive for each in checks) and not options.arrays:
            if best.splits:
                raise InputError(
                    "every generated input gives the same outputs, so its tiles cannot be checked. "
                    "Give real data with --input."
                )
            warnings.append(
                "Every input gave the same outputs, so the check shows little. Try --input."
            )
    other = _other_runtime(source, best, replace(options, time_limit_s=time_left_s))
    reports, warnings = [each.check for each in checks], [*warnings, *outcome.warnings]
    return outcome._replace(best=best, checks=reports, warnings=warnings, other_runtime=other)


def _other_runtime(source: Model, best: Candidate, options: FitOptions) -> OtherRuntime | None:
    """Judge a model that fits by the other runtime. If none fits, search for that runtime too."""
    target = options.target
    if not (target.runtime and target.counts_runtime):
        return None
    runtime = "tflm" if target.runtime == "mprof" else "mprof"
    other, has_fitted = replace(target, runtime=runtime), target.is_met(best)
    model = best.model if has_fitted else source
    needs = micro_needs(model, other.tflm_kernels) if runtime == "tflm" else None
    if needs and needs.error:
        return OtherRuntime(runtime, False, None)
    micro = needs.arena if needs else None
    try:
        if has_fitted:
            found = compiled(replace(best, micro=micro, programs=(), linked=None), other.kernels)
            found = other.with_link(found, options.notify) if other.lacks_flash(found) else found
        elif options.time_limit_s <= 0:
            return None
        else:
            with scratch_folder() as scratch:
                outcome = _search(source, micro, other, options, scratch)
                return None if outcome.warnings else other.judged(outcome.best)
    except (UnsupportedModelError, DeviceError):
        return OtherRuntime(runtime, False, None)
    return other.judged(found)


def _source_in_micro(
    source: Model, target: MemoryTarget, run: MicroRun | None
) -> tuple[MicroArena | None, list[str]]:
    """Return what TFLite Micro needs for the source, if that is known, and the warnings."""
    if run is None or target.runtime != "tflm":
        return None, []
    needs = micro_needs(source, target.tflm_kernels)
    # The real interpreter also rejects what no table of types foresees.
    if error := needs.error or (None if run.is_unavailable else run.error):
        if target.needs_micro:
            advice = "--activations can still limit the activations alone."
            with suppress(UnsupportedModelError):
                generate(source, "portable")
                advice = f"Only mprof's C runs it: add --runtime mprof. {advice}"
            raise DeviceError(f"{error} {advice}")
        return None, [f"{error} So its RAM is not reported."]
    warnings = [needs.warning] if needs.warning else []
    if needs.rewritten_because:
        warnings.append(
            "TFLite Micro cannot run the original file correctly as it is stored. The values "
            '"before" are for a copy that it can run.'
        )
    return needs.arena, warnings


def _reject_unsupported(loaded: LoadedModel, options: FitOptions) -> None:
    # A TFLite file carries its plan, which holds for one size.
    if options.target.activation_bytes or loaded.model.format == "tflite":
        require_set_sizes(loaded)
    for node in loaded.model.graph.walk() if options.tolerance is None else ():
        if is_random(node.op):
            raise InputError(
                f'its node "{node.name}" ({node.op}) is random, so no rewrite can be checked. '
                "Make the noise an input, or set --tolerance."
            )
    if (loaded.result.model.file_bytes or 0) > _MAX_FILE_BYTES:
        raise InputError('it is too large for one file, which holds 2 GB. Try "mprof memory".')


def _check_output(loaded: LoadedModel, output: Path) -> None:
    named, model = output.suffix.lower().removeprefix("."), loaded.model
    reject_report_name(output)
    if named in GRAPHS and named != model.format:
        raise InputError(
            f'fit keeps the format. Name a .{model.format} file, or run "mprof convert".'
        )
    check_writable(output, loaded.file.source.files)


@guard_files()
def fit(
    model: PathLike,
    output: PathLike,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[FitArgs],
) -> Record:
    """Write a standard model that needs less RAM, and run it against its source.

    The target is `ram_bytes`, `activation_bytes` or `device`. With none, no MACs are added.

    Args:
        model: An ONNX or TFLite file, or a built-in example.
        output: The file to write. It is left alone unless `fit.written` is true.

    Returns:
        A record with one result: that of the new model, or of the best candidate when nothing fits.

    Raises:
        InputError: The model cannot be planned or run, a dimension has no size, or an option does
            not suit it.
        DeviceError: The target is TFLite Micro's RAM, and that runtime cannot run the model.
    """
    options = checked(options, FitArgs)
    (name,), notify = model_names([model]), Reporter(on_progress).notify
    request = parse_shapes(options)
    fit_options = FitOptions(
        expand_home(output),
        parse_target(options),
        options.get("time_limit_s") or TIME_LIMIT_S,
        options.get("tolerance"),
        request.arrays,
        notify,
    )
    check_writable(fit_options.output, [expand_home(name)])  # the model may lie in a bundle
    # The new model must hold for all data, so the data for its check chooses no branch or size.
    with load_graph_model(name, replace(request.shape_request, values={}), notify) as loaded:
        return Record(results=(fit_model(loaded, fit_options),))

"""Plan a model's memory, and rewrite it to need less."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record
from profiler_cli.core.validation import duration, model_names, switches, whole

if TYPE_CHECKING:
    from profiler_cli.analysis.memory.planner import PlanOptions


def plan_memory(
    model: PathLike,
    *,
    in_place: bool = False,
    in_place_ops: str | Sequence[str] | None = None,
    keep: str | Sequence[str] | None = None,
    parallel: bool = False,
    blobs: bool = False,
    reorder: bool = False,
    runtime: str | None = None,
    alignment: int | None = None,
    time_limit_s: float | None = None,
    batch: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, object] | None = None,
    signature: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Record:
    """Give each activation a place in one arena, as `mprof memory` does.

    Args:
        model: An ONNX or TFLite file, a built-in example, or a packing problem as CSV.
        in_place: Let views and elementwise operators write over an input that dies.
        in_place_ops: The nodes, or the operators, that must do so.
        keep: Tensors that stay alive to the end, as the outputs do.
        parallel: Make the plan safe in any valid order, with operators running at once.
        blobs: Share whole buffers, and not parts of an arena.
        reorder: Search for the order of operators with the lowest peak.
        runtime: `tflm`, to ask TFLite Micro too. If it cannot run the model, the result's status
            is `unsupported`.
        alignment: What offsets are a multiple of. The default is 16, and 1 for a packing problem.
        time_limit_s: The longest search. The default is 5 s, and 0 leaves it to the heuristics.
        batch: As for `inspect`, and so are `dims`, `shapes`, `inputs` and `signature`.

    Returns:
        A record with one result, which has `memory`.

    Raises:
        InputError: A size depends on data, or an option does not suit the model.
    """
    from profiler_cli.analysis.memory.csv_problem import is_csv_problem
    from profiler_cli.commands.memory.plan import plan_problem, plan_subject, wishes_of
    from profiler_cli.commands.pipeline import request as arguments
    from profiler_cli.commands.pipeline.load import about, load_graph_model

    (name,), notify = model_names([model]), Reporter(on_progress).notify
    with about(name):
        is_problem = is_csv_problem(Path(name).expanduser())
    rules = _rules_of(in_place, parallel, blobs, reorder, alignment, time_limit_s, is_problem)
    wishes = wishes_of(keep, in_place_ops, runtime)
    if is_problem:
        if (
            in_place
            or parallel
            or reorder
            or any((*wishes, batch, dims, shapes, inputs, signature))
        ):
            raise InputError(
                f"{name} is a packing problem, with no operators. Of the options, only --blobs, "
                "--align and --time-limit apply."
            )
        return Record(results=(plan_problem(name, rules),))
    settings = arguments.fixed_settings_of(batch, dims, shapes, inputs, signature)
    with load_graph_model(
        name, settings.request, notify, needs_weights=wishes.asks_micro
    ) as loaded:
        return Record(results=(plan_subject(loaded, rules, wishes, notify),))


def _rules_of(
    in_place: bool,
    parallel: bool,
    blobs: bool,
    reorder: bool,
    alignment: int | None,
    time_limit_s: float | None,
    is_problem: bool,
) -> "PlanOptions":
    """Check the options of a memory plan. A time limit may be 0."""
    from profiler_cli.analysis.memory.planner import PlanOptions

    switches(in_place=in_place, parallel=parallel, blobs=blobs, reorder=reorder)
    if parallel and reorder:
        raise InputError(
            "--parallel allows every order, so --reorder has none to pick. Choose one."
        )
    rules = PlanOptions(in_place=in_place, parallel=parallel, blobs=blobs, reorder=reorder)
    if alignment is not None or is_problem:
        given = 1 if alignment is None else alignment
        rules = replace(rules, alignment=whole("--align", given, most=2**20))
    if time_limit_s is not None:
        rules = replace(rules, time_limit_s=duration("--time-limit", time_limit_s or None) or 0)
    return rules

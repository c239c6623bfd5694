"""Plan a model's memory, and rewrite it to need less."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.api.progress import Progress, Reporter
from profiler_cli.api.records import PathLike
from profiler_cli.checks import duration, switches, tolerance_of, whole
from profiler_cli.errors import InputError
from profiler_cli.file_guard import guard_files
from profiler_cli.record import Record

if TYPE_CHECKING:
    from profiler_cli.memory.planner import Rules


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
    from profiler_cli import arguments
    from profiler_cli.memory.csv_problem import is_csv_problem
    from profiler_cli.planning import plan_problem, plan_subject, wishes_of
    from profiler_cli.subjects import about, open_graph_subject

    (name,), notify = arguments.model_names([model]), Reporter(on_progress).notify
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
    with open_graph_subject(
        name, settings.request, notify, needs_weights=wishes.asks_micro
    ) as subject:
        return Record(results=(plan_subject(subject, rules, wishes, notify),))


@guard_files()
def fit(
    model: PathLike,
    output: PathLike,
    *,
    ram_bytes: int | None = None,
    activation_bytes: int | None = None,
    device: PathLike | None = None,
    runtime: str | None = None,
    reserve_ram_bytes: int = 0,
    reserve_flash_bytes: int = 0,
    tolerance: float | None = None,
    time_limit_s: float | None = None,
    batch: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, object] | None = None,
    signature: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Record:
    """Write a standard model that needs less RAM, and run it against its source.

    Args:
        model: An ONNX or TFLite file, or a built-in example.
        output: The file to write. It is left alone unless `fit.written` is true.
        ram_bytes: The most RAM that the runtime may need. For ONNX, the same as `activation_bytes`.
        activation_bytes: The most that the planned activations may take.
        device: A board's name or device file. All that the runtime needs must fit it. With none
            of these three targets, no MACs are added.
        runtime: For TFLite: `tflm`, the default, or `mprof` for the C that `export` writes.
        reserve_ram_bytes: What the application keeps of the board, as is `reserve_flash_bytes`.
        tolerance: The largest error, as a share of a tensor's peak. The default is 0 for integers,
            1e-4 for floats and 1e-2 for float16.
        time_limit_s: The longest search. The default is 2 minutes.
        batch: As for `inspect`, and so are `dims`, `shapes` and `signature`.
        inputs: Real data for the check, by input name.

    Returns:
        A record with one result: that of the new model, or of the best attempt when nothing fits.

    Raises:
        InputError: The model cannot be planned or run, a dimension has no size, or an option does
            not suit it.
        DeviceError: The target is TFLite Micro's RAM, and that runtime is missing or cannot run
            the model.
    """
    from profiler_cli import arguments
    from profiler_cli.fitting.run import TIME_LIMIT_S, Job, fit_subject
    from profiler_cli.fitting.targets import target_of
    from profiler_cli.report.files import check_writable
    from profiler_cli.subjects import open_graph_subject

    (name,), notify = arguments.model_names([model]), Reporter(on_progress).notify
    settings = arguments.fixed_settings_of(batch, dims, shapes, inputs, signature)
    job = Job(
        Path(output).expanduser(),
        target_of(
            ram_bytes, activation_bytes, device, runtime, reserve_ram_bytes, reserve_flash_bytes
        ),
        duration("--time-limit", time_limit_s) or TIME_LIMIT_S,
        tolerance_of(tolerance),
        settings.arrays,
        notify,
    )
    check_writable(job.output, [Path(name).expanduser()])  # the model may lie in a bundle
    # The new model must hold for all data, so the data for its check chooses no branch or size.
    with open_graph_subject(name, replace(settings.request, values={}), notify) as subject:
        return Record(results=(fit_subject(subject, job),))


def _rules_of(
    in_place: bool,
    parallel: bool,
    blobs: bool,
    reorder: bool,
    alignment: int | None,
    time_limit_s: float | None,
    is_problem: bool,
) -> "Rules":
    """Check the options of a memory plan. A time limit may be 0."""
    from profiler_cli.memory.planner import Rules

    switches(in_place=in_place, parallel=parallel, blobs=blobs, reorder=reorder)
    if parallel and reorder:
        raise InputError(
            "--parallel allows every order, so --reorder has none to pick. Choose one."
        )
    rules = Rules(in_place=in_place, parallel=parallel, blobs=blobs, reorder=reorder)
    if alignment is not None or is_problem:
        given = 1 if alignment is None else alignment
        rules = replace(rules, alignment=whole("--align", given, most=2**20))
    if time_limit_s is not None:
        rules = replace(rules, time_limit_s=duration("--time-limit", time_limit_s or None) or 0)
    return rules

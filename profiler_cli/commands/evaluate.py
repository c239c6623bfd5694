"""`evaluate`: score models, and time nothing."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

from profiler_cli.commands.pipeline.execute import evaluate_all, run_jobs
from profiler_cli.commands.pipeline.request import (
    load_eval_config,
    parse_request,
    parse_run_budgets,
)
from profiler_cli.core.errors import InputError
from profiler_cli.core.options.commands import EvaluateArgs
from profiler_cli.core.options.option import checked
from profiler_cli.core.options.shared import Paths
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress
from profiler_cli.core.record import Record, Result


def evaluate(
    model: Paths,
    data: PathLike | Mapping[str, object] | None = None,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    on_result: Callable[[Result], None] | None = None,
    **options: Unpack[EvaluateArgs],
) -> Record:
    """Score models on some data, or against a reference. Nothing is timed.

    Args:
        model: As for `profile`, and so are the callbacks.
        data: An `.npz` file, a folder of images, COCO annotations, or arrays by name, as in
            `{"x": inputs, "y": labels}`.

    Returns:
        A record with one result for each model, variant, device and backend.

    Raises:
        InputError: A model or the data cannot be read, or an item cannot be scored.
        DeviceError: As for `profile`.
    """
    given: dict[str, Any] = {**checked(options, EvaluateArgs)}
    if given.get("inputs"):
        raise InputError("--input is for timing. Give evaluate its inputs with --data.")
    if len(given.get("threads", ())) > 1:
        raise InputError(
            'evaluate takes one thread count. To compare several, use "mprof profile --data".'
        )
    eval_config = load_eval_config(given if data is None else given | {"data": data})
    if eval_config is None:
        raise InputError("Say what to score on: --data PATH, or --reference MODEL, or both.")
    request, checker = parse_request(given, eval_config), parse_run_budgets(given, eval_config)
    needs_timing = [f"--budget {b.name}" for b in checker.budgets if b.metric.needs == "timing"]
    if request.searches_batch or needs_timing:
        flag = "--batch max" if request.searches_batch else needs_timing[0]
        raise InputError(f'{flag} needs timings. Use "mprof profile --data".')
    return run_jobs(evaluate_all, model, given, request, checker, on_progress, on_result)

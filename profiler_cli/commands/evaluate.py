"""Score models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record, Result
from profiler_cli.core.scheduler_address import Scheduler

_FOR_TIMING = ("runs", "warmup", "processes", "interval_ms", "duration_s", "per_op", "inputs")


def evaluate(
    model: PathLike | Sequence[PathLike],
    data: PathLike | Mapping[str, object] | None = None,
    *,
    metric: str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None = None,
    preprocess: PathLike | None = None,
    limit: int | None = None,
    reference: PathLike | None = None,
    device: PathLike | Sequence[PathLike] = "cpu",
    budgets: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    wait_s: float | None = None,
    trust: bool = False,
    yes: bool = False,
    scheduler: str | Scheduler | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_result: Callable[[Result], None] | None = None,
    **options: Any,
) -> Record:
    """Score models on some data, or against a reference. Nothing is timed.

    Args:
        model: As for `profile`, and so are `device`, `budgets`, `accept`, `wait_s`, `trust`,
            `yes`, `scheduler` and the callbacks.
        data: An `.npz` file, a folder of images, COCO annotations, or arrays by name, as in
            `{"x": inputs, "y": labels}`.
        metric: `top1`, `top5`, `mse`, `mae`, `miou`, `ap`, `package.module:function` or a
            function, or a list. The first is the main one. The default is `top1` for classes and
            `ap` for COCO.
        preprocess: A YAML file that says how the data goes in, and how the outputs are read.
        limit: Score only so many items, spread over the set and its classes.
        reference: A model to give `agreement` and `snr_db` against. It runs on this machine.
        options: Those of `profile` that choose a model's shapes, its form and its accelerator,
            and `threads`, `timeout_s` and `seed`.

    Returns:
        A record with one result for each model, form, device and setting.

    Raises:
        InputError: A model or the data cannot be read, or an item cannot be scored.
        DeviceError: As for `profile`.
    """
    from profiler_cli.commands.pipeline import request as arguments
    from profiler_cli.commands.pipeline.execute import run_grid
    from profiler_cli.commands.pipeline.plan import evaluate_all

    eval_config = arguments.load_eval_config(
        data, metric, preprocess, limit, reference, options.get("pixels")
    )
    if eval_config is None:
        raise InputError("Say what to score on: --data PATH, or --reference MODEL, or both.")
    settings = arguments.parse_request(eval_config=eval_config, trust=trust, **options)
    judge, reporter = arguments.judge_for(eval_config, budgets, accept), Reporter(on_progress)
    timed = [name for name in _FOR_TIMING if options.get(name)]
    timed += ["--batch max"] * settings.searches + ["Several --threads"] * (
        len(settings.threads) > 1
    )
    timed += (f"--budget {b.name}" for b in judge.budgets if b.needs_timing)
    if timed:
        raise InputError(f'{timed[0]} takes timing the model. Use "mprof profile --data".')
    access = arguments.access_of(trust, wait_s, reporter.notify, yes, scheduler)
    return run_grid(evaluate_all, model, device, settings, judge, access, reporter, on_result)

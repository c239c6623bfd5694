"""`profile`: time every model, on every device, at every setting."""

from collections.abc import Callable
from typing import Unpack

from profiler_cli.commands.pipeline.execute import profile_all, run_jobs
from profiler_cli.commands.pipeline.request import (
    load_eval_config,
    parse_request,
    parse_run_budgets,
)
from profiler_cli.core.errors import InputError
from profiler_cli.core.options.option import checked
from profiler_cli.core.options.shared import Paths, ProfileArgs
from profiler_cli.core.progress import Progress
from profiler_cli.core.record import Record, Result


def profile(
    model: Paths,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    on_result: Callable[[Result], None] | None = None,
    **options: Unpack[ProfileArgs],
) -> Record:
    """Work out what models cost, and time them. With `data` or `reference`, score them too.

    The results of one device take short turns, so that the machine's drift cancels between them.
    A run that crashes, hangs or runs out of memory raises nothing: its result has that `status`.

    Args:
        model: As for `inspect`, or an `.ort` file, which is timed and not counted.
        on_progress: Called a few times a second.
        on_result: Called with each result as it is finished, so that an interrupt loses none.

    Returns:
        A record with one result for each model, variant, size, device, backend and thread count.

    Raises:
        InputError: A model cannot be read, or an option does not suit it. Nothing has run.
        DeviceError: No device has that name, two have, it is not ready, or there is no GPU.
    """
    options = checked(options, ProfileArgs)
    if "time_limit_s" in options and "target_ci" not in options:
        raise InputError("--time-limit is for --target-ci. Add that, or use --processes.")
    request = parse_request(options, load_eval_config(options))
    checker = parse_run_budgets(options, request.eval_config)
    return run_jobs(profile_all, model, options, request, checker, on_progress, on_result)

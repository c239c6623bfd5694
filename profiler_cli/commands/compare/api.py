"""`compare`: time two models or records against each other."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from profiler_cli.commands.pipeline.load_record import load_record
from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record
from profiler_cli.core.scheduler_address import Scheduler
from profiler_cli.core.validation import duration, model_names, switches, whole


def compare(
    a: PathLike | Record,
    b: PathLike | Record,
    *,
    max_slowdown: float | None = None,
    time_limit_s: float | None = None,
    processes: int | None = None,
    allow_mismatch: bool = False,
    budgets: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    wait_s: float | None = None,
    trust: bool = False,
    yes: bool = False,
    scheduler: str | Scheduler | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Record:
    """Set B against A. Two models are timed in turn, and a model as the other side's record was.

    Args:
        a: A model, a record, a record's file or a sweep's folder. So is `b`.
        max_slowdown: Make it a gate, such as 0.05. Processes are added until it can decide.
        time_limit_s: How long a gate may add them. The default is 5 minutes.
        processes: Fresh processes for each model. The default is 6, or with a gate up to 100.
        allow_mismatch: Take a record from another CPU model, phone, OS build or runtime version,
            and gate on sides that differ in their data, sizes or settings.
        budgets: Limits for B, as for `profile`. So are `accept` and `scheduler`.
        options: Those of `profile` that say where and how to run, and what to score on, with one
            value each. Two values of `runtime` or `quantize` are A's and B's. Of a record with
            several results, `device`, `threads`, `batch` and `dims` pick some.

    Returns:
        A record with `comparisons`, and two results for each.

    Raises:
        InputError: A side cannot be read, or the two may not be compared.
        DeviceError: The device is missing.
    """
    from profiler_cli.analysis.budgets import own_scores
    from profiler_cli.commands.compare.ab_test import GateOptions
    from profiler_cli.commands.compare.baseline import stored_pixels
    from profiler_cli.commands.compare.run import Comparer
    from profiler_cli.commands.pipeline import request as arguments
    from profiler_cli.core.locks import waiting_at_most
    from profiler_cli.report.saved import is_saved_result

    def record_of(side: PathLike | Record) -> Record | None:
        if isinstance(side, Record):
            return side
        return load_record(side) if is_saved_result(Path(side)) else None

    switches(allow_mismatch=allow_mismatch)
    if not isinstance(max_slowdown or 0, Real) or not 0 <= (max_slowdown or 0) < math.inf:
        raise InputError(f"max_slowdown must be a fraction such as 0.05, not {max_slowdown!r}.")
    if time_limit_s is not None and max_slowdown is None:
        raise InputError("--time-limit is for a gate. Add --max-slowdown, or use --processes.")
    rules = GateOptions(
        max_slowdown,
        duration("--time-limit", time_limit_s),
        None if processes is None else whole("--processes", processes, most=10_000),
        allow_mismatch,
    )
    reporter = Reporter(on_progress)
    access = arguments.access_of(trust, wait_s, reporter.notify, yes, scheduler)
    names = model_names(["The record" if isinstance(s, Record) else s for s in (a, b)])
    given = {name: value for name, value in options.items() if value is not None}
    asked = {name: given.pop(name) for name in arguments.EXAM_OPTIONS if name in given}
    records = [record_of(a), record_of(b)]
    pixels = given.get("pixels") or (None if "preprocess" in asked else stored_pixels(records))
    eval_config = arguments.load_eval_config(**asked, pixels=pixels)
    if records[1] is None:
        judge = arguments.judge_for(eval_config, budgets, accept)
    else:
        judge = arguments.judge_of(budgets, accept, own_scores(records[1].results))
    given |= {"exam": eval_config} if eval_config else {}
    with waiting_at_most(access.wait_s):
        return Comparer(given, rules, judge, access, reporter.advance).run(names, records)

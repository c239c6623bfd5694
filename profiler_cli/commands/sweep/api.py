"""`sweep`: run every point of a YAML config."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from profiler_cli.core.file_guard import guard_files
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress
from profiler_cli.core.record import Record, Result
from profiler_cli.core.scheduler_address import Scheduler
from profiler_cli.core.validation import switches


@guard_files()
def sweep(
    config: PathLike,
    folder: PathLike,
    *,
    fresh: bool = False,
    resume: bool = False,
    budgets: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    wait_s: float | None = None,
    trust: bool = False,
    yes: bool = False,
    scheduler: str | Scheduler | None = None,
    python: PathLike | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_result: Callable[[Result], None] | None = None,
    **scoring: Any,
) -> Record:
    """Profile every point of a YAML config, or those that an unfinished run left over.

    Devices work side by side, so the callbacks come from several threads, though one at a time.

    Args:
        config: The file.
        folder: Where `results.json` and the journal go.
        fresh: Measure every point anew, and keep the old record beside the new one.
        resume: If the last run had failed points, retry only those, however long ago it was.
        budgets: As for `profile`, on top of the config's. So are `accept`, `wait_s`, `trust`,
            `yes`, `scheduler` and `python`.
        on_result: Called with each new result, once it is saved.
        scoring: `data`, `metric`, `preprocess`, `limit` and `reference`, in place of the config's.

    Returns:
        What `results.json` then holds.

    Raises:
        InputError: The config is at fault, or the folder cannot be written.
    """
    from profiler_cli.commands.sweep.device_queues import SweepProgress
    from profiler_cli.commands.sweep.run import open_command

    switches(fresh=fresh, resume=resume)
    board = SweepProgress(lambda *state: on_progress(Progress(*state)) if on_progress else None)
    command = open_command(
        Path(config),
        board,
        fresh,
        resume,
        budgets,
        accept,
        wait_s,
        trust,
        python,
        yes,
        scheduler,
        **scoring,
    )
    return command.run(Path(folder), on_result or (lambda result: None))

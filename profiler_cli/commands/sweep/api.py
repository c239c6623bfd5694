"""`sweep`: reuse what an unfinished run left, and measure and save the other points."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, Unpack

from profiler_cli.analysis.budgets import BudgetChecker
from profiler_cli.commands.pipeline.request import parse_budgets, parse_connection
from profiler_cli.commands.sweep.config import SweepConfig, custom_metric_names, read_config
from profiler_cli.commands.sweep.device_queues import SweepProgress
from profiler_cli.commands.sweep.journal import Ended, Journal, Saved, SweepFolder
from profiler_cli.commands.sweep.leaders import leading_groups, time_in_turns, with_pairing
from profiler_cli.commands.sweep.resolve import ResolvedSweep, resolve_sweep
from profiler_cli.commands.sweep.summary import ranked_groups, summarise
from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import guard_files
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.commands import SweepArgs
from profiler_cli.core.options.option import checked, pick
from profiler_cli.core.options.shared import QualityArgs
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress
from profiler_cli.core.record import Record, Result, SweepPoint
from profiler_cli.core.text import as_text
from profiler_cli.devices.driver import ConnectionOptions
from profiler_cli.measure.timing.executor import this_machine

#: `fresh` and `resume` overrule the folder's own state.
Mode = Literal["auto", "fresh", "resume"]
#: How long after a run's start its failed points are retried without `--resume`. That is enough
#: to plug a phone back in after a nightly run, and ends before the next one.
RETRY_WINDOW = timedelta(hours=12)


@dataclass(frozen=True, slots=True)
class SweepPlan:
    """The points that a sweep would reuse, and the order in which it would run the others."""

    config: SweepConfig
    #: The results that an earlier run left, by the point's position in the config.
    reused: dict[int, Sequence[Result]]
    #: The positions of the others, in the order in which they are to run.
    order: Sequence[int]
    problems: Sequence[str]


@dataclass(frozen=True, slots=True)
class SweepRequest:
    """A config, with the command's own options."""

    config: SweepConfig
    mode: Mode
    connection: ConnectionOptions
    progress: SweepProgress
    python: str | None
    label: str | None

    def plan(self, path: Path | None) -> SweepPlan:
        """Check everything, and neither run nor write anything."""
        with (
            waiting_at_most(self.connection.wait_s),
            resolve_sweep(self.config, replace(self.connection, wait_s=0), self.python) as resolved,
        ):
            journal = SweepFolder(path).read() if path else Journal({}, ())
            return _plan(self.config, resolved, journal, self.mode)

    def run(self, path: Path, on_result: Callable[[Result], None]) -> Record:
        """Run the sweep. If it ends early, the folder still has every point that was finished."""
        folder, notify = SweepFolder(path), self.connection.notify
        with (
            waiting_at_most(self.connection.wait_s),
            resolve_sweep(self.config, self.connection, self.python) as resolved,
            folder.held(),
        ):
            journal = folder.read()
            plan = _plan(self.config, resolved, journal, self.mode)
            for problem in resolved.problems:
                notify(f"Some points will fail. {problem}", None)
            finished = sum(saved.is_ok for saved in journal.points.values())
            is_outdated = not plan.reused or len(plan.reused) < finished
            if is_outdated and (kept := folder.put_record_aside(journal)):
                notify(f"The old record is now {kept}", None)
            if plan.reused:
                notify(f"Resuming, with {len(plan.reused):,} done already", None)
            else:
                folder.start_anew()
            return _Run(plan, resolved, folder, self.progress, on_result, self.label).finish()


def parse_sweep(path: Path, progress: SweepProgress, options: SweepArgs) -> SweepRequest:
    """Read a config, and add the command's options to it."""
    given: dict[str, Any] = {**checked(options, SweepArgs)}
    if given.get("fresh") and given.get("resume"):
        raise InputError("--fresh and --resume ask for opposite things. Choose one.")
    config = read_config(path, {k: v for k, v in pick(given, QualityArgs).items() if v != ()})
    more = parse_budgets(given, custom_metric_names(config.points))
    limits = tuple(dict.fromkeys((*config.checker.budgets, *more.budgets)))
    accepted = (*config.checker.accepted, *more.accepted)
    config = replace(config, checker=BudgetChecker(limits, accepted))
    wait = checked({"wait_s": config.wait_s}, SweepArgs)
    connection = parse_connection(wait | given, progress.notify)
    mode: Mode = "fresh" if given.get("fresh") else "resume" if given.get("resume") else "auto"
    return SweepRequest(
        config, mode, connection, progress, given.get("python"), given.get("label") or None
    )


def _plan(config: SweepConfig, resolved: ResolvedSweep, journal: Journal, mode: Mode) -> SweepPlan:
    reused: dict[int, Sequence[Result]] = {}
    for position, point in enumerate(config.points if _should_resume(journal, mode) else ()):
        saved = journal.points.get(resolved.key(point))
        if (
            saved
            and saved.is_ok
            and resolved.stamp(point) in (saved.stamp, None)
            and resolved.is_device_unchanged(point, saved.results[0])
            and resolved.is_code_unchanged(point, saved.results[0])
        ):
            reused[position] = saved.results
    # If the failed points were removed from the config, nothing is left to resume, so start again.
    if journal.ends and len(reused) == len(config.points) and not _retried_all(journal):
        reused = {}
    order = list(range(len(config.points)))
    random.Random(config.order_seed).shuffle(order)
    pending = [position for position in order if position not in reused]
    return SweepPlan(config, reused, pending, resolved.problems)


def _should_resume(journal: Journal, mode: Mode) -> bool:
    """Return whether to resume. A point that always fails must not keep old results for ever."""
    if mode == "fresh" or (journal.ends and not journal.ends[-1].failures):
        return False
    if mode == "resume" or not journal.ends:
        return True
    return datetime.now(UTC) - (journal.since or journal.ends[0].time) < RETRY_WINDOW


def _retried_all(journal: Journal) -> bool:
    """Return whether a run fixed every failure, and was killed before it could say so."""
    return all(saved.is_ok for saved in journal.points.values())


class _Run:
    """Runs a plan's points, with a queue for each device, and saves each result."""

    def __init__(
        self,
        plan: SweepPlan,
        resolved: ResolvedSweep,
        folder: SweepFolder,
        progress: SweepProgress,
        on_result: Callable[[Result], None],
        label: str | None,
    ) -> None:
        self._label = label
        self._plan, self._config, self._resolved, self._folder = plan, plan.config, resolved, folder
        self._progress, self._on_result, self._lock = progress, on_result, threading.Lock()
        self._results = {n: self._labelled(n, old, reused=True) for n, old in plan.reused.items()}
        self._queues: dict[str, list[int]] = {}
        for position in plan.order:
            hardware = resolved.queue(self._config.points[position])
            self._queues.setdefault(hardware, []).append(position)
        self._host = this_machine(progress.keep_alive)

    def finish(self) -> Record:
        # Hashed now, since a file may change or vanish while the sweep runs.
        points = {position: self._config.points[position] for position in self._plan.order}
        marks = {
            n: (self._resolved.key(p), self._resolved.stamp(p) or "") for n, p in points.items()
        }
        try:
            self._progress.run(
                list(self._queues.values()),
                lambda n: self._run(n, *marks[n]),
                lambda n: self._resolved.concurrency(points[n]),
                len(self._results),
            )
            self._time_leaders_again()
        finally:
            with self._lock:
                record = self._record()
                self._folder.write_record(record)
        failures = sum(result.status != "ok" for result in record.results)
        self._folder.append(Ended(datetime.now(UTC), failures))
        return record

    def _run(self, position: int, key: str, stamp: str) -> None:
        point = self._config.points[position]
        found = self._resolved.run(point, key, self._host_work(), self._progress.report)
        results = self._labelled(position, found, reused=False)
        with self._lock:
            self._folder.append(Saved(key, stamp, results))
            self._results[position] = results
            for result in results:
                self._on_result(result)
        if self._folder.record_is_due:
            with self._host_work(), self._lock:
                self._folder.write_record(self._record())

    def _time_leaders_again(self) -> None:
        """Give the leading points their `paired` section. It is no part of the journal."""
        owners = [position for position in sorted(self._results) for _ in self._results[position]]
        points = [self._config.points[position] for position in owners]

        def report(doing: str, fraction: float) -> None:
            self._progress.notify(f"The leading points, in turns: {doing}", fraction)

        for rivals in ranked_groups(self._config, self._record().results).by_work.values():
            for leaders in leading_groups(rivals, lambda n: points[n].device):
                paired = time_in_turns(self._resolved, {n: points[n] for n in leaders}, report)
                for n, result in with_pairing(rivals, paired):
                    self._results[owners[n]] = (result,)

    @contextlib.contextmanager
    def _host_work(self) -> Iterator[None]:
        """Keep one queue's heavy work on this machine out of another queue's timings on it."""
        firsts = (self._config.points[queue[0]] for queue in self._queues.values())
        with self._host.lock() if self._resolved.shares_cpu(firsts) else contextlib.nullcontext():
            yield

    def _labelled(self, position: int, found: Sequence[Result], reused: bool) -> tuple[Result, ...]:
        point = self._config.points[position]
        place, path = SweepPoint(dict(point.settings), reused), as_text(point.model)
        labelled = (
            replace(r, point=place, model=replace(r.model, path=path), label=self._label or r.label)
            for r in found
        )
        return tuple(map(self._config.checker.with_verdicts, labelled))

    def _record(self) -> Record:
        results = tuple(r for position in sorted(self._results) for r in self._results[position])
        return Record(results=results, sweep=summarise(self._config, results, len(self._results)))


@guard_files()
def sweep(
    config: PathLike,
    folder: PathLike,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    on_result: Callable[[Result], None] | None = None,
    **options: Unpack[SweepArgs],
) -> Record:
    """Profile every point of a YAML config, or those that an unfinished run left over.

    Devices work side by side, so the callbacks come from several threads, though one at a time.
    `budgets` and `accept` add to the config's, and the other options overrule its keys.

    Args:
        config: The file.
        folder: Where `results.json` and the journal go.
        on_result: Called with each new result, once it is saved.

    Returns:
        What `results.json` then holds.

    Raises:
        InputError: The config is at fault, or the folder cannot be written.
    """
    progress = SweepProgress(lambda *state: on_progress(Progress(*state)) if on_progress else None)
    request = parse_sweep(Path(config), progress, options)
    return request.run(Path(folder), on_result or (lambda result: None))

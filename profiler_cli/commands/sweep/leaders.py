"""Time the leading points of a sweep again, in turns, before one is named the best.

The points ran minutes apart. Meanwhile a shared machine can change its speed by far more than their
intervals show, so a point that looks clearly slower is a candidate too. Where a model cannot be
paused, as in a generation, the turns are whole processes.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from statistics import geometric_mean

from profiler_cli.commands.pipeline.job import Job, measure_jobs, open_workload
from profiler_cli.commands.sweep.config import PointConfig
from profiler_cli.commands.sweep.resolve import ResolvedSweep
from profiler_cli.core.errors import MprofError
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import Method, Paired, Result
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.measure.timing.group import allows_turns, pair_logs
from profiler_cli.report import ranking
from profiler_cli.report.labels import grouped
from profiler_cli.report.verdicts import passes_budgets

_MAX_LEADERS = 4
_MIN_PAIRED_PROCESSES = 5


def leading_groups(
    rivals: Mapping[int, Result], device_of: Callable[[int], str]
) -> Iterator[list[int]]:
    """Yield the positions of the leaders on each device that has several, the fastest first.

    `rivals` did the same work. They lead on latency or throughput, of all or within the budgets.
    """
    within_budgets = {n: result for n, result in rivals.items() if passes_budgets(result)}
    leaders: dict[int, Result] = {}
    for candidates in (rivals, within_budgets):
        for standing in (ranking.by_latency, ranking.by_throughput):
            values = sorted((standing(result).value, n) for n, result in candidates.items())
            near = (
                n for value, n in values[:_MAX_LEADERS] if value <= ranking.MAX_DRIFT * values[0][0]
            )
            leaders |= {n: rivals[n] for n in near if _can_be_timed_again(rivals[n])}
    on_devices = grouped(leaders, device_of).values()
    yield from (positions for positions in on_devices if len(positions) > 1)


def time_in_turns(
    resolved: ResolvedSweep, points: Mapping[int, PointConfig], on_progress: OnProgress
) -> dict[int, Paired]:
    """Time some points of one device again. Those for which that fails are left out."""
    jobs: dict[int, tuple[Job, ModelWithInputs]] = {}
    methods: list[Method] = []

    def timed(unit: DeviceExecutor) -> list[Result]:
        on_unit = [(job.on(unit), workload) for job, workload in jobs.values()]
        return measure_jobs(on_unit, _for_turns(methods[0]), on_progress, is_trial=True)

    with contextlib.suppress(MprofError, OSError), contextlib.ExitStack() as stack:
        for position, point in points.items():
            job, request = stack.enter_context(resolved.open_job(point))
            # A microcontroller has no other work, so its speed does not drift.
            if not (job.rejection or job.executor.device.info.capabilities.is_bare_metal):
                workload = stack.enter_context(open_workload(job.loaded, request))
                if isinstance(workload, ModelWithInputs):
                    jobs[position] = job, workload
                    methods.append(request.method)
        if len(jobs) > 1:
            results = dict(zip(jobs, job.executor.hold(timed), strict=True))
            paired = {n: result.paired for n, result in results.items() if result.paired}
            return paired or _paired_by_process(results)
    return {}


def _paired_by_process(results: Mapping[int, Result]) -> dict[int, Paired]:
    """Pair results whose whole processes alternated. Vendors' tools may give no median."""
    timed = {n: result.latency for n, result in results.items() if result.latency}
    has_medians = all(latency.log_times("median") for latency in timed.values())
    logs = [latency.log_times("median" if has_medians else "mean") for latency in timed.values()]
    if len(logs) < 2 or len(set(map(len, logs))) > 1:
        return {}
    return dict(zip(timed, pair_logs(logs, list(timed.values())), strict=True))


def _for_turns(method: Method) -> Method:
    """Keep the runs of each process, and use enough processes for an interval."""
    processes = max(method.processes, _MIN_PAIRED_PROCESSES)
    runs = method.runs and processes * math.ceil(method.runs / method.processes)
    return replace(method, processes=processes, runs=runs, target_ci=None, per_op=False)


def with_pairing(
    results: Mapping[int, Result], paired: Mapping[int, Paired]
) -> Iterator[tuple[int, Result]]:
    """Add what the turns found. The level stays that of the first timings, as for other points."""
    times_ms = [max(ranking.typical_ms(results[n]), 1e-9) for n in paired]
    for n, each in paired.items():
        yield n, replace(results[n], paired=replace(each, group_ms=geometric_mean(times_ms)))


def _can_be_timed_again(result: Result) -> bool:
    return bool(result.method and allows_turns(result.method) and not result.batch_search)

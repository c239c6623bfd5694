"""Decide which of a command's jobs take turns with each other."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from profiler_cli.commands.pipeline.job import Job
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.measure.inputs.workload import InputGenerationError
from profiler_cli.measure.timing.group import allows_turns, no_turns_warning, why_no_turns

#: More would make a round so long that the machine's speed changes within it.
_MAX_IN_TURNS = 16
#: Fewer runs are a quick look. Turns would double its time, and give too few rounds to rank by.
_MIN_RUNS_IN_TURNS = 8


class TurnGroups(NamedTuple):
    """Jobs by their positions."""

    #: Every job, in the order in which the groups are to run. Most groups have one job.
    groups: list[list[int]]
    #: A warning for each job that has rivals, and cannot take turns with them.
    warnings: dict[int, str]


def plan_turns(
    jobs: Sequence[Job],
    workloads: Sequence[ModelWithInputs | InputGenerationError],
    request: Request,
) -> TurnGroups:
    """Group the jobs of one device that run at the same sizes."""
    rivals: dict[object, dict[int, ModelWithInputs]] = {}
    for position, (job, workload) in enumerate(zip(jobs, workloads, strict=True)):
        if isinstance(workload, ModelWithInputs) and _wants_turns(job, request):
            rivals.setdefault((id(job.executor), id(job.loaded.request)), {})[position] = workload
    groups, warnings = {position: [position] for position in range(len(jobs))}, {}
    for found in (found for found in rivals.values() if len(found) > 1):
        able = []
        for position, workload in found.items():
            if obstacle := why_no_turns(jobs[position].measurement(workload, request.method)):
                warnings[position] = no_turns_warning(obstacle)
            else:
                able += groups.pop(position)
        count = math.ceil(len(able) / _MAX_IN_TURNS)
        for n in range(count):
            group = able[n * len(able) // count : (n + 1) * len(able) // count]
            groups[group[0]] = group
    return TurnGroups([groups[position] for position in sorted(groups)], warnings)


def _wants_turns(job: Job, request: Request) -> bool:
    # A microcontroller has no other work, so its speed does not drift.
    method, is_steady = request.method, job.executor.device.info.capabilities.is_bare_metal
    if job.rejection or is_steady or not job.is_timed or request.searches_batch:
        return False
    is_quick_look = method.runs is not None and method.runs < _MIN_RUNS_IN_TURNS
    return allows_turns(method) and not is_quick_look

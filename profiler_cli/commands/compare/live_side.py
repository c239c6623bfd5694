"""A side of a comparison that is a model, and is timed here."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from profiler_cli.commands.pipeline.job import (
    Job,
    has_failed,
    open_workload,
    require_memory,
    with_caveats,
    with_later_passes,
    with_quality,
)
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import Method, Result
from profiler_cli.devices.protocol import ModelWithInputs
from profiler_cli.measure.inputs.workload import InputGenerationError


class LiveSide:
    """A model, its timing so far, and its scores."""

    def __init__(self, job: Job, workload: ModelWithInputs, method: Method) -> None:
        self.job, self.timing = job, job.timing(workload, method)
        self.measurement = self.timing.measurement
        self.scored: Result | None = None

    @property
    def uses_own_runner(self) -> bool:
        """Whether mprof's runner times the model, and not a vendor's tool."""
        return self.job.backend.runner in (None, "agent")

    @property
    def has_failed(self) -> bool:
        """Whether scoring or timing the model has failed."""
        return self.timing.has_failed or bool(self.scored and has_failed(self.scored))

    def result(self, needs_layers: bool, on_progress: OnProgress) -> Result:
        """Return the result of all this side's processes, if asked with its operators' times."""
        if self.scored and has_failed(self.scored):
            return self.scored
        if not (self.timing.processes or self.timing.has_failed):
            self.timing.fail("This model was not timed, because the other model failed.")
        method = self.measurement.method
        measurement = replace(
            self.measurement, method=replace(method, per_op=method.per_op or needs_layers)
        )
        timed = with_later_passes(self.timing.result(), self.job, measurement, on_progress)
        return with_quality(with_caveats(timed, self.job.executor, set()), self.scored)


@contextlib.contextmanager
def open_live_side(job: Job, request: Request) -> Iterator[LiveSide]:
    """Make a model's inputs, which last until the block ends."""
    require_memory(job)
    with open_workload(job.loaded, request) as workload:
        if isinstance(workload, InputGenerationError):
            raise InputError(f"{job.loaded.result.model.path}: {workload}")
        yield LiveSide(job, workload, request.method)

"""`--batch max`: the largest batch that runs, and the one with the most items a second."""

from dataclasses import replace

from profiler_cli.commands.pipeline.job import Job, measure_job, open_workload
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import OnProgress
from profiler_cli.core.record import BatchSearch, BatchTrial, Method, Result
from profiler_cli.devices.watchdog import over_memory_limit
from profiler_cli.measure.timing.batch_search import (
    MAX_BATCH,
    batches_that_fit,
    memory_limit,
    next_batch,
    trial_method,
)


class BatchSearcher:
    """Finds one job's largest batch and its fastest, with short trials and then in full."""

    def __init__(self, job: Job, request: Request, on_progress: OnProgress) -> None:
        self._job, self._request, self._on_progress = job, request, on_progress
        device = job.executor.device
        limit = memory_limit(device, request.method.max_memory_bytes)
        if limit is None:
            raise InputError(f"The free memory of {device.info.name} is unknown. Add --max-memory.")
        self._limit, self._method = limit, replace(request.method, max_memory_bytes=limit)
        self._trials: list[BatchTrial] = []
        self._failures: dict[int, Result] = {}

    def run(self) -> list[Result]:
        """Return the results that were measured in full, smallest batch first."""
        results = self._largest()
        good = [trial for trial in self._trials if trial.status == "ok"]
        # Short trials are noisy, so the two that look best are both measured in full.
        for trial in sorted(good, key=lambda trial: -(trial.throughput_per_s or 0))[:2]:
            if trial.batch < max(results, default=0):
                results[trial.batch] = self._at(trial.batch, self._method, (1 + len(results)) / 4)
        rates = {b: r.latency.throughput_per_s or 0 for b, r in results.items() if r.latency}
        limited_by = f"The search ends at {MAX_BATCH:,}."
        if self._failures:
            batch, failure = min(self._failures.items())
            limited_by = f"At {batch:,}: {failure.error}"
            # A plain failure may be the device's, and must not pass for the limit that was sought.
            if not results or failure.status == "failed":
                results[batch] = failure
        search = BatchSearch(
            max_memory_bytes=self._limit,
            largest=max(rates, default=None),
            fastest=max(rates, key=rates.__getitem__, default=None),
            limited_by=limited_by,
            trials=tuple(self._trials),
        )
        return [replace(results[batch], batch_search=search) for batch in sorted(results)]

    def _largest(self) -> dict[int, Result]:
        """Measure the largest batch in full. If that runs out of memory, continue the search."""
        while True:
            while batch := next_batch(self._trials, self._limit):
                method = trial_method(self._method, self._trials, batch)
                self._note(batch, self._at(batch, method, 0))
            if not (fitting := batches_that_fit(self._trials)):
                return {}
            batch = fitting[-1].batch
            result = self._at(batch, self._method, 1 / 4)
            if result.status != "out_of_memory":
                return {batch: result}
            self._note(batch, result)

    def _note(self, batch: int, result: Result) -> None:
        peak = result.footprint.peak_rss_bytes if result.footprint else None
        rate = result.latency.throughput_per_s if result.latency else None
        self._trials.append(BatchTrial(batch, result.status, peak, rate))
        if result.status != "ok":
            self._failures[batch] = result

    def _at(self, batch: int, method: Method, fraction: float) -> Result:
        def report(doing: str, _: float) -> None:
            self._on_progress(doing, fraction)

        first = self._job.loaded
        try:
            with first.file.at(replace(first.request, batch=batch), first.variant) as loaded:
                info = replace(loaded.result.model, varied_sizes=first.result.model.varied_sizes)
                result = replace(loaded.result, model=info)
                job = replace(self._job, loaded=replace(loaded, result=result))
                needed = sum(tensor.nbytes or 0 for tensor in loaded.model.graph.inputs)
                if needed > self._limit:
                    error = over_memory_limit(needed, self._limit)
                    return replace(job.unmeasured(method), status="out_of_memory", error=error)
                with open_workload(loaded, self._request) as workload:
                    is_trial = method is not self._method
                    return measure_job(job, workload, method, report, is_trial)
        except InputError as cause:
            return replace(self._job.unmeasured(method), status="unsupported", error=str(cause))

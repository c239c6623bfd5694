"""Convert, time and score candidates with the pipeline, and keep each measurement in a journal."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial

from profiler_cli.analysis.static import analyse
from profiler_cli.commands.fit.api import fit
from profiler_cli.commands.optimize.candidates import SearchCandidate
from profiler_cli.commands.pipeline.accuracy_pass import Evaluator
from profiler_cli.commands.pipeline.execute import profile_all
from profiler_cli.commands.pipeline.job import Job, jobs_for
from profiler_cli.commands.pipeline.load import load_graph_model
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.commands.pipeline.model_source import ModelSource
from profiler_cli.commands.pipeline.request import Request
from profiler_cli.commands.pipeline.sensitivity_pass import float_model, sensitivity_of
from profiler_cli.commands.sweep.journal import Saved, SweepFolder, stamp
from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.errors import DeviceError, InputError, is_disk_full
from profiler_cli.core.options.commands import FitArgs
from profiler_cli.core.progress import Notify, OnProgress, Progress
from profiler_cli.core.record import Layer, LayerSensitivity, Method, Result
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import resolve_backend
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.report.verdicts import is_too_big, proof_text
from profiler_cli.transform.convert.options import ConversionOptions

#: How long one process times a candidate and a finalist, and the fewest and most runs for that.
_BRIEF_MS, _FINAL_MS, _MIN_RUNS, _MAX_RUNS = 200, 300, 10, 2000


class CandidateError(Exception):
    """A candidate cannot be made."""


@dataclass(frozen=True, slots=True)
class Setting:
    """A candidate at a thread count. None is its back end's default."""

    candidate: SearchCandidate
    threads: int | None = None


class Trials:
    """The measurements of one search. Each is taken once, even if the command is run again."""

    def __init__(
        self,
        file: ModelSource,
        request: Request,
        executor: DeviceExecutor,
        folder: SweepFolder,
        fit_options: FitArgs,
        stack: contextlib.ExitStack,
        on_progress: OnProgress,
    ) -> None:
        """The request's one variant has the user's options and the calibration."""
        self._file, self._request, self._folder, self._stack = file, request, folder, stack
        self.executor, self.fit_options, self._on_progress = executor, fit_options, on_progress
        self._saved = folder.read().points
        self._loaded: dict[SearchCandidate, LoadedModel] = {}
        #: A setting that has run, by which a failure is told from a lost device.
        self._sound: Setting | None = None
        self._typical_ms: float | None = None

    def variant(self, candidate: SearchCandidate) -> ConversionOptions:
        """Return a candidate's conversion. The scores judge a quantized one, until its verdict."""
        return replace(
            candidate.variant(self._request.variants[0]), defers_proof=bool(candidate.quantize)
        )

    def proved(self, candidate: SearchCandidate) -> Result:
        """Return a candidate's result before any run, with the proof of its conversion."""
        variant = replace(self.variant(candidate), defers_proof=False, is_scored=False)
        with self._file.at(self._request.shape_request, variant) as loaded:
            return loaded.result

    def default_threads(self, candidate: SearchCandidate) -> int:
        """Return the thread count that a candidate's back end has by default."""
        device = self.executor.device
        return resolve_backend(device, candidate.runtime, candidate.backend).default_threads

    def load(self, candidate: SearchCandidate) -> LoadedModel:
        """Return a candidate's model, or raise CandidateError."""
        if candidate not in self._loaded:
            try:
                opening = self._file.at(self._request.shape_request, self.variant(candidate))
                loaded = self._stack.enter_context(opening)
                proof = loaded.result.conversion and loaded.result.conversion.proof
                if proof and proof.passed is False:
                    raise CandidateError(proof_text(proof))
                self._loaded[candidate] = self._split(loaded) if candidate.is_split else loaded
            except (InputError, DeviceError) as error:
                if error.option == "--keep-float" or is_disk_full(error):
                    raise
                raise CandidateError(str(error).removeprefix(f"{self._file.name}: ")) from error
        return self._loaded[candidate]

    def time_briefly(self, setting: Setting, attempt: int = 1) -> Result:
        """Time a setting in one short process. A board's time never varies."""
        attempt = 1 if self.executor.device.info.capabilities.is_bare_metal else attempt

        def measure() -> Result:
            method = self._method(1, _BRIEF_MS, self._typical_ms, None)
            return self._time([setting], replace(method, energy=False))[0]

        result = self._once(setting, f"time {attempt}", measure)
        if result.latency:
            self._sound, self._typical_ms = setting, result.latency.mean_ms
        return result

    def time_in_turns(
        self, settings: Sequence[Setting], slowest_ms: float, is_brief: bool = False
    ) -> list[Result]:
        """Time some settings afresh and together. That is never reused."""
        method = self._request.method
        if is_brief:
            method = replace(self._method(1, _BRIEF_MS, slowest_ms, None), energy=False)
        elif not self.executor.device.info.capabilities.is_bare_metal:
            method = self._method(method.processes, _FINAL_MS, slowest_ms, method.runs)
        results = self._time(settings, method)
        self._require_device(results)
        return results

    def score(self, candidate: SearchCandidate, evaluator: Evaluator) -> Result:
        """Score a candidate on the device."""
        setting = Setting(candidate)

        def measure() -> Result:
            job = self._job(setting)
            try:
                return job.executor.hold(
                    lambda unit: evaluator.score(job.on(unit), self._on_progress)
                )
            except InputError as error:  # the source has taken this data, so the fault is not there
                if is_disk_full(error):
                    raise
                raise CandidateError(str(error)) from error

        return self._once(setting, f"score {evaluator.dataset.fingerprint}", measure)

    def sensitivity(self, candidate: SearchCandidate) -> Sequence[LayerSensitivity]:
        """Rank a candidate's layers on the calibration data. The conversions' cache keeps that."""
        notify = self.executor.connection.notify
        try:
            loaded = self.load(replace(candidate, is_split=False))
            return sensitivity_of(loaded, self._request.variants[0], notify)
        except (CandidateError, InputError, DeviceError) as error:
            if is_disk_full(error):
                raise
            return ()

    def float_costs(self, candidate: SearchCandidate) -> Sequence[Layer]:
        """Count the layers of the float model that a candidate's sensitivity is told in."""
        loaded = self.load(replace(candidate, is_split=False))
        return analyse(float_model(loaded)).layers

    def _once(self, setting: Setting, what: str, measure: Callable[[], Result]) -> Result:
        candidate, key = setting.candidate, digest([what, astuple(setting)])
        current = stamp(self.executor.device, candidate.runtime, candidate.backend)
        if (saved := self._saved.get(key)) and saved.stamp == current:
            return saved.results[0]
        result = measure()
        self._require_device([result])
        if result.status == "ok" or is_too_big(result):
            self._saved[key] = Saved(key, current, (result,))
            self._folder.append(self._saved[key])
        return result

    def _require_device(self, results: Sequence[Result]) -> None:
        """Raise DeviceError if a run failed because the device is gone, and not for its model."""
        failed = next((r for r in results if r.status == "failed" and not is_too_big(r)), None)
        if failed is None:
            return
        is_lost = self.executor.is_gone
        if self._sound and not is_lost:
            is_lost = self._time([self._sound], Method(1, runs=1, warmup=0))[0].status != "ok"
        if is_lost:
            raise DeviceError(
                f"{failed.error} What was measured so far is saved. Run the same command to go on."
            )

    def _job(self, setting: Setting) -> Job:
        loaded, threads = self.load(setting.candidate), filter(None, [setting.threads])
        return jobs_for(loaded, self.executor, setting.candidate.backend, list(threads))[0]

    def _time(self, settings: Sequence[Setting], method: Method) -> list[Result]:
        jobs, request = list(map(self._job, settings)), replace(self._request, method=method)
        found = dict(profile_all(jobs, replace(request, eval_config=None), self._on_progress))
        return [found[position] for position in range(len(jobs))]

    def _method(
        self, processes: int, total_ms: float, typical_ms: float | None, runs: int | None
    ) -> Method:
        """Count a process's runs from a time that is about right. A board needs only one."""
        each = math.ceil(total_ms / typical_ms) if typical_ms else _MIN_RUNS
        each = min(_MAX_RUNS, max(_MIN_RUNS, each))
        method = replace(self._request.method, processes=processes)
        if self.executor.device.info.capabilities.is_bare_metal:
            return replace(method, runs=1, warmup=0)
        return replace(method, runs=runs or processes * each, warmup=max(3, each // 4))

    def _split(self, loaded: LoadedModel) -> LoadedModel:
        notify, shapes = self.executor.connection.notify, replace(loaded.request, item_shapes={})
        path = self._stack.enter_context(scratch_folder()) / f"model.{loaded.model.format}"
        report = partial(_forward, notify)
        (fitted,) = fit(loaded.model.path, path, on_progress=report, **self.fit_options).results
        if not (fitted.fit and fitted.fit.written):
            raise CandidateError(
                (fitted.fit and fitted.fit.obstacle) or "It cannot be split to fit."
            )
        shapes = loaded.converted.request_like(shapes) if loaded.converted else shapes
        split = self._stack.enter_context(load_graph_model(str(path), shapes, notify))
        info = replace(split.result.model, path=loaded.result.model.path)
        result = replace(split.result, model=info, conversion=loaded.result.conversion)
        return replace(split, result=result, request=loaded.request, converted=loaded.converted)


def _forward(notify: Notify, progress: Progress) -> None:
    notify(progress.label, progress.step_fraction)

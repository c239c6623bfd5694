"""One search from start to end: its data, its journal, its progress and its files."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from profiler_cli.analysis.budgets import BudgetChecker
from profiler_cli.commands.optimize import candidates, outputs, summary
from profiler_cli.commands.optimize import data as parts
from profiler_cli.commands.optimize.candidates import Start
from profiler_cli.commands.optimize.finals import Finalist, Finals
from profiler_cli.commands.optimize.limits import Limits
from profiler_cli.commands.optimize.outputs import Destination
from profiler_cli.commands.optimize.search import Search
from profiler_cli.commands.optimize.trials import Trials
from profiler_cli.commands.pipeline.accuracy_pass import Evaluator, evaluator_for
from profiler_cli.commands.pipeline.job import jobs_for
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.commands.pipeline.request import (
    Request,
    labelled,
)
from profiler_cli.commands.sweep.journal import Ended, SweepFolder
from profiler_cli.core.atomic_write import write_together
from profiler_cli.core.downloads.cache import cached, digest
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.options.commands import FitArgs
from profiler_cli.core.progress import Reporter
from profiler_cli.core.record import Optimization, Record
from profiler_cli.core.text import as_text
from profiler_cli.core.validation import device_names
from profiler_cli.devices.driver import RequestedBackend
from profiler_cli.measure.accuracy.config import open_dataset
from profiler_cli.measure.accuracy.datasets.base import Dataset
from profiler_cli.measure.timing.executor import DeviceExecutor, this_machine
from profiler_cli.report.json_format import render_json
from profiler_cli.transform.convert.cache import hash_files
from profiler_cli.transform.convert.reference_graph import is_quantized

#: How many candidates a search usually has, for its progress.
_USUAL_CANDIDATES = 6
_QUANTIZED = "The source is quantized already, so its precision was not searched."


class SearchRun:
    """One search, with its data split and its journal open."""

    def __init__(
        self,
        source: LoadedModel,
        executor: DeviceExecutor,
        request: Request,
        given: Mapping[str, Any],
        reporter: Reporter,
        stack: contextlib.ExitStack,
    ) -> None:
        self._source, self._executor, self._request, self._given = source, executor, request, given
        self._reporter, self._stack = reporter, stack
        self._label, self._fraction = "", 0.0
        config = request.eval_config
        assert config
        assert config.dataset
        self._is_stream = bool(source.loops.carries)
        self._split = parts.split(config.dataset, self._is_stream)
        local = jobs_for(source, this_machine(reporter.notify), RequestedBackend(), ())
        evaluator = stack.enter_context(evaluator_for(config, local, request, None))
        self._on_search, self._on_held_out = (
            replace(evaluator, dataset=part) for part in self._split
        )
        self._calibration = self._calibration_data()
        self._folder = self._open_journal()

    def finish(
        self,
        starts: Sequence[Start],
        checker: BudgetChecker,
        deadline: float,
        destination: Destination,
    ) -> Record:
        """Search, and write the winner."""
        limits, final_limits = (
            self._limits(checker, e) for e in (self._on_search, self._on_held_out)
        )
        goal, device = self._given.get("goal", "latency"), self._executor.device
        trials = self._trials(limits)
        default = trials.default_threads(starts[0].candidate)
        threads = self._request.threads or candidates.thread_counts(device.info, default)
        search = Search(trials, self._on_search, limits, goal, deadline, self._next_candidate)
        finals = Finals(
            search, trials, self._on_held_out, final_limits, goal, threads, self._next_stage
        )
        winner, others = finals.decide(starts)
        if not (winner or others):
            trial = next(iter(search.tried.values()))
            if all(each.result is None for each in search.tried.values()):
                raise InputError(f"No candidate could be made. {trial.error}")
            error = next(t.error for t in search.tried.values() if t.result)
            raise DeviceError(f"No candidate runs on {device.info.name}. {error}")
        chosen = winner.setting.candidate if winner else None
        notes = [_QUANTIZED] if is_quantized(self._source.model.graph) else []
        optimization = Optimization(
            as_text(self._source.file.name),
            goal,
            limits.metric,
            limits.floor.rule if limits.floor else None,
            self._split.search.count,
            self._split.held_out.count,
            summary.tried_candidates(search, limits, chosen),
            (*notes, *summary.notes(search, chosen)),
            not search.is_cut_short,
            obstacles=() if winner else tuple(summary.obstacles(search, limits, others)),
        )
        results = [labelled(each.result, self._given) for each in others]
        record = Record(results=tuple(results), optimization=optimization)
        if winner:
            record = self._write(record, winner, trials, destination)
        if not search.is_cut_short:
            self._folder.append(Ended(datetime.now(UTC), 0))
        return record

    def _calibration_data(self) -> Dataset:
        config, path = self._on_search.eval_config, self._given.get("calibration")
        dataset = (
            self._split.search if path is None else open_dataset(path, config.preprocessing, None)
        )
        item_bytes = (
            sum(t.nbytes or 0 for t in self._source.model.graph.inputs) // self._source.batch
        )
        return parts.calibration_part(dataset, item_bytes, self._is_stream)

    def _open_journal(self) -> SweepFolder:
        """The journal is found by all that its measurements depend on, so not by the budgets."""
        config, variant = self._on_search.eval_config, self._request.variants[0]
        ignored = ("budgets", "accept", "goal", "fresh", "label", "wait_s", "yes", "metric")
        options = {key: str(value) for key, value in self._given.items() if key not in ignored}
        converted = self._source.converted.path if self._source.converted else None
        files = hash_files(filter(None, (converted, variant.weights)))
        data = [self._split.search.fingerprint, self._calibration.fingerprint, list(config.metrics)]
        key = [self._source.file.source.sha256, files, data, config.preprocessing.stated(), options]
        name = f"searches/{digest([*key, self._request.method.input_hashes])[:32]}"
        folder = SweepFolder(cached(name, lambda _: None, self._reporter.notify))
        self._stack.enter_context(folder.held())
        journal = folder.read()
        # Arrays in memory have no fingerprint, and a metric's code has none either.
        is_known = all(data[:2]) and not config.custom_metrics
        if journal.points and is_known and not (journal.ends or self._given.get("fresh")):
            self._reporter.notify(f"Resuming, with {len(journal.points):,} measurements done", None)
        else:
            folder.start_anew()
        return folder

    def _limits(self, checker: BudgetChecker, evaluator: Evaluator) -> Limits:
        assert evaluator.reference
        scored = evaluator.score(evaluator.reference, self._report)
        if scored.status != "ok":
            raise DeviceError(f"The source cannot be scored. {scored.error}")
        limits = Limits.of(checker, scored)
        limits.reject_unknown_scores()
        return limits

    def _trials(self, limits: Limits) -> Trials:
        path = self._folder.path / "calibration.npz"
        config = replace(self._on_search.eval_config, metrics={})  # labels play no part
        inputs = replace(self._on_search, dataset=self._calibration, eval_config=config)
        parts.save_calibration(inputs.reference_inputs(), self._source.batch, path)
        variant = replace(self._request.variants[0], calibration=path)
        fit: FitArgs = {}
        if self._executor.device.info.capabilities.is_bare_metal:
            fit = {"device": device_names(self._given["device"])[0], "runtime": "mprof"}
        if (ram := limits.limit("ram")) and fit:
            fit["ram_bytes"] = int(ram)
        elif activations := limits.limit("activations") or ram:
            fit["activation_bytes"] = int(activations)
        request = replace(self._request, variants=(variant,))
        file = self._source.file
        return Trials(file, request, self._executor, self._folder, fit, self._stack, self._report)

    def _write(
        self, record: Record, winner: Finalist, trials: Trials, destination: Destination
    ) -> Record:
        assert record.optimization
        setting, result = winner.setting, labelled(winner.result, self._given)
        loaded, variant = trials.load(setting.candidate), trials.variant(setting.candidate)
        path = destination.model(loaded.model.format)
        proved = trials.proved(setting.candidate)
        warnings = tuple(dict.fromkeys((*result.warnings, *proved.warnings)))
        result = replace(result, conversion=proved.conversion, warnings=warnings)
        files = {path: outputs.model_bytes(loaded)}
        if variant.calibration and result.conversion:
            files[destination.calibration] = variant.calibration.read_bytes()
            calibration = as_text(str(destination.calibration))
            result = replace(result, conversion=replace(result.conversion, calibration=calibration))
        optimization = replace(
            record.optimization,
            output=as_text(str(path)),
            commands=tuple(
                outputs.make_commands(setting, trials, self._source, self._given, destination)
            ),
            profile_command=outputs.profile_command(setting, loaded, self._given, path),
        )
        info = replace(result.model, path=as_text(str(path)), file_bytes=len(files[path]))
        results = (replace(result, model=info), *record.results)
        record = Record(results=results, optimization=optimization)
        write_together({**files, destination.record: render_json(record)})
        return record

    def _next_candidate(self, done: int) -> None:
        """The search's length is not known, so it nears 80% ever more slowly."""
        self._next_stage(f"Candidate {done + 1}", 0.8 * (done + 1) / (done + _USUAL_CANDIDATES))

    def _next_stage(self, label: str, fraction: float) -> None:
        self._label, self._fraction = label, max(self._fraction, fraction)
        self._reporter.advance(label, self._fraction)

    def _report(self, label: str, fraction: float) -> None:
        self._reporter.notify(f"{self._label}: {label}" if self._label else label, fraction)

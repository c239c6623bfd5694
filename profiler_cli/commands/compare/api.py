"""`compare`: compare two models, two records, or a model with a record."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from profiler_cli.analysis.budgets import BudgetChecker, custom_scores
from profiler_cli.commands.compare import baseline, pairing
from profiler_cli.commands.compare.ab_test import GateOptions, Pair, compare_sides, first_processes
from profiler_cli.commands.compare.baseline import request_like, stored_pixels
from profiler_cli.commands.compare.live_side import LiveSide, open_live_side
from profiler_cli.commands.compare.outputs import compare_outputs
from profiler_cli.commands.compare.same_work import GateChecks, has_smaller_input
from profiler_cli.commands.pipeline.execute import evaluate_all, plan_jobs, profile_all
from profiler_cli.commands.pipeline.find_devices import open_executors
from profiler_cli.commands.pipeline.job import Job, open_evaluator, with_text_rule
from profiler_cli.commands.pipeline.load import load_models, open_sources
from profiler_cli.commands.pipeline.load_record import load_record
from profiler_cli.commands.pipeline.model_source import ModelSource
from profiler_cli.commands.pipeline.request import (
    Request,
    labelled,
    load_eval_config,
    parse_budgets,
    parse_connection,
    parse_request,
    parse_run_budgets,
)
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options import shared
from profiler_cli.core.options.commands import CompareArgs
from profiler_cli.core.options.option import checked, pick
from profiler_cli.core.options.replay import conversion_options
from profiler_cli.core.options.shared import ProfileArgs
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import OnProgress, Progress, Reporter, progress_of_part
from profiler_cli.core.record import Record, Result
from profiler_cli.core.validation import device_names, model_names
from profiler_cli.devices.driver import ConnectionOptions, require_times
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.report.operators import joined_rows
from profiler_cli.report.placement import is_untimed
from profiler_cli.report.quality import is_only_scored
from profiler_cli.report.saved import is_saved_result

if TYPE_CHECKING:
    from profiler_cli.measure.accuracy.config import EvalConfig

_PICKED = {"device", "threads"}


class ComparisonInterrupted(KeyboardInterrupt):
    """Ctrl-C, with the comparisons that were finished by then."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self.record = record


@dataclass(frozen=True, slots=True)
class Comparer:
    """Pairs up the two sides of `compare`, and runs each comparison."""

    #: The options that say where and how to run.
    options: Mapping[str, Any]
    eval_config: "EvalConfig | None"
    gate: GateOptions
    #: B's budgets.
    checker: BudgetChecker
    connection: ConnectionOptions
    on_progress: OnProgress

    def run(self, names: Sequence[str], records: Sequence[Record | None]) -> Record:
        """Compare A with B. Each has its record, or None if it is a model."""
        pairs: list[Pair] = []
        match records:
            case Record() as first, Record() as second:
                return self._record(*self._two_records(names, first, second))
            case Record() as first, None:
                found = self._model_and_record(names[1], names[0], first, record_first=True)
            case None, Record() as second:
                found = self._model_and_record(names[0], names[1], second, record_first=False)
            case _:
                found = self._two_models(names)
        try:
            for pair in found:
                a, b = (
                    side if record else labelled(side, self.options)
                    for side, record in zip((pair.a, pair.b), records, strict=True)
                )
                pairs.append(replace(pair, a=a, b=b))
        except KeyboardInterrupt as interrupt:
            if pairs:
                raise ComparisonInterrupted(self._record(pairs)) from interrupt
            raise
        return self._record(pairs)

    def _record(self, pairs: Sequence[Pair], failures: Sequence[Result] = ()) -> Record:
        # The budgets in a result's own record do not apply here.
        sides = (
            r for p in pairs for r in (replace(p.a, budgets=None), self.checker.with_verdicts(p.b))
        )
        results = (*sides, *(replace(result, budgets=None) for result in failures))
        placed = (replace(p.comparison, a=2 * n, b=2 * n + 1) for n, p in enumerate(pairs))
        return Record(results=results, comparisons=tuple(placed) or None)

    def _two_models(self, names: Sequence[str]) -> Iterator[Pair]:
        """Compare them on each device, at each setting."""
        request = self._request(self.options, max_variants=2)
        variants = list(zip(names, (request.variants[0], request.variants[-1]), strict=True))
        devices = device_names(self.options.get("device", "cpu"))
        with (
            load_models(variants, request.shape_requests, self.connection.notify) as models,
            open_executors(devices, self.connection) as executors,
        ):
            request = with_text_rule(request, models)
            if bundled := [each.file.name for each in models if each.file.name not in names]:
                raise InputError(
                    f"compare takes one model of a bundle. Name one: {listing(bundled)}."
                )
            for executor in executors:
                require_times(executor.device.info, "compare")
            first, second = (plan_jobs([loaded], executors, request) for loaded in models)
            if rejection := next((job.rejection for job in first + second if job.rejection), None):
                raise rejection
            if len(first) != len(second):
                raise InputError("A and B do not have the same accelerators. Name one at a time.")
            for done, jobs in enumerate(zip(first, second, strict=True)):
                part = self._part(done, len(first))
                yield jobs[0].executor.hold(partial(part._in_turn, jobs, request))

    def _part(self, done: int, count: int) -> "Comparer":
        """Return the comparer for one of several comparisons."""
        on_progress = progress_of_part(self.on_progress, done, count)
        return replace(self, gate=replace(self.gate, count=count), on_progress=on_progress)

    def _in_turn(self, jobs: Sequence[Job], request: Request, executor: DeviceExecutor) -> Pair:
        models = [job.loaded for job in jobs]
        with (
            open_live_side(jobs[0].on(executor), request) as a,
            open_live_side(jobs[1].on(executor), request) as b,
        ):
            first, second = a.timing.unmeasured, b.timing.unmeasured
            # Two models may be built for different inputs, as long as each size flag reaches both.
            is_sized_alike = models[0].unmatched.keys() == models[1].unmatched.keys()
            differences = self._checks.work(first, second, is_sized_alike)
            self._score([a, b], request)
            pair = compare_sides((a, b), self.gate, self.on_progress, self._checks.time)
            outcome = pair.comparison.gate
            if outcome and outcome.verdict == "pass" and has_smaller_input(*models):
                differences = self._checks.work(first, second)
            pair = _with_work_check(pair, differences)
            outputs, notes = compare_outputs(a, b) if pair.comparison.latency else ((), [])
        comparison = replace(pair.comparison, outputs=outputs)
        return _with_warnings(replace(pair, comparison=comparison), notes)

    def _two_records(
        self, names: Sequence[str], first: Record, second: Record
    ) -> tuple[list[Pair], list[Result]]:
        if self.eval_config or self.options.keys() - {*pairing.PICKING, "per_op"}:
            raise InputError(
                "Both are records, so nothing is run. Only --device, --threads, --batch and --dim "
                "apply, to pick results."
            )
        named = zip(names, (first, second), strict=True)
        matches, failures, left = pairing.matched(*(self._timed(*n, self.options) for n in named))
        if "A" in left and not failures:
            self._checks.reject_mismatch(f"{left['A']} Time that for B too.")
        gate, pairs = replace(self.gate, count=len(matches)), []
        for a, b in matches:
            notes = baseline.check_alike(a, b, gate.allow_mismatch)
            differences = self._checks.work(a, b)
            self._checks.settings(a, b)
            notes += [*baseline.other_settings(a, b), *left.values()]
            pair = _with_work_check(compare_sides((a, b), gate, self.on_progress), differences)
            pairs.append(_with_warnings(pair, notes))
        return pairs, failures

    def _model_and_record(
        self, model: str, name: str, record: Record, record_first: bool
    ) -> Iterator[Pair]:
        # With one result there is nothing to pick, and the options say how to time the model.
        picking = self.options if len(record.results) > 1 else {}
        results = pairing.for_model(name, self._timed(name, record, picking), model)
        # What picked a result is then taken from that result.
        options = {k: v for k, v in self.options.items() if k not in picking.keys() & _PICKED}
        with open_sources([model], self.connection.notify) as (file,):
            for done, result in enumerate(results):

                def ordered(live: Any, result: Result = result) -> tuple[Any, Any]:
                    return (result, live) if record_first else (live, result)

                part = replace(self._part(done, len(results)), options=options)
                yield part._against(file, name, result, ordered)

    def _against(
        self,
        file: ModelSource,
        name: str,
        result: Result,
        ordered: Callable[[Any], tuple[Any, Any]],
    ) -> Pair:
        """Time a model as a stored result was timed, unless an option says otherwise."""
        gate = self.gate

        def check(side_result: Result) -> list[str]:
            notes = baseline.check_alike(*ordered(side_result), gate.allow_mismatch)
            self._checks.time(side_result)
            self._checks.settings(*ordered(side_result))
            return notes

        # Repeat the record's conversion only if this model has the same source format.
        is_alike = result.conversion and result.conversion.source.format == file.kind
        is_given = self.options.keys() & {"runtime", "quantize"}
        conversion = conversion_options(result) if is_alike and not is_given else {}
        options = conversion | baseline.replay_options(result, self.options) | dict(self.options)
        if files := baseline.input_files(result, Path(name).parent):
            options.setdefault("inputs", files)
        request = self._request(options)
        devices = device_names(options.get("device", "cpu"))
        if max(map(len, (request.threads, request.backends, devices))) > 1:
            raise InputError(
                "Against a record, a list can only pick among its devices and thread counts. "
                'Save a record that has them all with "mprof profile".'
            )
        with contextlib.ExitStack() as stack:
            (variant,) = request.variants
            shapes = request_like(result, file, request.shape_request)
            loaded = stack.enter_context(file.at(shapes, variant))

            def timed(executor: DeviceExecutor) -> Pair:
                (job,) = plan_jobs([loaded], [executor], request)
                with open_live_side(job, request) as side:
                    planned = side.timing.unmeasured
                    check(planned)
                    differences = self._checks.work(*ordered(planned))
                    self._score([side], request)
                    found = compare_sides(ordered(side), gate, self.on_progress, check)
                    return _with_work_check(found, differences)

            untimed = loaded.result
            if result.latency:
                pair = stack.enter_context(self._executor(options)).hold(timed, result.target)
            else:
                is_placed = is_untimed(result) and not is_only_scored(result)
                if is_placed or request.eval_config:
                    executor = stack.enter_context(self._executor(options))
                    jobs = plan_jobs([loaded], [executor], request)
                    work = profile_all if is_placed else evaluate_all
                    ((_, untimed),) = work(jobs, request, self.on_progress)
                pair = compare_sides(ordered(untimed), gate, self.on_progress)
        notes = check(pair.b if pair.a is result else pair.a)
        return _with_warnings(pair, [*notes, *baseline.other_settings(pair.a, pair.b)])

    @property
    def _checks(self) -> GateChecks:
        return GateChecks(self.gate, self.checker.accepted)

    def _score(self, sides: Sequence[LiveSide], request: Request) -> None:
        with open_evaluator([side.job for side in sides], request) as evaluator:
            for side in sides:
                side.scored = evaluator.score(side.job, self.on_progress) if evaluator else None

    def _timed(self, name: str, record: Record, picking: Mapping[str, Any]) -> list[Result]:
        results, sweep = pairing.selected(name, record.results, picking), record.sweep
        if self.gate.per_op and not all(joined_rows(r) for r in results if r.status == "ok"):
            raise InputError(
                f'{name} has no times by operator. Save it with "mprof profile --per-op -o".'
            )
        if self.gate.max_slowdown is None:
            return results
        if any(result.estimate or result.training for result in results):
            raise InputError(f"{name} holds estimates, which no gate can check. Use --budget.")
        timed = (result for result in results if result.target and result.target.timed)
        if all(map(is_only_scored, timed)):
            raise InputError(
                f'{name} has no timings for --max-slowdown. Save them with "mprof profile -o".'
            )
        if sweep and sweep.done < sweep.points:
            raise InputError(
                f"{name} has {sweep.done:,} of its sweep's {sweep.points:,} points, and a gate "
                "needs them all. Run the sweep again to resume it."
            )
        return results

    def _request(self, options: Mapping[str, Any], max_variants: int = 1) -> Request:
        given = checked({**options, "trust": self.connection.trust}, ProfileArgs)
        request = parse_request(given, self.eval_config)
        if len(request.variants) > max_variants:
            raise InputError(
                "compare takes one --runtime and --quantize for each model. Run it for each."
            )
        if request.searches_batch or len(request.shape_requests) > 1:
            raise InputError(
                "compare takes one batch, one size of a dimension and one count of tokens. Run it "
                "for each."
            )
        processes = first_processes(self.gate, request.method.runs)
        return replace(request, method=replace(request.method, processes=processes, energy=False))

    @contextlib.contextmanager
    def _executor(self, options: Mapping[str, Any]) -> Iterator[DeviceExecutor]:
        connection = replace(self.connection, emulate=options.get("emulate", False))
        with open_executors(device_names(options.get("device", "cpu")), connection) as found:
            yield found[0]


def _with_work_check(pair: Pair, differences: Sequence[str]) -> Pair:
    comparison = replace(pair.comparison, same_work=not differences)
    return _with_warnings(replace(pair, comparison=comparison), differences)


def _with_warnings(pair: Pair, notes: Sequence[str]) -> Pair:
    warnings = (*pair.comparison.warnings, *notes)
    return replace(pair, comparison=replace(pair.comparison, warnings=warnings))


def compare(
    a: PathLike | Record,
    b: PathLike | Record,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[CompareArgs],
) -> Record:
    """Compare B with A. Two models take short turns. Against a record, its settings are reused.

    Two values of `runtime` or `quantize` are A's and B's. Two models are compared on each device,
    backend and thread count. Of a record with several results, `device`, `threads`, `batch` and
    `dims` pick some. Budgets are for B. `processes` is 6 for each model by default, and with a gate
    up to 100. `target_ci` is for the ratio, and `per_op` finds the layers that changed.

    Args:
        a: A model, a record, a record's file or a sweep's folder. So is `b`.

    Returns:
        A record with `comparisons`, and two results for each.

    Raises:
        InputError: A side cannot be read, or the two may not be compared.
        DeviceError: The device is missing.
    """
    given: dict[str, Any] = {**checked(options, CompareArgs)}
    if "max_slowdown" in given and "target_ci" in given:
        raise InputError("--max-slowdown and --target-ci both say when to stop. Choose one.")
    if "time_limit_s" in given and not given.keys() & {"max_slowdown", "target_ci"}:
        raise InputError("--time-limit is for a gate or --target-ci. Add one, or use --processes.")
    gate = GateOptions(
        given.get("max_slowdown"),
        given.pop("time_limit_s", None),
        given.pop("processes", None),
        given.get("allow_mismatch", False),
        given.pop("target_ci", None),
        given.get("per_op", False),
    )
    reporter = Reporter(on_progress)
    connection = parse_connection(given, reporter.notify)
    names = model_names(["The record" if isinstance(side, Record) else side for side in (a, b)])
    records = [_record_of(a), _record_of(b)]
    pixels = None if "preprocess" in given else stored_pixels(records)
    eval_config = load_eval_config({"pixels": pixels} | given)
    if records[1] is None:
        checker = parse_run_budgets(given, eval_config)
    else:
        checker = parse_budgets(given, custom_scores(records[1].results))
    groups = shared.VariantArgs, shared.SourceArgs, shared.DeviceArgs, shared.ShapeArgs
    loops = shared.GenerationArgs, shared.CarryArgs, shared.AudioArgs
    for_runs = pick(given, *groups, *loops, shared.TimingArgs, shared.LabelArgs)
    with waiting_at_most(connection.wait_s):
        comparer = Comparer(for_runs, eval_config, gate, checker, connection, reporter.advance)
        return comparer.run(names, records)


def _record_of(side: PathLike | Record) -> Record | None:
    if isinstance(side, Record):
        return side
    return load_record(side) if is_saved_result(Path(side)) else None

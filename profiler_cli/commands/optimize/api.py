"""`optimize`: check the request, and open the model and the device for a search."""

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from profiler_cli.analysis.budgets import BudgetChecker
from profiler_cli.commands.optimize import candidates
from profiler_cli.commands.optimize.candidates import SearchCandidate, Start, Wishes
from profiler_cli.commands.optimize.limits import reject_impossible
from profiler_cli.commands.optimize.outputs import Destination
from profiler_cli.commands.optimize.run import SearchRun
from profiler_cli.commands.pipeline.find_devices import open_executors
from profiler_cli.commands.pipeline.load import open_sources, reject_unmatched
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.commands.pipeline.request import (
    Request,
    load_eval_config,
    parse_connection,
    parse_request,
    parse_run_budgets,
)
from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import guard_files
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.commands import OptimizeArgs
from profiler_cli.core.options.option import checked
from profiler_cli.core.paths import PathLike, expand_home
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record
from profiler_cli.core.runtimes import DEFAULT_RUNTIMES
from profiler_cli.core.units import PIXELS
from profiler_cli.core.validation import device_names, model_names
from profiler_cli.devices.driver import UnsupportedOptionError, require_times
from profiler_cli.graph.decoders.ports import is_decoder
from profiler_cli.graph.formats.registry import FORMATS
from profiler_cli.measure.timing.executor import DeviceExecutor
from profiler_cli.transform.convert.options import ConversionOptions, reject_unused

_TIME_LIMIT_S = 1800.0
#: Turns cancel most noise, so the finalists need fewer processes than `profile` takes.
_PROCESSES = 3
_NO_DECODERS = (
    "optimize takes no model that generates tokens. To weigh its quantizations, use "
    '"mprof profile MODEL --quantize none,dynamic,int4 --data FILE.txt".'
)


@guard_files()
def optimize(
    model: PathLike,
    output: PathLike,
    data: PathLike | Mapping[str, object] | None,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[OptimizeArgs],
) -> Record:
    """Search for the fastest or smallest variant of a model that meets some budgets, and write it.

    A search that was cut short goes on from its journal in the cache.

    Args:
        model: As for `convert`.
        output: The file to write. With no extension, it gets that of the better format. Beside it
            go the record, as `NAME.mprof.json`, and any calibration, as `NAME.calibration.npz`.
        data: As for `evaluate`. It needs no labels.

    Returns:
        A record whose `optimization.output` is None if nothing met the budgets.

    Raises:
        InputError: The model, the data or an option is at fault, or a budget cannot be checked.
        DeviceError: The device is not there or was lost, or no candidate runs on it.
    """
    given: dict[str, Any] = {**checked(options, OptimizeArgs)}
    deadline = time.monotonic() + given.pop("time_limit_s", _TIME_LIMIT_S)
    (name,), reporter = model_names([model]), Reporter(on_progress)
    destination = Destination.of(expand_home(output))
    request, checker = _parse(name, data, given)
    connection = parse_connection(given, reporter.notify)
    device, *others = device_names(given.get("device", "cpu"))
    if others:
        raise InputError("optimize takes one --device. Run it for each.", option="--device")
    with waiting_at_most(connection.wait_s), contextlib.ExitStack() as stack:
        (file,) = stack.enter_context(open_sources([name], reporter.notify))
        reject_unused(request.variants[0], [file.kind])
        destination.check([*file.source.files, *filter(None, [request.variants[0].weights])])
        (executor,) = stack.enter_context(open_executors([device], connection))
        require_times(executor.device.info, "optimize")
        source = stack.enter_context(file.at(request.shape_request, request.variants[0]))
        reject_unmatched([source], request.shape_request)
        if is_decoder(source.model):
            raise InputError(_NO_DECODERS)
        reject_impossible(checker.budgets, source.result)
        starts = _starts(source, executor, request, checker, given, destination)
        run = SearchRun(source, executor, request, given, reporter, stack)
        return run.finish(starts, checker, deadline, destination)


def _parse(name: str, data: Any, given: Mapping[str, Any]) -> tuple[Request, BudgetChecker]:
    """Return the request for the source itself, which is also the reference of every score."""
    if data is None:
        raise InputError("optimize needs real inputs. Add --data PATH, with or without labels.")
    config = load_eval_config({**given, "data": data, "reference": name})
    assert config
    assert config.dataset
    if config.text:
        raise InputError(_NO_DECODERS)
    settings = config.preprocessing
    if None in config.dataset.shapes.values() and not (settings.stated_pixels or settings.scales):
        raise InputError(
            f"--data {config.dataset.name} holds images. Say how the model wants them scaled, with "
            f"--pixels {'|'.join(PIXELS)} or --preprocess."
        )
    searched = ("runtime", "quantize", "calibration", "keep_float", "pixels")
    kept = {key: value for key, value in given.items() if key not in searched}
    request = parse_request({"processes": _PROCESSES, **kept}, config)
    if request.searches_batch:
        raise InputError("optimize takes one batch size. Give --batch a number.", option="--batch")
    variant = replace(
        request.variants[0], keep_float=tuple(given.get("keep_float", ())), fresh=False
    )
    checker = parse_run_budgets(given, config)
    has_quality = any(budget.metric.needs == "score" for budget in checker.budgets)
    if config.dataset.label_kind == "values" and not (has_quality or given.get("metric")):
        raise InputError(
            "The labels need a metric. Add --metric mse, top1 or miou, or to go by the source "
            "alone, --metric cosine.",
            option="--metric",
        )
    if any(budget.name == "agreement" for budget in checker.budgets):
        config = replace(config, asks_for_agreement=True)
    return replace(request, variants=(variant,), eval_config=config), checker


def _starts(
    source: LoadedModel,
    executor: DeviceExecutor,
    request: Request,
    checker: BudgetChecker,
    given: Mapping[str, Any],
    destination: Destination,
) -> list[Start]:
    """List the whole quantizations on each runtime and back end, the source's own runtime first."""
    named = [FORMATS[n].runtime if n in FORMATS else n for n in given.get("runtime", ())]
    runtimes = named or sorted(DEFAULT_RUNTIMES, key=lambda runtime: runtime != source.runtime)
    formats = {runtime: ConversionOptions.for_runtime(runtime).to for runtime in runtimes}
    suited = [
        r
        for r in runtimes
        if destination.format is None or formats[r] in (destination.format, None)
    ]
    if not suited or (named and suited != runtimes):
        raise InputError(f"-o names a {destination.format} file, which --runtime does not take.")
    sizes = [budget.limit for budget in checker.budgets if budget.name in ("size", "flash")]
    wishes = Wishes(
        given.get("quantize", ()), given.get("goal", "latency"), min(sizes, default=None)
    )
    found, errors = list[Start](), []
    for runtime in suited:
        try:
            for backend in candidates.backends(executor.device, runtime, request.backends):
                found += candidates.starting_points(
                    SearchCandidate(runtime, backend), source, executor.device, wishes
                )
        except UnsupportedOptionError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found

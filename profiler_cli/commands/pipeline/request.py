"""Check the options of the API and of sweep configs, and put them in the library's own terms."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from profiler_cli.analysis.budgets import BudgetChecker, parse_acceptance, parse_budget
from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Method
from profiler_cli.core.scheduler_address import Scheduler, checked
from profiler_cli.core.text import as_text
from profiler_cli.core.units import PIXELS
from profiler_cli.core.validation import (
    Texts,
    choice,
    duration,
    listed,
    model_names,
    switches,
    whole,
)
from profiler_cli.devices.driver import AcceleratorOptions, ConnectionOptions, RequestedBackend
from profiler_cli.graph.ir.dimensions import MAX_VALUES, ShapeRequest
from profiler_cli.transform.convert.options import ConversionOptions, recipes_of

if TYPE_CHECKING:
    from profiler_cli.measure.accuracy.config import Data, EvalConfig, Metric
    from profiler_cli.measure.inputs.random import Array

#: A size, or several that are each a result.
Sizes = int | Sequence[int]

_DEFAULT_PROCESSES = 5
_FEWEST_RUNS_A_PROCESS = 4
_SLICES = 10
_MOST_THREADS = 1024
#: All are read before any is run, and each may take a copy of the model.
_MOST_REQUESTS = 1000
_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True, slots=True)
class Request:
    """What each model is timed under, on each device: every setup at every thread count."""

    #: Empty for each placement's default.
    threads: tuple[int, ...]
    backends: tuple[RequestedBackend, ...]
    method: Method
    #: One for each combination of the batch sizes and the sizes of dimensions.
    requests: tuple[ShapeRequest, ...]
    arrays: "Mapping[str, Array]"
    #: Whether the batch is to be searched for. The request then has 2, to see that it can change.
    searches: bool
    #: The forms in which each model is wanted.
    variants: tuple[ConversionOptions, ...]
    #: What each is scored on, if anything.
    eval_config: "EvalConfig | None"

    @property
    def request(self) -> ShapeRequest:
        """The shapes, for a command that takes one size of each. A list is an InputError."""
        first, *others = self.requests
        if others:
            flag = "--batch" if any(r.batch != first.batch for r in others) else "--dim"
            raise InputError(
                f"{flag} takes one size in this command, so run it for each. Lists are for "
                "inspect, profile, evaluate and estimate."
            )
        return first


def parse_request(
    *,
    threads: int | Sequence[int] | None = None,
    runs: int | None = None,
    warmup: int | None = None,
    processes: int | None = None,
    interval_ms: float | None = None,
    timeout_s: float | None = None,
    duration_s: float | None = None,
    accelerator: str | Sequence[str] | None = None,
    require_accelerator: bool = False,
    provider_options: Mapping[str, object] | None = None,
    transfer: bool = True,
    delegate: PathLike | None = None,
    allow_software_gpu: bool = False,
    energy: bool = True,
    cores: str | Sequence[str] | None = None,
    runner: str | Sequence[str] | None = None,
    seed: int = 0,
    per_op: bool = False,
    max_memory_bytes: int | None = None,
    batch: Sizes | str | None = None,
    dims: Mapping[str, Sizes] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, object] | None = None,
    signature: str | None = None,
    eval_config: "EvalConfig | None" = None,
    **conversion: Any,
) -> Request:
    """Check the options that `profile` documents, or raise InputError."""
    switches(
        require_accelerator=require_accelerator, transfer=transfer, energy=energy, per_op=per_op,
        allow_software_gpu=allow_software_gpu,
    )  # fmt: skip
    given = threads if isinstance(threads, Iterable) else () if threads is None else (threads,)
    counts = tuple(dict.fromkeys(whole("--threads", n, most=_MOST_THREADS) for n in given))
    runs = None if runs is None else whole("--runs", runs)
    processes = None if processes is None else whole("--processes", processes, most=10_000)
    duration_s = duration("--duration", duration_s)
    if runs is not None and duration_s is not None:
        raise InputError("--runs and --duration both say when to stop. Choose one.")
    tuning = _tuning(provider_options, transfer, delegate, allow_software_gpu)
    backends = _setups(runner, accelerator, cores, tuning)
    files = {
        name: as_text(os.fspath(source)) if isinstance(source, (str, os.PathLike)) else None
        for name, source in (inputs or {}).items()
    }
    if max_memory_bytes is not None:
        max_memory_bytes = whole(
            "--max-memory", max_memory_bytes, 2**20, 2**50, what="--max-memory, in bytes,"
        )
    arrays, searches = _arrays(inputs), isinstance(batch, str) and batch == "max"
    method = Method(
        processes=process_count(runs, duration_s, processes),
        runs=runs,
        warmup=None if warmup is None else whole("--warmup", warmup, least=0),
        interval_ms=duration("--interval", interval_ms),
        timeout_s=duration("--timeout", timeout_s),
        seed=whole("--seed", seed, least=0, most=2**63 - 1),
        input_files=files,
        duration_s=duration_s,
        require_accelerator=require_accelerator,
        max_memory_bytes=max_memory_bytes,
        per_op=per_op,
        energy=energy and os.environ.get("MPROF_ENERGY") != "0",
        input_hashes=_hashes(arrays),
        pixels=conversion.get("pixels"),
    )
    request = ShapeRequest(
        shapes={
            name: tuple(whole("--shape", size, least=0, what="A size in --shape") for size in shape)
            for name, shape in (shapes or {}).items()
        },
        data_shapes={name: array.shape for name, array in arrays.items()},
        values={
            name: tuple(array.ravel().tolist())
            for name, array in arrays.items()
            if array.dtype.kind in "biuf" and array.size <= MAX_VALUES
        },
        signature=signature,
        item_shapes=eval_config.item_shapes if eval_config else {},
    )
    variants = recipes_of(
        arrays, searches, eval_config.rules if eval_config else None, **conversion
    )
    requests = _requests(request, 2 if searches else batch, dims or {})
    return Request(counts, backends, method, requests, arrays, searches, variants, eval_config)


#: The options that `load_eval_config` takes. It takes `pixels` too, and so does `parse_request`.
EXAM_OPTIONS = ("data", "metric", "preprocess", "limit", "reference")


def load_eval_config(
    data: "Data | None" = None,
    metric: "Metric | Sequence[Metric] | None" = None,
    preprocess: PathLike | None = None,
    limit: int | None = None,
    reference: PathLike | None = None,
    pixels: str | None = None,
) -> "EvalConfig | None":
    """Check the options that `evaluate` documents, and open the data."""
    if data is None and reference is None:
        idle = {"--metric": metric or None, "--preprocess": preprocess, "--limit": limit}
        if flag := next((flag for flag, value in idle.items() if value is not None), None):
            raise InputError(
                f"{flag} needs something to score on. Add --data or --reference.", option=flag
            )
        return None
    from profiler_cli.measure.accuracy.config import open_exam

    if not isinstance(preprocess or "", (str, os.PathLike)):
        raise InputError(f"preprocess is the path of a YAML file, and not {preprocess!r:.60}.")
    given = metric if isinstance(metric, (list, tuple)) else [metric] if metric else []
    return open_exam(
        data,
        [name for each in given for name in ([each] if callable(each) else listed(str(each)))],
        None if preprocess is None else Path(preprocess).expanduser(),
        pixels and choice("--pixels", pixels, PIXELS),
        None if limit is None else whole("--limit", limit),
        None if reference is None else model_names(reference)[0],
    )


def fixed_settings_of(
    batch: int | None,
    dims: Mapping[str, int] | None,
    shapes: Mapping[str, Sequence[int]] | None,
    inputs: Mapping[str, object] | None,
    signature: str | None,
) -> Request:
    """Check the options of a command that takes one model at one shape."""
    settings = parse_request(
        batch=batch, dims=dims, shapes=shapes, inputs=inputs, signature=signature
    )
    if settings.searches:
        raise InputError(
            '--batch max takes timing the model. Give a number, or use "mprof profile".'
        )
    return settings


def judge_of(budgets: Texts, accept: Texts, own: Collection[str] = ()) -> BudgetChecker:
    """Check budgets, written as on the command line. `own` names the user's own metrics."""
    limits = _parsed("--budget", partial(parse_budget, own=own), budgets)
    return BudgetChecker(limits, _parsed("--accept", parse_acceptance, accept))


def judge_for(eval_config: "EvalConfig | None", budgets: Texts, accept: Texts) -> BudgetChecker:
    """Check budgets, and that nothing is run in vain for a score that is not asked for."""
    judge = judge_of(budgets, accept, eval_config.own_metrics if eval_config else ())
    for budget in judge.budgets:
        if budget.figure.is_quality:
            check_scored(
                f"--budget {budget.name}", budget.name, [eval_config] if eval_config else []
            )
    return judge


def check_scored(what: str, figure: str, eval_configs: "Sequence[EvalConfig]") -> None:
    """Refuse something that goes by a score which no exam gives."""
    if not any(eval_config.gives(figure) for eval_config in eval_configs):
        is_likeness = figure in ("agreement", "snr_db")
        lack = "--reference" if is_likeness else f"--metric {figure}" if eval_configs else "--data"
        raise InputError(f"{what} needs the model to be scored. Add {lack}.")


def access_of(
    trust: bool,
    wait_s: float | None,
    notify: Notify,
    yes: bool = False,
    scheduler: str | Scheduler | None = None,
) -> ConnectionOptions:
    """Check how devices may be reached. A wait may be 0."""
    switches(trust=trust, yes=yes)
    if scheduler is not None:
        scheduler = checked(scheduler if isinstance(scheduler, Scheduler) else Scheduler(scheduler))
    return ConnectionOptions(
        trust, wait_s and duration("--wait", wait_s), notify, yes, scheduler=scheduler
    )


def _requests(
    request: ShapeRequest, batch: Sizes | str | None, dims: Mapping[str, Sizes]
) -> tuple[ShapeRequest, ...]:
    batches: Sequence[int | None] = [None] if batch is None else _sizes("--batch", batch, least=1)
    # A size of 0 has a use: a decoder's first step has an empty cache.
    lists = [_sizes("--dim", given, 0, f"--dim {name}") for name, given in dims.items()]
    if (count := len(batches) * math.prod(map(len, lists))) > _MOST_REQUESTS:
        raise InputError(
            f"--batch and --dim give {count:,} combinations, and the limit is {_MOST_REQUESTS:,}. "
            'For more, use "mprof sweep".'
        )
    return tuple(
        replace(request, batch=size, dims=dict(zip(dims, sizes, strict=True)))
        for sizes in product(*lists)
        for size in batches
    )


def _sizes(flag: str, given: Sizes | str, least: int, what: str = "") -> list[int]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    items = list(given) if is_list and getattr(given, "ndim", 1) else [given]  # type: ignore[arg-type]
    if not items:
        raise InputError(f"The list for {what or flag} is empty. Give a size.")
    return list(dict.fromkeys(whole(flag, size, least=least, what=what) for size in items))


def _tuning(
    options: Mapping[str, object] | None, transfer: bool, delegate: PathLike | None, software: bool
) -> AcceleratorOptions:
    if not isinstance(options or {}, Mapping):
        raise InputError(f"provider_options maps names to values, and is not {options!r}.")
    if "device_id" in (options or {}):
        raise InputError("Choose a GPU with --device, as in cuda:1, and not with device_id.")
    texts = {k: int(v) if isinstance(v, bool) else v for k, v in (options or {}).items()}
    library = None if delegate is None else os.fspath(delegate)
    # A bare name that is no file here is left for the system's loader to find.
    if library is not None and (path := Path(library).expanduser()).is_file():
        library = str(path.absolute())
    elif library is not None and (not library or path.name != library):
        raise InputError(
            f"--delegate {library} is not a file. Check the path.", option="--delegate"
        )
    return AcceleratorOptions(
        tuple((str(k), str(v)) for k, v in texts.items()), transfer, library, software
    )


def process_count(runs: int | None, duration_s: float | None, wanted: int | None) -> int:
    """Use five processes unless told otherwise, and fewer when there are few runs to share."""
    if duration_s is not None:
        return wanted or max(2, min(_SLICES, int(duration_s)))
    if runs is None:
        return wanted or _DEFAULT_PROCESSES
    return min(runs, wanted or max(1, min(_DEFAULT_PROCESSES, runs // _FEWEST_RUNS_A_PROCESS)))


def _setups(
    runner: Texts, accelerator: Texts, cores: Texts, tuning: AcceleratorOptions
) -> tuple[RequestedBackend, ...]:
    named = _choices("--accelerator", accelerator) or ["delegate"] * bool(tuning.delegate)
    grid = product(
        _choices("--runner", runner) or (None,),
        named or ["cpu"],
        _choices("--cores", cores) or (None,),
    )
    return tuple(RequestedBackend(*each, bool(named), tuning) for each in grid)


def _choices(what: str, given: str | Sequence[str] | None) -> list[str]:
    names = [] if given is None else given if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{what} takes text, as on the command line, and not {given!r}.")
    return list(dict.fromkeys(str(name).strip().lower() for name in names))


def _parsed(
    what: str, parse: Callable[[str], _Parsed], given: str | Sequence[str] | None
) -> list[_Parsed]:
    try:
        return list(dict.fromkeys(map(parse, _choices(what, given))))
    except ValueError as error:
        raise InputError(f"{what}: {error}") from error


def _arrays(inputs: Mapping[str, object] | None) -> "dict[str, Array]":
    if not inputs:
        return {}
    from profiler_cli.measure.inputs.user_arrays import load_arrays

    return load_arrays(inputs)


def _hashes(arrays: "Mapping[str, Array]") -> dict[str, str]:
    if not arrays:
        return {}
    from profiler_cli.measure.inputs.user_arrays import hash_array

    return {name: hash_array(array) for name, array in arrays.items()}

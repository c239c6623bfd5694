"""Turn checked options into a `Request`, budgets, an `EvalConfig` and connection options."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import product
from typing import TYPE_CHECKING, Any, TypeVar

from profiler_cli.analysis.budgets import BudgetChecker, parse_acceptance, parse_budget
from profiler_cli.core import scheduler_address
from profiler_cli.core.errors import InputError
from profiler_cli.core.options.option import options_in, pick
from profiler_cli.core.options.shared import OPTIONS, GenerationArgs, ShapeArgs, Sizes
from profiler_cli.core.paths import expand_home
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Method, Result
from profiler_cli.core.scheduler_address import Scheduler
from profiler_cli.core.text import as_text
from profiler_cli.core.validation import counts, listed, model_names, whole
from profiler_cli.devices.driver import AcceleratorOptions, ConnectionOptions, RequestedBackend
from profiler_cli.graph.ir.dimensions import MAX_VALUES, ShapeRequest, TokenRequest
from profiler_cli.transform.convert.options import ConversionOptions, parse_variants

if TYPE_CHECKING:
    from profiler_cli.measure.accuracy.config import EvalConfig
    from profiler_cli.measure.inputs.random import Array


_DEFAULT_PROCESSES = 5
_MIN_RUNS_PER_PROCESS = 4
_MAX_SUSTAINED_PROCESSES = 10
#: The model is read at every shape before anything runs, and each shape may need a copy.
_MAX_REQUESTS = 1000
_Parsed = TypeVar("_Parsed")


@dataclass(frozen=True, slots=True)
class Request:
    """What the user asked for. Each variant runs at each shape, backend and thread count."""

    #: Empty for each backend's default.
    threads: tuple[int, ...]
    backends: tuple[RequestedBackend, ...]
    method: Method
    #: One for each combination of the batch sizes and the sizes of dimensions.
    shape_requests: tuple[ShapeRequest, ...]
    arrays: "Mapping[str, Array]"
    #: `--batch max`. The model is then first read at batch 2, to see that its batch can change.
    searches_batch: bool
    variants: tuple[ConversionOptions, ...]
    #: What the models are scored on, if anything.
    eval_config: "EvalConfig | None"

    @property
    def shape_request(self) -> ShapeRequest:
        """The shapes, for a command that takes one size of each. A list is an InputError."""
        first, *others = self.shape_requests
        if others:
            flag = "--batch" if any(r.batch != first.batch for r in others) else "--dim"
            flag = "--context" if any(r.tokens != first.tokens for r in others) else flag
            raise InputError(
                f"{flag} takes one size in this command, so run it for each. Lists are for "
                "inspect, profile, evaluate and estimate."
            )
        return first


def parse_request(
    options: Mapping[str, Any], eval_config: "EvalConfig | None" = None, is_one_call: bool = False
) -> Request:
    """Check that some options go together, or raise InputError. Each has passed `checked`.

    `is_one_call` is for a command that takes even a decoder as one call.
    """
    if "audio_ms" in options and "sample_rate" in options:
        raise InputError(
            "--audio is for a model that consumes audio, and --sample-rate for one that produces "
            "it. Choose one."
        )
    if "runs" in options and "duration_s" in options:
        raise InputError("--runs and --duration both say when to stop. Choose one.")
    if "target_ci" in options and "duration_s" in options:
        raise InputError("--target-ci and --duration both say when to stop. Choose one.")
    arrays = _load_arrays(options.get("inputs"))
    batch = options.get("batch")
    searches_batch = isinstance(batch, str) and batch == "max"
    shapes = ShapeRequest(
        shapes={
            name: tuple(whole("--shape", size, minimum=0) for size in shape)
            for name, shape in options.get("shapes", {}).items()
        },
        data_shapes={name: array.shape for name, array in arrays.items()},
        values={
            name: tuple(array.ravel().tolist())
            for name, array in arrays.items()
            if array.dtype.kind in "biuf" and array.size <= MAX_VALUES
        },
        signature=options.get("signature"),
        item_shapes=eval_config.item_shapes if eval_config else {},
        carry=_carry(options.get("carry")),
    )
    tokens = _tokens(options, is_one_call or bool(eval_config and not eval_config.text))
    sized = _requests(shapes, 2 if searches_batch else batch, options.get("dims", {}), tokens)
    return Request(
        threads=tuple(options.get("threads", ())),
        backends=_backends(options),
        method=_method(options, arrays),
        shape_requests=sized,
        arrays=arrays,
        searches_batch=searches_batch,
        variants=parse_variants(
            options,
            arrays,
            searches_batch,
            eval_config.preprocessing if eval_config else None,
            shapes.carry,
        ),
        eval_config=eval_config,
    )


def parse_shapes(options: Mapping[str, Any]) -> Request:
    """Check the shape options of a command that takes one model at one shape."""
    request = parse_request(pick(options, ShapeArgs), is_one_call=True)
    if request.searches_batch:
        raise InputError('--batch max needs timings. Give a number, or use "mprof profile".')
    return request


def load_eval_config(options: Mapping[str, Any]) -> "EvalConfig | None":
    """Open the data and the metrics that the options name, if they name any."""
    if "data" not in options and "reference" not in options:
        for name in ("metric", "preprocess", "limit", "perplexity_rule"):
            if options.get(name):
                flag = OPTIONS[name].flag
                raise InputError(f"{flag} needs something to score on. Add --data or --reference.")
        return None
    from profiler_cli.measure.accuracy.config import open_eval_config

    metric, preprocess, reference = map(options.get, ("metric", "preprocess", "reference"))
    if not isinstance(preprocess or "", (str, os.PathLike)):
        raise InputError(f"preprocess is the path of a YAML file, and not {preprocess!r:.60}.")
    given = metric if isinstance(metric, (list, tuple)) else [metric] if metric else []
    return open_eval_config(
        options.get("data"),
        [name for each in given for name in ([each] if callable(each) else listed(str(each)))],
        None if preprocess is None else expand_home(preprocess),
        options.get("pixels"),
        options.get("limit"),
        None if reference is None else model_names(reference)[0],
        options.get("perplexity_rule"),
    )


def parse_budgets(
    options: Mapping[str, Any], custom_metrics: Collection[str] = ()
) -> BudgetChecker:
    """Read `budgets` and `accept`. A budget may be for one of the user's own metrics."""
    parse = partial(parse_budget, custom=custom_metrics)
    limits = _parsed("--budget", parse, options.get("budgets", ()))
    return BudgetChecker(limits, _parsed("--accept", parse_acceptance, options.get("accept", ())))


def parse_run_budgets(
    options: Mapping[str, Any], eval_config: "EvalConfig | None"
) -> BudgetChecker:
    """Read the budgets for a run, and reject one on a score that the run would not give."""
    checker = parse_budgets(options, eval_config.custom_metrics if eval_config else ())
    for budget in checker.budgets:
        if budget.metric.needs == "score":
            configs = [eval_config] if eval_config else []
            require_score(f"--budget {budget.name}", budget.name, configs)
    return checker


def require_score(what: str, metric: str, eval_configs: "Sequence[EvalConfig]") -> None:
    """Raise InputError if `what` needs a metric that none of the configs gives."""
    if any(config.gives(metric) for config in eval_configs):
        return
    if metric == "perplexity" or (metric == "kl" and not any(c.text for c in eval_configs)):
        missing = "--data FILE.txt and --reference" if metric == "kl" else "--data FILE.txt"
    elif metric in ("agreement", "cosine", "snr_db", "kl"):
        missing = "--reference"
    else:
        missing = f"--metric {metric}" if eval_configs else "--data"
    raise InputError(f"{what} needs the model to be scored. Add {missing}.")


def parse_connection(options: Mapping[str, Any], notify: Notify) -> ConnectionOptions:
    """Return how devices may be reached."""
    lab = options.get("scheduler")
    if lab is not None:
        lab = scheduler_address.checked(lab if isinstance(lab, Scheduler) else Scheduler(lab))
    trust, may_flash = options.get("trust", False), options.get("yes", False)
    if (emulate := options.get("emulate", False)) and lab:
        raise InputError("--emulate runs on this machine, and needs no lab. Drop --scheduler.")
    wait_s = options.get("wait_s")
    return ConnectionOptions(trust, wait_s, notify, may_flash, scheduler=lab, emulate=emulate)


def labelled(result: Result, options: Mapping[str, Any]) -> Result:
    """Give a new result the run's `--label`."""
    return replace(result, label=options.get("label") or None)


def _method(options: Mapping[str, Any], arrays: "Mapping[str, Array]") -> Method:
    """Return the record's `method`, which takes each option that has the name of a field."""
    given = {each.name: options[each.name] for each in fields(Method) if each.name in options}
    given["processes"] = process_count(*map(options.get, ("runs", "duration_s", "processes")))
    given["energy"] = options.get("energy", True) and os.environ.get("MPROF_ENERGY") != "0"
    given["interleave"] = options.get("interleave", True)
    files = {
        name: as_text(os.fspath(source)) if isinstance(source, (str, os.PathLike)) else None
        for name, source in options.get("inputs", {}).items()
    }
    return Method(**given, input_files=files, input_hashes=_hashes(arrays))


def _carry(given: object) -> dict[str, str] | None:
    """Read OUTPUT=INPUT pairs. "none" gives no pairs, and no option at all gives None."""
    if isinstance(given, Mapping):
        return {str(output): str(name) for output, name in given.items()}
    texts = listed(given if isinstance(given, (str, list, tuple)) or given is None else str(given))
    if not texts or [text.lower() for text in texts] == ["none"]:
        return {} if texts else None
    pairs: dict[str, str] = {}
    for text in texts:
        output, _, name = map(str.strip, text.partition("="))
        if not (output and name):
            message = f'--carry "{text}" is not OUTPUT=INPUT, as in stateN=state.'
            raise InputError(message, option="--carry")
        if output in pairs or name in pairs.values():
            raise InputError(f'--carry "{text}" repeats the output or the input of another pair.')
        pairs[output] = name
    return pairs


def _tokens(options: Mapping[str, Any], is_one_call: bool) -> list[TokenRequest | None]:
    """Return each combination of the token counts."""
    lists = {name: options[name] for name in options_in(GenerationArgs) if name in options}
    if empty := [name for name, sizes in lists.items() if not sizes]:
        raise InputError(f"The list for --{empty[0]} is empty. Give a size.")
    if is_one_call and lists:
        raise InputError(
            f"--{next(iter(lists))} is for a generation. It does not go with --training, or with "
            "scoring on anything but a text."
        )
    if is_one_call:
        return [None]
    if math.prod(map(len, lists.values())) > _MAX_REQUESTS:
        raise InputError(f"The token counts give over {_MAX_REQUESTS:,} combinations, the limit.")
    combinations = product(*lists.values())
    return [TokenRequest(**dict(zip(lists, sizes, strict=True))) for sizes in combinations]


def _requests(
    request: ShapeRequest,
    batch: Sizes | str | None,
    dims: Mapping[str, Sizes],
    tokens: Sequence[TokenRequest | None],
) -> tuple[ShapeRequest, ...]:
    batches: Sequence[int | None] = [None] if batch is None else _sizes("--batch", batch, minimum=1)
    # A size of 0 has a use: a decoder's first step has an empty cache.
    lists = [_sizes(f"--dim {name}", given, minimum=0) for name, given in dims.items()]
    if (count := len(batches) * len(tokens) * math.prod(map(len, lists))) > _MAX_REQUESTS:
        raise InputError(
            f"--batch and --dim give {count:,} combinations, and the limit is {_MAX_REQUESTS:,}. "
            'For more, use "mprof sweep".'
        )
    return tuple(
        replace(request, batch=size, dims=dict(zip(dims, sizes, strict=True)), tokens=counts)
        for counts in tokens
        for sizes in product(*lists)
        for size in batches
    )


def _sizes(flag: str, given: Sizes | str, minimum: int) -> list[int]:
    if sizes := counts(flag, given, minimum):
        return sizes
    raise InputError(f"The list for {flag} is empty. Give a size.", option=flag)


def _accelerator_options(options: Mapping[str, Any]) -> AcceleratorOptions:
    provider = options.get("provider_options", {})
    if "device_id" in provider:
        raise InputError("Choose a GPU with --device, as in cuda:1, and not with device_id.")
    texts = ((str(k), str(int(v) if isinstance(v, bool) else v)) for k, v in provider.items())
    library = os.fspath(options["delegate"]) if "delegate" in options else None
    # A bare name that is no file here is left for the system's loader to find.
    if library is not None and os.path.isfile(path := expand_home(library)):  # noqa: PTH113
        library = str(path.absolute())
    elif library is not None and (not library or path.name != library):
        raise InputError(
            f"--delegate {library} is not a file. Check the path.", option="--delegate"
        )
    transfer, software = options.get("transfer", True), options.get("allow_software_gpu", False)
    return AcceleratorOptions(tuple(texts), transfer, library, software)


def process_count(runs: int | None, duration_s: float | None, wanted: int | None) -> int:
    """Return `wanted`, or by default five, or fewer when there are too few runs to split."""
    if duration_s is not None:
        return wanted or max(2, min(_MAX_SUSTAINED_PROCESSES, int(duration_s)))
    if runs is None:
        return wanted or _DEFAULT_PROCESSES
    return min(runs, wanted or max(1, min(_DEFAULT_PROCESSES, runs // _MIN_RUNS_PER_PROCESS)))


def _backends(options: Mapping[str, Any]) -> tuple[RequestedBackend, ...]:
    accelerator_options = _accelerator_options(options)
    named = options.get("accelerator") or (["delegate"] if accelerator_options.delegate else [])
    runners, cores = options.get("runner") or [None], options.get("cores") or [None]
    grid = product(runners, named or ["cpu"], cores)
    return tuple(RequestedBackend(*each, bool(named), accelerator_options) for each in grid)


def _parsed(flag: str, parse: Callable[[str], _Parsed], texts: Iterable[str]) -> list[_Parsed]:
    try:
        return list(dict.fromkeys(map(parse, texts)))
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from error


def _load_arrays(inputs: Mapping[str, object] | None) -> "dict[str, Array]":
    if not inputs:
        return {}
    from profiler_cli.measure.inputs.user_arrays import load_arrays

    return load_arrays(inputs)


def _hashes(arrays: "Mapping[str, Array]") -> dict[str, str]:
    if not arrays:
        return {}
    from profiler_cli.measure.inputs.user_arrays import hash_array

    return {name: hash_array(array) for name, array in arrays.items()}

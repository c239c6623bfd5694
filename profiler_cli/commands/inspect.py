"""`inspect`: count what models cost, without running them."""

from collections.abc import Callable
from itertools import product
from typing import Unpack

from profiler_cli.commands.pipeline.load import load_models, reject_uncountable
from profiler_cli.commands.pipeline.request import labelled, parse_budgets, parse_request
from profiler_cli.core.errors import InputError
from profiler_cli.core.options.commands import InspectArgs
from profiler_cli.core.options.option import checked
from profiler_cli.core.options.shared import Paths
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record
from profiler_cli.core.validation import model_names


def inspect(
    model: Paths,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[InspectArgs],
) -> Record:
    """Work out what models cost. A model is run only to verify its conversion or rewrite.

    Args:
        model: An ONNX, TFLite or GGUF file, `hf:OWNER/REPO`, `example:mobilenet`, `example:kws`,
            any source of `convert`, or a list of them. A MediaPipe bundle stands for each of its
            models.
        on_progress: Called when a slow step starts.

    Returns:
        A record with one result for each variant of each model, at each size.

    Raises:
        InputError: A model cannot be read, or an option does not suit it.
    """
    options = checked(options, InspectArgs)
    request, checker = parse_request(options), parse_budgets(options)
    needs_run = [f"--budget {b.name}" for b in checker.budgets if b.metric.needs != "model"]
    if request.searches_batch or needs_run:
        flag = "--batch max" if request.searches_batch else needs_run[0]
        raise InputError(f'{flag} needs the model to be run. Use "mprof profile".')
    notify, read_weights = Reporter(on_progress).notify, options.get("read_weights", False)
    variants = list(product(model_names(model), request.variants))
    with load_models(
        variants, request.shape_requests, notify, needs_weights=read_weights
    ) as models:
        reject_uncountable(loaded.file for loaded in models)
        results = (each.with_weights(notify) if read_weights else each.result for each in models)
        return Record(results=tuple(checker.with_verdicts(labelled(r, options)) for r in results))

"""`inspect`: count what models cost, without running them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record
from profiler_cli.core.validation import model_names, switches


def inspect(
    model: PathLike | Sequence[PathLike],
    *,
    batch: int | Sequence[int] | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, object] | None = None,
    signature: str | None = None,
    budgets: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    runtime: str | Sequence[str] | None = None,
    quantize: str | Sequence[str] | None = None,
    read_weights: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    **conversion: Any,
) -> Record:
    """Work out what models cost. Only one that is rewritten or converted is run, to check it.

    Args:
        model: An ONNX or TFLite file, `example:mobilenet`, `example:kws`, any source of `convert`,
            or a list of them. A MediaPipe bundle stands for each of its models.
        batch: The batch size, or a list. A model with a fixed one is rewritten, as for `shapes`.
        dims: A size or a list for each named dimension, such as `{"sequence_length": [64, 128]}`.
        shapes: Whole shapes, by input name. The empty name stands for a model's only input.
        inputs: Arrays or `.npy` files, by input name. Here they only give their shapes.
        signature: The TFLite signature to use, when a file has several.
        budgets: Limits as on the command line, such as `["macs=300M", "size=5MB"]`.
        accept: What may pass a budget all the same: `partial`, `defaults`, `generated` or
            `unmeasured`.
        runtime: `onnxruntime`, `litert` or `openvino`, or a list. A model is converted for each
            as needed.
        quantize: `none`, `fp16`, `dynamic` or `int8`, or a list.
        read_weights: Add `weights` to each result: sparsity, compressed size, and the MACs left
            when zeros are skipped.
        on_progress: Called when a slow step starts.
        conversion: `calibration`, `weights`, `trust` and the like, as for `convert`.

    Returns:
        A record with one result for each model in each form, at each size.

    Raises:
        InputError: A model cannot be read, or an option does not suit it.
    """
    from profiler_cli.commands.pipeline import request as arguments
    from profiler_cli.commands.pipeline.load import load_models, refuse_uncountable

    settings = arguments.parse_request(
        batch=batch, dims=dims, shapes=shapes, inputs=inputs, signature=signature,
        runtime=runtime, quantize=quantize, **conversion,
    )  # fmt: skip
    switches(read_weights=read_weights)
    judge = arguments.judge_of(budgets, accept)
    timed = ["--batch max"] * settings.searches
    timed += (f"--budget {budget.name}" for budget in judge.budgets if budget.needs_device)
    if timed:
        raise InputError(f'{timed[0]} takes running the model. Use "mprof profile".')
    notify = Reporter(on_progress).notify
    forms = list(product(model_names(model), settings.variants))
    with load_models(forms, settings.requests, notify, needs_weights=read_weights) as loaded_models:
        refuse_uncountable(loaded.file for loaded in loaded_models)
        results = (
            each.with_weights(notify) if read_weights else each.result for each in loaded_models
        )
        return Record(results=tuple(map(judge.judged, results)))

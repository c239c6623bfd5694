"""Estimate without the device, and calibrate a device for that."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from profiler_cli.core.errors import InputError
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record
from profiler_cli.core.validation import (
    choice,
    device_names,
    model_names,
    switches,
)

_PRECISIONS = {"float32": "float32", "float16": "float16", "bfloat16": "bfloat16"}
_PRECISIONS |= {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
_FOR_MEASURING = ("runs", "warmup", "processes", "timeout_s", "allow_software_gpu")


def estimate(
    model: PathLike | Sequence[PathLike],
    *,
    device: PathLike | Sequence[PathLike],
    accelerator: str | Sequence[str] | None = None,
    threads: int | Sequence[int] | None = None,
    precision: str | None = None,
    measure: bool = False,
    budgets: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    wait_s: float | None = None,
    trust: bool = False,
    yes: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Record:
    """Estimate the time of an inference, or of a step of training, from device files.

    Args:
        model: As for `inspect`, and so are `budgets` and `accept`.
        device: The name or the path of a device file, or a list of them.
        accelerator: `cpu`, `gpu` or `npu`, or a list. The default is the file's first.
        threads: A count or a list, for a CPU. The default is the calibration's, or `profile`'s.
        precision: `float16`, `bfloat16` or `float32` in place of the model's floats. It takes the
            data sheet, and not a calibration.
        measure: Time each layer on the device too, with `wait_s`, `trust` and `yes`.
        options: Those of `inspect` for shapes and conversion; with `measure`, `runs`, `warmup`,
            `processes`, `timeout_s` and `allow_software_gpu`; and `training=True` with `optimizer`,
            `samples`, `compute_share`, `workers`, `scaling`, `exchange`, `network`,
            `network_share` and `assign`, which take what their [flags](training.md) do.

    Returns:
        A record with one result for each model, form, device and setting. Under `measure`, its
        measurement comes after each.

    Raises:
        InputError: A model or a device file cannot be read, or has no figures for a setting.
        DeviceError: A device that is to be measured is missing.
    """
    from profiler_cli.analysis.estimate.training.options import OPTIONS, parse_training_options
    from profiler_cli.commands.estimate.run import Estimator
    from profiler_cli.commands.estimate.sources import describe_all
    from profiler_cli.commands.pipeline import request as arguments
    from profiler_cli.commands.pipeline.load import load_models, refuse_uncountable
    from profiler_cli.core.locks import waiting_at_most

    switches(measure=measure, training=options.get("training"))
    plan = parse_training_options(
        **{name: options.pop(name) for name in OPTIONS if name in options}
    )
    if str(precision).lower() == "int8":
        raise InputError("--precision is for floats. For int8, use --quantize int8.")
    dtype = precision and _PRECISIONS[choice("--precision", precision, _PRECISIONS)]
    if measure and (plan or dtype):
        raise InputError(
            f"--measure cannot time --{'training' if plan else 'precision'}. Drop one."
        )
    if idle := [name for name in _FOR_MEASURING if name in options and not measure]:
        raise InputError(f"--{idle[0].removesuffix('_s').replace('_', '-')} needs --measure.")
    settings = arguments.parse_request(
        accelerator=accelerator, threads=threads, trust=trust, **options
    )
    if settings.searches:
        raise InputError("--batch max takes timing the model. --training gives the largest batch.")
    judge, reporter = arguments.judge_for(None, budgets, accept), Reporter(on_progress)
    access = arguments.access_of(trust, wait_s, reporter.notify, yes) if measure else None
    devices = describe_all(device_names(device))
    forms = list(product(model_names(model), settings.variants))
    with (
        waiting_at_most(access.wait_s if access else None),
        load_models(
            forms, settings.requests, reporter.notify, needs_weights=measure
        ) as loaded_models,
    ):
        refuse_uncountable(loaded.file for loaded in loaded_models)
        found = Estimator(settings, dtype, plan, access, reporter.advance).run(
            loaded_models, devices
        )
        return Record(results=tuple(map(judge.judged, found)))

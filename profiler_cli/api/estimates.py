"""Estimate without the device, and calibrate a device for that."""

from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from profiler_cli.api.progress import Progress, Reporter
from profiler_cli.api.records import PathLike
from profiler_cli.checks import choice, choices, duration, switches
from profiler_cli.errors import InputError
from profiler_cli.file_guard import guard_files
from profiler_cli.record import Record

_CALIBRATION_S = 240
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
    from profiler_cli import arguments
    from profiler_cli.estimating.bases import describe_all
    from profiler_cli.estimating.run import Estimator
    from profiler_cli.estimation.training.plan import OPTIONS, plan_of
    from profiler_cli.locks import waiting_at_most
    from profiler_cli.subjects import open_subjects, refuse_uncountable

    switches(measure=measure, training=options.get("training"))
    plan = plan_of(**{name: options.pop(name) for name in OPTIONS if name in options})
    if str(precision).lower() == "int8":
        raise InputError("--precision is for floats. For int8, use --quantize int8.")
    dtype = precision and _PRECISIONS[choice("--precision", precision, _PRECISIONS)]
    if measure and (plan or dtype):
        raise InputError(
            f"--measure cannot time --{'training' if plan else 'precision'}. Drop one."
        )
    if idle := [name for name in _FOR_MEASURING if name in options and not measure]:
        raise InputError(f"--{idle[0].removesuffix('_s').replace('_', '-')} needs --measure.")
    settings = arguments.settings_of(
        accelerator=accelerator, threads=threads, trust=trust, **options
    )
    if settings.searches:
        raise InputError("--batch max takes timing the model. --training gives the largest batch.")
    judge, reporter = arguments.judge_for(None, budgets, accept), Reporter(on_progress)
    access = arguments.access_of(trust, wait_s, reporter.notify, yes) if measure else None
    devices = describe_all(arguments.device_names(device))
    forms = list(product(arguments.model_names(model), settings.recipes))
    with (
        waiting_at_most(access.wait_s if access else None),
        open_subjects(forms, settings.requests, reporter.notify, needs_weights=measure) as subjects,
    ):
        refuse_uncountable(subject.file for subject in subjects)
        found = Estimator(settings, dtype, plan, access, reporter.advance).run(subjects, devices)
        return Record(results=tuple(map(judge.judged, found)))


def calibrate(
    destination: PathLike,
    *,
    device: PathLike = "cpu",
    time_limit_s: float | None = None,
    runtime: str | Sequence[str] | None = None,
    precision: str | Sequence[str] | None = None,
    threads: int | Sequence[int] | None = None,
    accelerator: str | None = None,
    cores: str | None = None,
    allow_software_gpu: bool = False,
    seed: int = 0,
    wait_s: float | None = None,
    trust: bool = False,
    yes: bool = False,
    force: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Record:
    """Time synthetic networks on a device, and write the device file that `estimate` takes.

    Args:
        destination: The `.yaml` file to write.
        force: Replace a YAML file that mprof did not write.
        device: As for `profile`, and so are the arguments from `threads` to `yes`.
        time_limit_s: The time for all runtimes, types and thread counts. The default is 4 minutes.
        runtime: `onnxruntime`, `litert` or `openvino`, or a list. The default is the first two.
        precision: `float32` or `int8`, or a list. The default is both, and int8 on a board.

    Returns:
        A record with no results, and `calibrations`.

    Raises:
        InputError: An option does not suit the device, or the file cannot be written.
        DeviceError: The device is missing, or too few networks ran on it.
    """
    from profiler_cli import arguments
    from profiler_cli.calibrating.run import FORMS, Calibrator

    path, (name, *more) = Path(destination).expanduser(), arguments.device_names(device)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"-o {path} is no name for a device file. End it with .yaml.")
    switches(force=force)
    with guard_files(force):
        settings = arguments.settings_of(
            threads=threads, accelerator=accelerator, cores=cores, seed=seed,
            allow_software_gpu=allow_software_gpu,
        )  # fmt: skip
        if more or len(settings.setups) > 1:
            raise InputError("calibrate takes one device and one accelerator. Run it for each.")
        reporter = Reporter(on_progress)
        calibrator = Calibrator(
            runtimes=choices("--runtime", runtime, FORMS),
            dtypes=choices("--precision", precision, ("float32", "int8")),
            settings=settings,
            limit_s=duration("--time-limit", time_limit_s) or _CALIBRATION_S,
            access=arguments.access_of(trust, wait_s, reporter.notify, yes),
            on_progress=reporter.advance,
        )
        return Record(results=(), calibrations=calibrator.run(name, path))

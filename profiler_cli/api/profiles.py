"""Count and time models."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any

from profiler_cli.api.progress import Progress, Reporter
from profiler_cli.api.records import PathLike, load_record
from profiler_cli.checks import duration, switches, whole
from profiler_cli.errors import InputError
from profiler_cli.file_guard import guard_files
from profiler_cli.record import Record, Result
from profiler_cli.scheduler import Scheduler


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
    from profiler_cli import arguments
    from profiler_cli.subjects import open_subjects, refuse_uncountable

    settings = arguments.settings_of(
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
    forms = list(product(arguments.model_names(model), settings.recipes))
    with open_subjects(forms, settings.requests, notify, needs_weights=read_weights) as subjects:
        refuse_uncountable(subject.file for subject in subjects)
        results = (each.with_weights(notify) if read_weights else each.result for each in subjects)
        return Record(results=tuple(map(judge.judged, results)))


def profile(
    model: PathLike | Sequence[PathLike],
    *,
    device: PathLike | Sequence[PathLike] = "cpu",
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
    wait_s: float | None = None,
    trust: bool = False,
    yes: bool = False,
    scheduler: str | Scheduler | None = None,
    per_op: bool = False,
    seed: int = 0,
    max_memory_bytes: int | None = None,
    batch: int | Sequence[int] | str | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, object] | None = None,
    signature: str | None = None,
    budgets: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    runtime: str | Sequence[str] | None = None,
    quantize: str | Sequence[str] | None = None,
    data: PathLike | Mapping[str, object] | None = None,
    metric: str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None = None,
    preprocess: PathLike | None = None,
    limit: int | None = None,
    reference: PathLike | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_result: Callable[[Result], None] | None = None,
    **conversion: Any,
) -> Record:
    """Work out what models cost, and time them.

    A run that crashes, hangs or runs out of memory raises nothing: its result has that `status`.

    Args:
        model: As for `inspect`, or an `.ort` file, which is timed and not counted.
        dims: As for `inspect`, and so are `shapes`, `signature`, `budgets`, `accept`,
            `runtime`, `quantize` and `conversion`.
        batch: A size, a list, or `max` to find the largest that runs and the fastest.
        max_memory_bytes: The most that a runner may hold. For `max`, the default is half of what
            is free.
        device: `cpu`, `gpu`, `npu`, `cuda:1`, a phone's or a board's name, or a device file, or a
            list of them.
        threads: A thread count or a list. The default is the physical cores, 4 at most, or a
            phone's performance cores.
        runs: Timed inferences in all. The default is at least 20, and 1 s, in each process.
        warmup: Warm-up inferences in each process. The default is until the timings settle.
        processes: Fresh processes for each result. The default is 5.
        interval_ms: Start an inference this often, as a camera would, and not back to back.
        timeout_s: The longest that one process may take.
        duration_s: Run for so long, to see how the latency drifts with heat.
        accelerator: `cpu`, `gpu`, a provider such as `cuda` or `nnapi`, or a list of them. The
            default is the CPU, or the best that the device `gpu` has.
        require_accelerator: Fail a result whose accelerator leaves any node to the CPU.
        provider_options: Passed on to this machine's accelerator, or to OpenVINO.
        transfer: Whether the time includes the copies to and from a GPU.
        delegate: The library of an external delegate for LiteRT.
        allow_software_gpu: Take a software adapter if there is no other. Its times are `emulated`.
        energy: Measure energy too, where a counter can be read.
        cores: A phone's `big`, `mid` or `little` cores, or numbers such as `0-3`, or a list.
        runner: On a phone, `agent` or a maker's program such as `benchmark_model`, or a list.
        wait_s: The longest wait for what another command is using, and for a phone to be
            authorised, to come back or to cool.
        trust: Run the programs and libraries that a device file names, and a model's own code.
        yes: Flash a board, which erases the firmware on it.
        scheduler: Use the devices of a lab. A `Scheduler` has its certificates too.
        per_op: Time each operator too, in a pass of its own.
        seed: The seed of the generated inputs.
        inputs: Arrays or `.npy` files, by input name, to use in place of generated ones.
        data: Score each result too, as `evaluate` does with `metric`, `preprocess`, `limit` and
            `reference`.
        on_progress: Called a few times a second.
        on_result: Called with each result as it is finished, so that an interrupt loses none.

    Returns:
        A record with one result for each model, form, size, device, setting and thread count.

    Raises:
        InputError: A model cannot be read, or an option does not suit it. Nothing has run.
        DeviceError: No device has that name, two have, it is not ready, or there is no GPU.
    """
    from profiler_cli import arguments
    from profiler_cli.api.grids import run_grid
    from profiler_cli.profiling.grid import profile_all

    exam = arguments.exam_of(data, metric, preprocess, limit, reference, conversion.get("pixels"))
    settings = arguments.settings_of(
        threads=threads, runs=runs, warmup=warmup, processes=processes, interval_ms=interval_ms,
        timeout_s=timeout_s, duration_s=duration_s, accelerator=accelerator,
        require_accelerator=require_accelerator, cores=cores, runner=runner, seed=seed,
        max_memory_bytes=max_memory_bytes, batch=batch, dims=dims, shapes=shapes, inputs=inputs,
        signature=signature, runtime=runtime, quantize=quantize, trust=trust, per_op=per_op,
        provider_options=provider_options, transfer=transfer, delegate=delegate,
        allow_software_gpu=allow_software_gpu, energy=energy, exam=exam,
        **conversion,
    )  # fmt: skip
    judge, reporter = arguments.judge_for(exam, budgets, accept), Reporter(on_progress)
    access = arguments.access_of(trust, wait_s, reporter.notify, yes, scheduler)
    return run_grid(profile_all, model, device, settings, judge, access, reporter, on_result)


def compare(
    a: PathLike | Record,
    b: PathLike | Record,
    *,
    max_slowdown: float | None = None,
    time_limit_s: float | None = None,
    processes: int | None = None,
    allow_mismatch: bool = False,
    budgets: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    wait_s: float | None = None,
    trust: bool = False,
    yes: bool = False,
    scheduler: str | Scheduler | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Any,
) -> Record:
    """Set B against A. Two models are timed in turn, and a model as the other side's record was.

    Args:
        a: A model, a record, a record's file or a sweep's folder. So is `b`.
        max_slowdown: Make it a gate, such as 0.05. Processes are added until it can decide.
        time_limit_s: How long a gate may add them. The default is 5 minutes.
        processes: Fresh processes for each model. The default is 6, or with a gate up to 100.
        allow_mismatch: Take a record from another CPU model, phone, OS build or runtime version,
            and gate on sides that differ in their data, sizes or settings.
        budgets: Limits for B, as for `profile`. So are `accept` and `scheduler`.
        options: Those of `profile` that say where and how to run, and what to score on, with one
            value each. Two values of `runtime` or `quantize` are A's and B's. Of a record with
            several results, `device`, `threads`, `batch` and `dims` pick some.

    Returns:
        A record with `comparisons`, and two results for each.

    Raises:
        InputError: A side cannot be read, or the two may not be compared.
        DeviceError: The device is missing.
    """
    from profiler_cli import arguments
    from profiler_cli.comparisons.run import Comparer
    from profiler_cli.comparisons.sides import Rules
    from profiler_cli.comparisons.stored import stored_pixels
    from profiler_cli.locks import waiting_at_most
    from profiler_cli.measure.budgets import own_scores
    from profiler_cli.report.saved import is_saved_result

    def record_of(side: PathLike | Record) -> Record | None:
        if isinstance(side, Record):
            return side
        return load_record(side) if is_saved_result(Path(side)) else None

    switches(allow_mismatch=allow_mismatch)
    if not isinstance(max_slowdown or 0, Real) or not 0 <= (max_slowdown or 0) < math.inf:
        raise InputError(f"max_slowdown must be a fraction such as 0.05, not {max_slowdown!r}.")
    if time_limit_s is not None and max_slowdown is None:
        raise InputError("--time-limit is for a gate. Add --max-slowdown, or use --processes.")
    rules = Rules(
        max_slowdown,
        duration("--time-limit", time_limit_s),
        None if processes is None else whole("--processes", processes, most=10_000),
        allow_mismatch,
    )
    reporter = Reporter(on_progress)
    access = arguments.access_of(trust, wait_s, reporter.notify, yes, scheduler)
    names = arguments.model_names(["The record" if isinstance(s, Record) else s for s in (a, b)])
    given = {name: value for name, value in options.items() if value is not None}
    asked = {name: given.pop(name) for name in arguments.EXAM_OPTIONS if name in given}
    records = [record_of(a), record_of(b)]
    pixels = given.get("pixels") or (None if "preprocess" in asked else stored_pixels(records))
    exam = arguments.exam_of(**asked, pixels=pixels)
    if records[1] is None:
        judge = arguments.judge_for(exam, budgets, accept)
    else:
        judge = arguments.judge_of(budgets, accept, own_scores(records[1].results))
    given |= {"exam": exam} if exam else {}
    with waiting_at_most(access.wait_s):
        return Comparer(given, rules, judge, access, reporter.advance).run(names, records)


@guard_files()
def sweep(
    config: PathLike,
    folder: PathLike,
    *,
    fresh: bool = False,
    resume: bool = False,
    budgets: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    wait_s: float | None = None,
    trust: bool = False,
    yes: bool = False,
    scheduler: str | Scheduler | None = None,
    python: PathLike | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    on_result: Callable[[Result], None] | None = None,
    **scoring: Any,
) -> Record:
    """Profile every point of a YAML config, or those that an unfinished run left over.

    Devices work side by side, so the callbacks come from several threads, though one at a time.

    Args:
        config: The file.
        folder: Where `results.json` and the journal go.
        fresh: Measure every point anew, and keep the old record beside the new one.
        resume: If the last run had failed points, retry only those, however long ago it was.
        budgets: As for `profile`, on top of the config's. So are `accept`, `wait_s`, `trust`,
            `yes`, `scheduler` and `python`.
        on_result: Called with each new result, once it is saved.
        scoring: `data`, `metric`, `preprocess`, `limit` and `reference`, in place of the config's.

    Returns:
        What `results.json` then holds.

    Raises:
        InputError: The config is at fault, or the folder cannot be written.
    """
    from profiler_cli.sweeps.lanes import Board
    from profiler_cli.sweeps.run import open_command

    switches(fresh=fresh, resume=resume)
    board = Board(lambda *state: on_progress(Progress(*state)) if on_progress else None)
    command = open_command(
        Path(config),
        board,
        fresh,
        resume,
        budgets,
        accept,
        wait_s,
        trust,
        python,
        yes,
        scheduler,
        **scoring,
    )
    return command.run(Path(folder), on_result or (lambda result: None))

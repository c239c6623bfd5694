"""Count and time models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record, Result
from profiler_cli.core.scheduler_address import Scheduler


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
    from profiler_cli.commands.pipeline import request as arguments
    from profiler_cli.commands.pipeline.execute import run_grid
    from profiler_cli.commands.pipeline.plan import profile_all

    eval_config = arguments.load_eval_config(
        data, metric, preprocess, limit, reference, conversion.get("pixels")
    )
    settings = arguments.parse_request(
        threads=threads, runs=runs, warmup=warmup, processes=processes, interval_ms=interval_ms,
        timeout_s=timeout_s, duration_s=duration_s, accelerator=accelerator,
        require_accelerator=require_accelerator, cores=cores, runner=runner, seed=seed,
        max_memory_bytes=max_memory_bytes, batch=batch, dims=dims, shapes=shapes, inputs=inputs,
        signature=signature, runtime=runtime, quantize=quantize, trust=trust, per_op=per_op,
        provider_options=provider_options, transfer=transfer, delegate=delegate,
        allow_software_gpu=allow_software_gpu, energy=energy, eval_config=eval_config,
        **conversion,
    )  # fmt: skip
    judge, reporter = arguments.judge_for(eval_config, budgets, accept), Reporter(on_progress)
    access = arguments.access_of(trust, wait_s, reporter.notify, yes, scheduler)
    return run_grid(profile_all, model, device, settings, judge, access, reporter, on_result)

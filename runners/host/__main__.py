"""Load one model, time it, and print the raw samples."""

import contextlib
import gc
import importlib
import os
import queue
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from .channel import Channel
from .job import Job, parse_job
from .nvidia import DeviceMemory
from .rss import peak_rss_bytes
from .runtime import Runtime, UnsupportedError, classify, describe
from .tensors import Array, read_next, write_tensor
from .timing import Timer
from .turns import Turns


def main() -> int:
    """Run the job on the command line, and return the exit status."""
    job = parse_job(sys.argv[1:])
    channel = Channel.take_standard_output()
    commands: queue.SimpleQueue[str] = queue.SimpleQueue()
    if job.exit_with_stdin or job.turn_ns:
        threading.Thread(target=_read_commands, args=(commands,), daemon=True).start()
    channel.send("start", 1)
    try:
        _run(job, channel, commands)
    except Exception as error:  # every failure is a result, which the host reports
        channel.send("error", classify(error), describe(error))
        return 1
    channel.send("done")
    return 0


def _run(job: Job, channel: Channel, commands: queue.SimpleQueue[str]) -> None:
    if job.model.encode(errors="replace").decode() != job.model:
        raise UnsupportedError(
            "The runtime opens only paths in UTF-8. Rename the model, or its folder."
        )
    memory = DeviceMemory(job.nvidia_uuid)
    try:
        runtime: Runtime = importlib.import_module(_module_for(job), __package__).Engine(job)
    except ImportError as error:
        raise UnsupportedError(
            f'{job.runtime} cannot be imported: {error}. Run "mprof doctor".'
        ) from error
    channel.send("fact", "runtime", runtime.name)
    channel.send("fact", "runtime_version", runtime.version)
    channel.send("fact", "baseline_rss_bytes", peak_rss_bytes())

    start = time.perf_counter_ns()
    infer = runtime.load()
    if job.accelerator not in ("cpu", "delegate") and not job.profile:
        infer()  # a GPU's kernels are compiled or chosen when they first run, and that is loading
    channel.send("load", time.perf_counter_ns() - start)
    memory.note()

    if job.sets:
        _run_sets(job, runtime, channel)
    else:
        gc.disable()  # a collection would land inside some sample
        timer = Timer(infer, job, channel.send)
        timer.first()
        memory.note()
        if job.outputs:
            _write_outputs(job.outputs, runtime.outputs(), channel, "wb")
        if job.turn_ns:
            timer.take_turns(Turns(job, channel, commands.get).wait)
        else:
            timer.measure()
    channel.send("fact", "peak_rss_bytes", peak_rss_bytes())
    if not job.turn_ns:  # in a container, the other runners' memory would count as this one's
        memory.note()
    if not (job.sets or job.profile):
        _report_non_finite(runtime, channel)
    for key, value in ({"peak_device_bytes": memory.peak_bytes} | runtime.finish()).items():
        if value is not None:
            channel.send("fact", key, value)


def _run_sets(job: Job, runtime: Runtime, channel: Channel) -> None:
    assert job.outputs
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(item.path.open("rb")) for item in job.inputs]
        for number in range(job.sets):
            if number and job.reload:
                runtime.load()
            outputs = runtime.run(list(map(read_next, job.inputs, files)))
            _write_outputs(job.outputs, outputs, channel, "ab" if number else "wb")


def _write_outputs(
    folder: Path, outputs: Sequence[Array], channel: Channel, mode: Literal["wb", "ab"]
) -> None:
    for index, array in enumerate(outputs):
        if not hasattr(array, "dtype"):
            raise UnsupportedError(f"Output {index} is a sequence or a map, not a tensor.")
        with (folder / f"output_{index}.bin").open(mode) as file:
            dtype = write_tensor(file, array)
        channel.send("output", index, dtype, "x".join(map(str, array.shape)) or "-")


def _report_non_finite(runtime: Runtime, channel: Channel) -> None:
    """Report NaN and infinity in the outputs. Run last, to stay out of the times and memory."""
    with contextlib.suppress(RuntimeError, ValueError):  # an output of a type that NumPy lacks
        for index, array in enumerate(runtime.outputs()):
            is_float = isinstance(array, np.ndarray) and array.dtype.kind in "fc"
            if is_float and (count := array.size - np.count_nonzero(np.isfinite(array))):
                channel.send("fact", f"non_finite.{index}", count, array.size)


def _module_for(job: Job) -> str:
    if job.profile:
        return f".profilers.of_{job.runtime}"
    is_compiled = job.runtime == "litert" and job.accelerator == "gpu"
    return ".on_litert_gpu" if is_compiled else f".on_{job.runtime}"


def _read_commands(commands: queue.SimpleQueue[str]) -> None:
    """Pass on the host's commands. Exit when it ends, even if an inference hangs here."""
    while command := os.read(0, 64):  # the host writes one at a time, and whole
        commands.put(command.decode().strip())
    os._exit(1)


if __name__ == "__main__":
    # A runtime's destructors can be slow or crash, and by now everything has been reported.
    os._exit(main())

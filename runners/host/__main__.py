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

from . import on_onnxruntime
from .channel import Channel, take_standard_input
from .generation import Generator
from .job import Job, parse_job
from .nvidia import DeviceMemory
from .rss import peak_rss_bytes
from .runtime import Runtime, UnsupportedError, classify, describe
from .stream import Stream
from .tensors import Array, read_next, write_tensor
from .timing import Timer
from .turns import Turns


def main() -> int:
    """Run the job on the command line, and return the exit status."""
    job = parse_job(sys.argv[1:])
    channel = Channel.take_standard_output()
    commands: queue.SimpleQueue[str] = queue.SimpleQueue()
    if job.exit_with_stdin or job.turn_ns:
        reading = take_standard_input(), commands
        threading.Thread(target=_read_commands, args=reading, daemon=True).start()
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

    if not job.sets:
        gc.disable()  # a collection would land inside some sample
    facts: dict[str, object] = {}
    if job.feeds:
        _run_decoder(job, runtime, channel, memory)
    else:
        facts = _run_model(job, runtime, channel, commands, memory)
    facts |= {"peak_device_bytes": memory.peak_bytes} | runtime.finish()
    for key, value in facts.items():
        if value is not None:
            channel.send("fact", key, value)


def _run_model(
    job: Job,
    runtime: Runtime,
    channel: Channel,
    commands: queue.SimpleQueue[str],
    memory: DeviceMemory,
) -> dict[str, object]:
    """Load a model and call it, and return the facts that are still to be sent."""
    start = time.perf_counter_ns()
    infer = runtime.load()
    if job.accelerator not in ("cpu", "delegate", "qnn") and not job.profile:
        infer()  # a GPU's kernels are compiled or chosen when they first run, and that is loading
    channel.send("load", time.perf_counter_ns() - start)
    memory.note()

    stream = Stream(runtime, job) if job.carries or job.count_output is not None else None
    if job.sets:
        _run_sets(job, runtime, stream or runtime, channel)
    else:
        timer = Timer(stream.infer if stream else infer, job, channel.send)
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
        with contextlib.suppress(RuntimeError, ValueError):  # an output of a type that NumPy lacks
            _report_non_finite(runtime.outputs(), channel)
    return stream.facts if stream else {}


def _run_decoder(job: Job, runtime: Runtime, channel: Channel, memory: DeviceMemory) -> None:
    if not isinstance(runtime, on_onnxruntime.Engine):
        raise UnsupportedError("Only onnxruntime generates.")
    start = time.perf_counter_ns()
    decoder = runtime.load_decoder()
    channel.send("load", time.perf_counter_ns() - start)
    generator = Generator(decoder, job, channel)
    if job.sets:
        generator.write_logits()
    elif job.repeat:
        timer = Timer(generator.repeated(), job, channel.send)
        timer.first()
        timer.measure()
    else:
        generator.measure()
    channel.send("fact", "peak_rss_bytes", peak_rss_bytes())
    memory.note()
    _report_non_finite([decoder.logits[-1]], channel)


def _run_sets(job: Job, runtime: Runtime, caller: Runtime | Stream, channel: Channel) -> None:
    assert job.outputs
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(item.path.open("rb")) for item in job.inputs]
        for number in range(job.sets):
            if number and job.reload:
                runtime.load()
            outputs = caller.run(list(map(read_next, job.inputs, files)))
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


def _report_non_finite(outputs: Sequence[Array], channel: Channel) -> None:
    """Report NaN and infinity in the outputs. Run last, to stay out of the times and memory."""
    for index, array in enumerate(outputs):
        is_float = isinstance(array, np.ndarray) and array.dtype.kind in "fc"
        if is_float and (count := array.size - np.count_nonzero(np.isfinite(array))):
            channel.send("fact", f"non_finite.{index}", count, array.size)


def _module_for(job: Job) -> str:
    if job.profile:
        return f".profilers.of_{job.runtime}"
    is_compiled = job.runtime == "litert" and job.accelerator == "gpu"
    return ".on_litert_gpu" if is_compiled else f".on_{job.runtime}"


def _read_commands(pipe: int, commands: queue.SimpleQueue[str]) -> None:
    """Pass on the host's commands. Exit when it ends, even if an inference hangs here."""
    while command := os.read(pipe, 64):  # the host writes one at a time, and whole
        commands.put(command.decode().strip())
    os._exit(1)


if __name__ == "__main__":
    # A runtime's destructors can be slow or crash, and by now everything has been reported.
    os._exit(main())

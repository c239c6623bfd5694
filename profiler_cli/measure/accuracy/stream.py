"""Run a model on many inputs, in as few processes as their size allows."""

import pickle
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import RequestedBackend
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import DatasetScenario
from profiler_cli.graph.ir.carry import Carry
from profiler_cli.graph.ir.model import Model
from profiler_cli.measure.accuracy.outputs import RunError, read_tensor
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.workload import make_workload, write_elements
from profiler_cli.measure.timing.batch_search import memory_limit
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor

#: The limits of one process. Its inputs and outputs are files, both here and on a phone.
_MAX_BYTES, _MAX_SETS = 128 << 20, 8192
#: The agent leaks a model's memory each time that it reloads the model.
_MAX_RELOADS = 32
_PROGRESS_INTERVAL_S = 0.1


class InferenceStream:
    """Runs one model on one device over a stream of inputs, in as many processes as needed."""

    def __init__(
        self,
        executor: DeviceExecutor,
        deployment: Deployment,
        scenario: Callable[..., DatasetScenario],
        set_bytes: int,
        max_bytes: int = _MAX_BYTES,
    ) -> None:
        """`scenario` takes `folder` and `sets`. `set_bytes` is one inference's input and output."""
        self._executor, self._deployment, self._scenario = executor, deployment, scenario
        self._is_local = executor.device.info.capabilities.is_host
        is_leaking = deployment.workload.has_state and not self._is_local
        max_sets = _MAX_RELOADS if is_leaking else _MAX_SETS
        self._max_sets = max(1, min(max_sets, max_bytes // max(1, set_bytes)))
        #: The report of the last process.
        self.report = RunReport()

    def outputs(
        self, sets: Iterator[Sequence[Array]], on_progress: Callable[[float], None]
    ) -> Generator[list[Array], None, None]:
        """Yield the outputs of each set of inputs, or raise DeviceError. Progress is in sets.

        A set leaves out the carried inputs. Their state starts at zero, and outlasts a process.
        """
        workload = self._deployment.workload
        files = {position: workload.input_files[position] for _, position in workload.carries}
        state = {position: np.zeros(files[position].shape) for position in sorted(files)}
        sets = (_with_state(arrays, state) for arrays in sets)
        # A board holds the model between processes, so nothing else may run on it meanwhile.
        with self._executor.lease(not self._is_local) as lease, scratch_folder() as folder:
            done, due, width = 0, 0.0, len(self._deployment.workload.output_shapes) or 1

            def advance(written: int, run: float = 0) -> None:
                nonlocal due
                if time.monotonic() >= due:
                    due = time.monotonic() + _PROGRESS_INTERVAL_S
                    on_progress(done + (written + run) / 2)

            def on_report(report: RunReport) -> None:
                advance(count, len(report.outputs) / width)

            while count := self._write(islice(sets, self._max_sets), folder, advance):
                scenario = self._scenario(folder=folder, sets=count)
                self.report = lease.run(self._deployment, scenario, on_report).report
                if self.report.status != "ok":
                    raise RunError(self.report)
                for outputs in self._read(folder, count):
                    state.update((position, outputs[n]) for n, position in workload.carries)
                    yield outputs
                done += count

    def _write(
        self, sets: Iterator[Sequence[Array]], folder: Path, advance: Callable[[int], None]
    ) -> int:
        input_files, count = self._deployment.workload.input_files, 0
        with ExitStack() as stack:
            files = [stack.enter_context((folder / f.path.name).open("wb")) for f in input_files]
            for count, arrays in enumerate(sets, 1):
                for spec, file, array in zip(input_files, files, arrays, strict=True):
                    write_elements(file, spec.dtype, array)
                advance(count)
        return count

    def _read(self, folder: Path, count: int) -> Iterator[list[Array]]:
        described = self.report.outputs
        width = len(described) // count
        with ExitStack() as stack:
            paths = (folder / f"output_{index}.bin" for index in range(width))
            files = [stack.enter_context(path.open("rb")) for path in paths]
            for first in range(0, count * width, width):
                kinds = described[first : first + width]
                yield [read_tensor(file, *kind) for file, kind in zip(files, kinds, strict=True)]


class RecordedStream(InferenceStream):
    """A stream that runs once. For the same inputs again, its outputs are read back from a file."""

    def __init__(self, stream: InferenceStream, path: Path) -> None:
        self._stream, self._path, self.report = stream, path, RunReport(status="ok")

    def outputs(
        self, sets: Iterator[Sequence[Array]], on_progress: Callable[[float], None]
    ) -> Generator[list[Array], None, None]:
        """Yield what the stream gives, or gave."""
        if not self._path.exists():
            draft = self._path.with_suffix(".draft")
            try:
                with draft.open("wb") as file:
                    for outputs in self._stream.outputs(sets, on_progress):
                        pickle.dump(outputs, file)
            finally:
                self.report = self._stream.report
            draft.rename(self._path)
        with self._path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)  # only this process has written it


def _with_state(arrays: Sequence[Array], state: Mapping[int, Array]) -> list[Array]:
    whole = list(arrays)
    for position, array in state.items():
        whole.insert(position, array)
    return whole


def set_bytes(model: Model) -> int:
    """Return the size of one inference's inputs and outputs, with a guess for what is unknown."""
    return sum(t.nbytes or 1 << 16 for t in (*model.graph.inputs, *model.graph.outputs))


def run_sets(
    model: Model,
    samples: Sequence[Sequence[Array]],
    executor: DeviceExecutor,
    carries: Sequence[Carry] | None = None,
) -> list[list[Array]]:
    """Return a model's outputs for samples of its own shapes, or raise RunError.

    With `carries`, even none, the samples are the steps of one stream, and every state lives on.
    """
    carried = {carry.input for carry in carries or ()}
    sets = ([a for n, a in enumerate(sample) if n not in carried] for sample in samples)
    with scratch_folder() as scratch, executor.lock():
        workload = make_workload(model, {}, 0, scratch, carries or ())
        workload = workload if carries is None else replace(workload, has_state=False)
        backend = executor.device.place(workload.runtime, RequestedBackend())
        limit, threads = memory_limit(executor.device, None), backend.default_threads
        scenario = partial(DatasetScenario, threads=threads, max_memory_bytes=limit)
        stream = InferenceStream(
            executor, Deployment(workload, backend), scenario, set_bytes(model)
        )
        return list(stream.outputs(sets, lambda done: None))

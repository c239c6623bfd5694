"""Time a model on a board that speaks the runner protocol."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean

from profiler_cli.analysis.cost.layers import LayerCost
from profiler_cli.core.record.operators import LayerTime, with_rates
from profiler_cli.devices.mcu.serial_port import BoardError, SerialPort
from profiler_cli.devices.mcu.serial_protocol import RunnerProtocol
from profiler_cli.devices.mcu.session import LEAST_PATIENCE_S, BoardSession
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import (
    DatasetScenario,
    LatencyScenario,
    OutputsScenario,
    Scenario,
)
from profiler_cli.graph.ir.families import VIEWS


def layer_times(
    costs: Sequence[LayerCost], times: Sequence[tuple[float, Mapping[str, int]]]
) -> tuple[LayerTime, ...]:
    """Make the rows, given each layer's milliseconds and its `instructions` or `cycles`."""
    rows = [
        LayerTime(
            cost.name,
            cost.node.op,
            mean_ms,
            counts.get("instructions"),
            counts.get("cycles"),
            members=(position,),
            flops=cost.flops,
            traffic_bytes=None if cost.node.key in VIEWS else cost.working_set_bytes,
        )
        for position, (cost, (mean_ms, counts)) in enumerate(zip(costs, times, strict=True))
    ]
    return with_rates(rows)


_BATCH_S = 2.0
_LAYER_PASSES = 3


class RunnerSession(BoardSession):
    """mprof's firmware, or another that has its header."""

    _bits_a_run = 300

    def _begin(self, line: SerialPort, greeting_s: float, wait_timeout_s: float) -> float:
        self._talk = talk = RunnerProtocol(line)
        talk.greet(greeting_s)
        if self._job.build is not None and talk.facts.get("build") != str(self._job.build):
            raise BoardError(
                f"{line.name} leads to other firmware than was flashed. Check the port."
            )
        inputs = [feed.path.read_bytes() for feed in self._workload.input_files]
        if (sizes := list(map(len, inputs))) != talk.input_bytes:
            raise BoardError(
                f"The firmware's inputs have {talk.input_bytes} bytes, and the model's {sizes}. "
                "Check that it holds this model."
            )
        talk.load(inputs)
        (first_ns,) = talk.time(1, wait_timeout_s)
        self._outputs = self._read_outputs()
        self._facts |= {k: v for k, v in talk.facts.items() if k in ("runtime", "runtime_version")}
        self._accept(self._examine(lambda reference: reference.steps_from_bytes(self._outputs)))
        if talk.facts.get("keeps_inputs") != "1" and any(
            f.chosen for f in self._workload.input_files
        ):
            self._warnings.append(
                "The board keeps no copy of the input, which a run may overwrite."
            )
        return first_ns

    def _measure(
        self,
        report: RunReport,
        scenario: Scenario,
        wait_timeout_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        if isinstance(scenario, DatasetScenario):
            self._run_sets(report, scenario, wait_timeout_s, on_progress)
            return
        talk, (warmup, count) = self._talk, self._counts(scenario)
        talk.time(warmup, wait_timeout_s)
        report.warmup_runs, times = warmup, list[float]()
        while len(times) < count:
            runs = min(count - len(times), math.ceil(_BATCH_S / self._pace_s))
            batch = self._clocked(report, partial(talk.time, runs, wait_timeout_s), runs)
            times += batch
            report.samples_ns += (round(self._clock.in_time(each)) for each in batch)
            on_progress(report)
        if isinstance(scenario, LatencyScenario) and scenario.time_layers:
            self._time_layers(report, wait_timeout_s)
        talk.greet()
        if "stack_bytes" in talk.facts:
            report.facts["stack_bytes"] = talk.facts["stack_bytes"]
        report.facts |= self._clock.facts(fmean(times), talk.facts.get("timer", "the firmware"))
        if isinstance(scenario, OutputsScenario):
            for index, tensor in enumerate(self._job.model.graph.outputs):
                (scenario.folder / f"output_{index}.bin").write_bytes(self._outputs[index])
                report.outputs.append((tensor.dtype or "", tensor.dims))

    def _run_sets(
        self,
        report: RunReport,
        scenario: DatasetScenario,
        wait_timeout_s: float,
        on_progress: Callable[[RunReport], None],
    ) -> None:
        folder, tensors = scenario.folder, self._job.model.graph.outputs
        if self._workload.has_state:
            raise BoardError("A board cannot clear a model's state between items.", "unsupported")
        with contextlib.ExitStack() as stack:
            names = (feed.path.name for feed in self._workload.input_files)
            sources = [stack.enter_context((folder / name).open("rb")) for name in names]
            paths = (folder / f"output_{index}.bin" for index in range(len(tensors)))
            files = [stack.enter_context(path.open("wb")) for path in paths]
            for _ in range(scenario.sets):
                sizes = zip(sources, self._talk.input_bytes, strict=True)
                self._talk.load([source.read(size) for source, size in sizes])
                self._talk.time(1, wait_timeout_s)
                for file, data in zip(files, self._read_outputs(), strict=True):
                    file.write(data)
                report.outputs += ((tensor.dtype or "", tensor.dims) for tensor in tensors)
                on_progress(report)

    def _read_outputs(self) -> list[bytes]:
        output_bytes = sum(tensor.nbytes or 0 for tensor in self._job.model.graph.outputs)
        return self._talk.outputs(LEAST_PATIENCE_S + 30 * output_bytes / self._spec.baud)

    def _time_layers(self, report: RunReport, wait_timeout_s: float) -> None:
        if self._talk.facts.get("layers") != str(len(self._costs)):
            report.warnings.append("The firmware does not run this model's layers one by one.")
            return
        count = 1 if self._spec.board.qemu else _LAYER_PASSES
        passes = [self._talk.time_layers(wait_timeout_s) for _ in range(count)]
        times_ns = list(map(fmean, zip(*passes, strict=True)))
        times = [(self._clock.in_time(each) / 1e6, self._clock.work(each)) for each in times_ns]
        report.layers += layer_times(self._costs, times)

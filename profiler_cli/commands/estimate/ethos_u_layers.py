"""Time each layer on an Ethos-U: Vela's cycles on the NPU, and a Cortex-M55's for the rest."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

from profiler_cli.analysis.estimate.kernels import Kernel, list_kernels
from profiler_cli.analysis.estimate.roofline import from_sheet
from profiler_cli.analysis.hardware.datasheet import UncertainValue
from profiler_cli.analysis.hardware.device_files import find_board_file
from profiler_cli.commands.estimate.cycle_model import compiled_for, from_cycle_model
from profiler_cli.core.progress import ignore
from profiler_cli.core.record import LayerEstimate
from profiler_cli.devices.mcu.deployments import ModelSizer
from profiler_cli.graph.formats.tflite.flatbuffer import read_flatbuffer
from profiler_cli.graph.ir.model import Graph, Model, Node, Role
from profiler_cli.transform.vela import VelaOperation, VelaReport

#: The board whose estimate stands for the CPU beside the NPU.
_CPU = "qemu-m55"
#: A subgraph's number, and an operator's position in it.
_Place = tuple[int, int | None]
#: Vela gives no range. One board took 0.97 to 1.61 times its cycles
#: (docs/reference/performance.md).
_NPU_RANGE = UncertainValue(0.8, 1, 2)


def time_layers(
    model: Model, report: VelaReport, clock_hz: int, cpu_clock_hz: int
) -> tuple[list[LayerEstimate], int]:
    """Return a row for each layer, and the cycles of the NPU alone."""
    return _LayerJoiner(model, report, clock_hz, cpu_clock_hz).rows()


def _layers(model: Model) -> list[Kernel]:
    return list_kernels(model, fuse=False)


def _on_cortex_m55(model: Model, kernels: Sequence[Kernel], clock_hz: int) -> list[LayerEstimate]:
    """Return mprof's estimate for each kernel on a Cortex-M55 with some clock."""
    board = find_board_file(_CPU)
    assert board.hardware is not None
    program = compiled_for(board, ModelSizer(model, ignore)) if kernels else None
    modelled = from_cycle_model(_layers(model), program, board) if program else []
    # The data sheet serves for the rest: loops' bodies, and what mprof's C lacks or folds away.
    by_members = {row.members: row for row in modelled if row.expected_ms}
    rows = [
        by_members.get(row.members, row) for row in from_sheet(kernels, board.sheets[0], 1).rows
    ]
    scale = board.hardware.clusters[0].clock_hz / clock_hz
    return [_with_times(row, *(ms and ms * scale for ms in _times(row))) for row in rows]


def _times(row: LayerEstimate) -> tuple[float | None, ...]:
    return row.low_ms, row.expected_ms, row.high_ms


def _with_times(row: LayerEstimate, *times_ms: float | None) -> LayerEstimate:
    low_ms, expected_ms, high_ms = times_ms
    return LayerEstimate(row.name, row.op, row.members, expected_ms, low_ms, high_ms)


class _LayerJoiner:
    """Joins Vela's steps to the model's layers, and gives the CPU's layers their time."""

    def __init__(self, model: Model, report: VelaReport, clock_hz: int, cpu_clock_hz: int) -> None:
        self._model, self._clock_hz, self._cpu_clock_hz = model, clock_hz, cpu_clock_hz
        self._main = read_flatbuffer(model.path).subgraph_of(model.signature)
        self._places = dict(_places(model.graph, self._main))
        self._steps: defaultdict[_Place, list[VelaOperation]] = defaultdict(list)
        for subgraph, steps in enumerate(report.subgraphs):
            for step in steps:
                self._steps[subgraph, step.position].append(step)

    def rows(self) -> tuple[list[LayerEstimate], int]:
        kernels = [*self._folded_kernels(), *_layers(self._model)]
        on_cpu = [k for k in kernels if any(step.is_on_cpu for step in self._steps_of(k))]
        cpu_rows = _on_cortex_m55(self._model, on_cpu, self._cpu_clock_hz)
        times = dict(zip(map(id, on_cpu), cpu_rows, strict=True))
        rows, npu_cycles = [], 0
        for kernel in kernels:
            steps = self._steps_of(kernel)
            cycles = kernel.lead.passes * sum(step.cycles for step in steps)
            row = LayerEstimate(kernel.lead.name, kernel.op, kernel.places, None)
            row = self._timed(row, cycles, times.get(id(kernel)))
            reason = _reason(kernel.op, steps) if id(kernel) in times else None
            rows.append(replace(row, cpu_reason=reason))
            npu_cycles += cycles
        for subgraph in sorted({subgraph for subgraph, _ in self._places.values()}):
            steps = self._steps[subgraph, None]  # what Vela added
            cycles, is_on_cpu = sum(s.cycles for s in steps), any(s.is_on_cpu for s in steps)
            row = LayerEstimate("(no layer)", "Vela", (), None)
            if is_on_cpu:
                rows.append(replace(row, processor="cpu", cpu_reason=_reason(row.op, steps)))
            elif cycles and subgraph != self._main:  # it runs an unknown number of times
                rows.append(replace(row, processor="npu"))
            elif cycles:
                rows.append(self._timed(row, cycles, None))
                npu_cycles += cycles
        return rows, npu_cycles

    def _steps_of(self, kernel: Kernel) -> list[VelaOperation]:
        return self._steps[self._places[kernel.lead.node]]

    def _folded_kernels(self) -> Iterator[Kernel]:
        """Yield the operators that mprof folds into constants, but that Vela schedules."""
        for node in self._model.graph.nodes:
            if node.folded and self._steps[self._places[node]]:
                outputs = tuple(t and replace(t, role=Role.ACTIVATION) for t in node.outputs)
                running = replace(node, outputs=outputs)
                self._places[running] = self._places[node]
                (kernel,) = _layers(replace(self._model, graph=Graph((running,), (), ())))
                yield replace(kernel, places=())

    def _timed(self, row: LayerEstimate, cycles: int, cpu: LayerEstimate | None) -> LayerEstimate:
        """Give a row the NPU's cycles, and the CPU's time if it has a part."""
        if cpu and cpu.expected_ms is None:
            return replace(row, processor="cpu")
        npu_ms = 1000 * cycles / self._clock_hz
        times = [npu_ms * factor for factor in astuple(_NPU_RANGE)]
        if cpu:
            times = [own + (ms or 0) for own, ms in zip(times, _times(cpu), strict=True)]
        row = replace(_with_times(row, *times), processor="cpu" if cpu else "npu")
        return replace(row, cycles=round(times[1] * self._clock_hz / 1000))


def _places(graph: Graph, subgraph: int) -> Iterator[tuple[Node, _Place]]:
    for position, node in enumerate(graph.nodes):
        yield node, (subgraph, position)
        for body in node.bodies:
            assert body.subgraph is not None
            yield from _places(body.graph, body.subgraph)


def _reason(op: str, steps: Sequence[VelaOperation]) -> str:
    """Return Vela's reason as a sentence, without the name of the tensor."""
    reasons = {key: reason for step in steps for key, reason in step.reasons.items()}
    return _reworded(reasons.get(op) or reasons.get("") or "Vela gives no reason")


def _reworded(reason: str) -> str:
    if reason.startswith("Unsupported opType"):
        return "The NPU does not have this operator."
    if dtype := re.match(r"Operation has tensor with unsupported DataType (\w+)", reason):
        return f"The NPU does not take {dtype[1].lower()} tensors."
    lines = filter(None, (line.strip(" -.") for line in reason.splitlines()))
    return " ".join(line if line.endswith(":") else f"{line}." for line in lines)

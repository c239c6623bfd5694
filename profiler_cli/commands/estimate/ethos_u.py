"""Estimate a model on an Ethos-U: Vela's cycles for the NPU, and a Cortex-M55's for the rest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path

from profiler_cli.analysis.estimate.kernels import Kernel, list_kernels
from profiler_cli.analysis.estimate.roofline import from_sheet
from profiler_cli.analysis.hardware.datasheet import UncertainValue
from profiler_cli.analysis.hardware.device_files import Hardware, find_board_file
from profiler_cli.analysis.tflm.needs import micro_needs
from profiler_cli.commands.estimate.cycle_model import compiled_for, from_cycle_model
from profiler_cli.commands.estimate.sources import NamedDeviceFile
from profiler_cli.commands.memory import require_set_sizes
from profiler_cli.commands.pipeline.load import LoadedModel
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import Notify, ignore
from profiler_cli.core.record import (
    Estimate,
    EthosUEstimate,
    Latency,
    LayerEstimate,
    Result,
    Target,
)
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.core.units import format_bytes
from profiler_cli.devices.mcu.capacity import MemoryDemand, micro_demand
from profiler_cli.devices.mcu.deployments import ModelSizer
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.formats.tflite.flatbuffer import read_flatbuffer
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Graph, Model, Node, Role
from profiler_cli.graph.rewrite.tflite_writer import TfliteContents, pack, unpack
from profiler_cli.transform.vela import VelaOperation, VelaReport, compile_with_vela

#: The board whose estimate stands for the CPU beside the NPU.
_CPU = "qemu-m55"
#: A subgraph's number, and an operator's position in it.
_Place = tuple[int, int | None]
#: Vela gives no range. One board took 0.97 to 1.61 times its cycles (docs/ethos-u.md).
_NPU_RANGE = UncertainValue(0.8, 1, 2)
_TO_INT8 = "To estimate a float model, add --runtime litert --quantize int8 --calibration random."
_COMPUTED_SHAPES = (
    "TFLite Micro cannot run the compiled file, because the model does not store all its shapes. "
    'Estimate the file that "mprof fit" writes, which does.'
)


def estimate_on_ethos_u(
    loaded: LoadedModel, device: NamedDeviceFile, accelerator: str | None, notify: Notify
) -> Result:
    """Compile the model with Vela and return its result, or raise InputError."""
    system, hardware = device.entry.ethos_u, device.entry.hardware or Hardware()
    assert system is not None
    _require_compilable(loaded, device.name, accelerator)
    with scratch_folder() as folder:
        model = _with_stored_shapes(loaded.model, folder)
        compiled, report = compile_with_vela(model.path, system, hardware.ram_bytes, folder, notify)
        clock_hz = system.clock_hz or report.clock_hz
        cpu_clock_hz = system.cpu_clock_hz or clock_hz
        rows, npu_cycles = _LayerJoiner(model, report, clock_hz, cpu_clock_hz).rows()
        if not npu_cycles:
            raise InputError(_why_nothing_on_npu(rows, device.name))
        compiled_bytes = compiled.stat().st_size
        demand, rejection = _micro_demand(compiled, model.signature)
    cycles = sum(row.cycles or 0 for row in rows)
    sram, dram, flash = _required_bytes(report, demand, compiled_bytes)
    section = EthosUEstimate(
        accelerator=system.accelerator,
        vela_version=report.version,
        system_config=system.system_config,
        memory_mode=system.memory_mode,
        optimise=system.optimise,
        clock_hz=clock_hz,
        cpu_clock_hz=cpu_clock_hz,
        npu_cycles=npu_cycles,
        cpu_cycles=cycles - npu_cycles,
        sram_bytes=report.used_bytes["sram"],
        dram_bytes=report.used_bytes["dram"],
        flash_bytes=report.used_bytes["flash"],
        compiled_bytes=compiled_bytes,
        required_sram_bytes=sram,
        required_dram_bytes=dram,
        required_ram_bytes=None if sram is None or dram is None else sram + dram,
        required_flash_bytes=flash,
    )
    obstacles = [*filter(None, [rejection]), *_lack_of_room(section, hardware, device.name)]
    ms, static = 1000 * cycles / clock_hz, loaded.result.static
    assert static is not None
    estimate = Estimate(
        basis="vela",
        expected_ms=ms,
        low_ms=sum(row.low_ms or 0 for row in rows),
        high_ms=sum(row.high_ms or 0 for row in rows),
        ideal_ms=None,
        bound=None,
        partial=static.totals == "partial" or any(row.cycles is None for row in rows),
        layers=tuple(rows),
        lack_of_room=next(iter(obstacles), None),
    )
    latency = Latency("estimated", ms, None, ms, None, None, None, None, None, cycles=cycles)
    on_cpu = [f"{row.name} ({row.op})" for row in rows if row.processor == "cpu"]
    target = Target(device.name, None, "npu", None, loaded.batch, processor=hardware.soc)
    return replace(
        loaded.result,
        warnings=(*loaded.result.warnings, *obstacles),
        target=replace(
            target,
            accelerated="some" if on_cpu else "all",
            nodes=len(rows),
            nodes_on_cpu=len(on_cpu),
            cpu_nodes=tuple(on_cpu),
        ),
        latency=replace(latency, throughput_per_s=1000 * loaded.batch / ms),
        estimate=estimate,
        ethos_u=section,
    )


def _require_compilable(loaded: LoadedModel, device: str, accelerator: str | None) -> None:
    if accelerator not in (None, "npu"):
        raise InputError(f"{device} has no data for {accelerator}. Leave --accelerator out.")
    if loaded.model.format != "tflite":
        raise InputError(f"Vela takes an int8 TFLite model. {_TO_INT8}")
    if any(node.op == "ethos-u" for node in loaded.model.graph.walk()):
        raise InputError(
            "Vela has already compiled this file, and it holds no cycle counts. Name the model "
            "that it was compiled from."
        )
    outputs = (tensor for node in loaded.model.graph.walk() for tensor in node.outputs if tensor)
    dtypes = {tensor.dtype for tensor in outputs if tensor.role is not Role.CONSTANT}
    if "float32" in dtypes and dtypes.isdisjoint(("int8", "uint8", "int16")):
        raise InputError(f"its activations are floats, and an Ethos-U takes integers. {_TO_INT8}")
    require_set_sizes(loaded)


def _with_stored_shapes(model: Model, folder: Path) -> Model:
    """Return the model, or a copy that stores the shapes asked for. Vela reads only those."""
    if not model.resized:
        return model
    TfliteContents(model).write(model.graph, path := folder / "resized.tflite")
    file = unpack(path)
    for tensor in (tensor for graph in file.model.subgraphs for tensor in graph.tensors):
        tensor.shapeSignature = None  # Vela would set a dynamic batch to 1
    pack(file, path, {})
    copy = read_model(path, ShapeRequest(signature=model.signature))
    shapes = ([k.lead.node.output().shape for k in _layers(m) if k.macs] for m in (model, copy))
    if len(_layers(model)) != len(_layers(copy)) or next(shapes) != next(shapes):
        raise InputError("Vela takes only the shapes that a file stores. Export it at these sizes.")
    return copy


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
        """Return a row for each layer, and the cycles of the NPU alone."""
        kernels = [*_layers(self._model), *self._folded_kernels()]
        kernels.sort(key=lambda kernel: bool(kernel.places))
        on_cpu = [k for k in kernels if any(step.is_on_cpu for step in self._steps_of(k))]
        times = dict(
            zip(
                map(id, on_cpu),
                _on_cortex_m55(self._model, on_cpu, self._cpu_clock_hz),
                strict=True,
            )
        )
        rows, npu_cycles = [], 0
        for kernel in kernels:
            steps = self._steps_of(kernel)
            cycles = kernel.lead.passes * sum(step.cycles for step in steps)
            row = LayerEstimate(kernel.lead.name, kernel.op, kernel.places, None)
            row = self._timed(row, cycles, times.get(id(kernel)))
            reason = _reason(kernel.op, steps) if id(kernel) in times else None
            rows.append(replace(row, cpu_reason=reason))
            npu_cycles += cycles
        if added := sum(step.cycles for step in self._steps[self._main, None]):
            rows.append(self._timed(LayerEstimate("(no layer)", "Vela", (), None), added, None))
        return rows, npu_cycles + added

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


def _why_nothing_on_npu(rows: Sequence[LayerEstimate], device: str) -> str:
    reasons = Counter(f"{row.op}: {row.cpu_reason}" for row in rows if row.cpu_reason)
    commonest = (f"{reason} " for reason, _ in reasons.most_common(1))
    return (
        f"Vela gives the NPU of {device} no work. {''.join(commonest)}For the CPU alone, use "
        f"--device {_CPU}."
    )


def _micro_demand(compiled: Path, signature: str | None) -> tuple[MemoryDemand | None, str | None]:
    """Return what TFLite Micro needs for the compiled file, or why that is not known."""
    try:
        needs = micro_needs(read_model(compiled, ShapeRequest(signature=signature)), ("helium",))
    except InputError:  # it would need a copy with other shapes, which no compiled file can have
        return None, _COMPUTED_SHAPES
    if needs.error:
        return None, needs.error
    return micro_demand(needs.arena, compiled.stat().st_size), None


def _required_bytes(
    report: VelaReport, demand: MemoryDemand | None, compiled_bytes: int
) -> tuple[int | None, int | None, int | None]:
    """Return the SRAM, the DRAM and the flash of the compiled model in TFLite Micro."""
    if demand is None:
        return None, None, None
    ram = {"sram": 0, "dram": 0}
    ram[report.arena_in] += demand.ram_bytes
    if report.arena_in != "sram":  # the SRAM is the NPU's cache
        ram["sram"] += report.used_bytes["sram"]
    if report.weights_in != "flash":  # the file is copied there at start-up
        ram[report.weights_in] += compiled_bytes
    return ram["sram"], ram["dram"], demand.flash_bytes


def _lack_of_room(found: EthosUEstimate, hardware: Hardware, device: str) -> Iterator[str]:
    sram = found.required_sram_bytes or found.sram_bytes
    flash = found.required_flash_bytes or found.compiled_bytes
    advice = ' Try "optimise: size" under "ethos_u".' if found.optimise != "size" else ""
    for memory, needed, size, remedy in (
        ("SRAM", sram, hardware.ram_bytes, advice),
        ("flash", flash, hardware.flash_bytes, ""),
    ):
        if size and needed > size:
            sizes = f"{format_bytes(needed)} of {memory}, and has {format_bytes(size)}"
            yield f"It would not fit {device}: it needs {sizes}.{remedy}"

"""Estimate a model on an Ethos-U: compile it with Vela, and add up its time and its memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from profiler_cli.analysis.estimate.kernels import list_kernels
from profiler_cli.analysis.hardware.device_files import Hardware
from profiler_cli.analysis.tflm.needs import micro_needs
from profiler_cli.commands.estimate.ethos_u_layers import time_layers
from profiler_cli.commands.estimate.sources import NamedDeviceFile
from profiler_cli.commands.memory import require_set_sizes
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import Notify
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
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Model, Role
from profiler_cli.graph.rewrite.tflite_writer import TfliteContents, pack, unpack
from profiler_cli.transform.vela import VelaReport, compile_with_vela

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
        rows, npu_cycles = time_layers(model, report, clock_hz, cpu_clock_hz)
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
    asked, stored = ([k.macs for k in list_kernels(each, fuse=False)] for each in (model, copy))
    if asked != stored:
        raise InputError("Vela takes only the shapes that a file stores. Export it at these sizes.")
    return copy


def _why_nothing_on_npu(rows: Sequence[LayerEstimate], device: str) -> str:
    reasons = Counter(f"{row.op}: {row.cpu_reason}" for row in rows if row.cpu_reason)
    commonest = (f"{reason} " for reason, _ in reasons.most_common(1))
    return (
        f"Vela gives the NPU of {device} no work. {''.join(commonest)}For the CPU alone, use "
        "--device qemu-m55."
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

"""Compile a TFLite model for an Ethos-U with Arm's Vela, and read what Vela expects of it."""

import copy
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec

from profiler_cli.analysis.hardware.ethos_u import EthosUSystem
from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import Notify
from profiler_cli.core.text import decode_text
from profiler_cli.graph.formats.tflite.flatbuffer import read_flatbuffer
from profiler_cli.graph.rewrite.tflite_writer import Unpacked, pack, unpack
from profiler_cli.transform.convert.environments import VELA
from profiler_cli.transform.convert.tools import ConverterTask, isolated_python, run_task

MemoryArea = Literal["sram", "dram", "flash"]


@dataclass(frozen=True, slots=True)
class VelaOperation:
    """One step of Vela's schedule. An operator can become several, or none."""

    #: The operator's position in its subgraph, or None for a step that Vela added.
    position: int | None
    cycles: int
    is_on_cpu: bool
    #: Why it is on the CPU, under "", or by operator where several outputs have the same name.
    reasons: dict[str, str]


@dataclass(frozen=True, slots=True)
class VelaReport:
    """What Vela expects of a compiled model."""

    clock_hz: int
    #: The NPU's cycles for one run of every subgraph.
    cycles: int
    used_bytes: dict[MemoryArea, int]
    weights_in: MemoryArea
    #: Vela rejects a memory mode that puts the arena in flash.
    arena_in: Literal["sram", "dram"]
    subgraphs: tuple[tuple[VelaOperation, ...], ...]
    version: str = ""


def compile_with_vela(
    path: Path, system: EthosUSystem, sram_bytes: int | None, folder: Path, notify: Notify
) -> tuple[Path, VelaReport]:
    """Return the compiled file, which lies in the folder, and the report. Or raise InputError."""
    # Vela goes by a file's extension, and names its outputs after the file.
    source = shutil.copyfile(path, folder / "model.tflite")
    flags = {
        "accelerator-config": system.accelerator,
        "system-config": system.system_config,
        "memory-mode": system.memory_mode,
        "optimise": system.optimise.title(),
        "config": system.config and _as_utf8(Path(system.config), folder),
        "arena-cache-size": system.arena_cache_bytes or sram_bytes,
    }
    options = {"vela": {flag: str(value) for flag, value in flags.items() if value}}
    job = {"source": str(source), "kind": "tflite", "output": str(folder)}
    task = ConverterTask("for_ethos_u:compile_model", "Vela", isolated_python(VELA), options)
    label = f"Compiling for {system.accelerator} with Vela"
    subgraphs = {"subgraphs": _write_subgraphs(path, folder)}
    reply = run_task(task, job | subgraphs, folder / "task", label, notify)
    report = msgspec.json.decode((folder / "report.json").read_bytes(), type=VelaReport)
    if sum(step.cycles for steps in report.subgraphs for step in steps) != report.cycles:
        raise InputError(
            "Vela's cycles for the layers do not add up to its total. If the model has loops or "
            "branches, export it without them, as Keras does for a layer with unroll=True."
        )
    return folder / "model_vela.tflite", replace(report, version=reply.tools["vela"])


def _as_utf8(config: Path, folder: Path) -> Path:
    """Copy the user's .ini file under its own name, in the one encoding that Vela's side reads."""
    (copies := folder / "config").mkdir()
    (path := copies / config.name).write_bytes(decode_text(config.read_bytes()).encode())
    return path


def _write_subgraphs(source: Path, folder: Path) -> Sequence[str]:
    """Write each subgraph as a model of its own, if there are several."""
    if len(read_flatbuffer(source).graphs) == 1:
        return []
    model, paths = unpack(source).model, []
    for index, subgraph in enumerate(model.subgraphs):
        alone = copy.copy(model)
        alone.subgraphs, alone.signatureDefs = [subgraph], []
        pack(Unpacked(alone, {}), path := folder / f"subgraph_{index}.tflite", {})
        paths.append(str(path))
    return paths

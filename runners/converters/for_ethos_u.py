"""Compile a TFLite model with Arm's Vela, and save what Vela expects of it in `report.json`."""

import configparser
import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

from ethosu.vela import architecture_features, stats_writer, vela
from ethosu.vela.errors import VelaError

from .job import Job, RejectedError, Reply

_AREAS = {"sram": "sram", "dram": "dram", "onchipflash": "flash", "offchipflash": "flash"}
#: What Vela calls an operator that it leaves to the CPU.
_ON_CPU = "Passthrough"
_WARNING = re.compile(
    r"\nWarning \(supported operators\) operator: (\w+), ofm: '(.*?)'\nReason: (.*?)\n(?=\n|\Z)",
    re.S,
)


def compile_model(job: Job) -> Reply:
    """Write the compiled model as `model_vela.tflite`, and the report beside it."""
    folder, settings = Path(job.output), job.vela
    flags = {**settings, **_config_flags(settings, folder)}
    arguments = ["--enable-debug-db", *(f"--{flag}={value}" for flag, value in flags.items())]
    arch, report, operators = _compile(Path(job.source), arguments, folder)
    if arch.core_clock <= 1:  # Vela's default
        raise RejectedError(f"{settings['system-config']} has no core_clock. Add one, in Hz.")
    subgraphs = [operators]
    if job.subgraphs:  # Vela's table of operators holds only the subgraph that it compiled last
        subgraphs = [_compile(Path(path), arguments, folder)[2] for path in job.subgraphs]
    # With everything in SRAM, Vela calls the weights' part of that "on-chip flash".
    is_sram_only = all(str(name).lower() != "onchipflash" for name in report.memories) and (
        arch.permanent_storage_mem_area.name == "OnChipFlash"
    )
    used = dict.fromkeys(_AREAS.values(), 0)
    for name, memory in report.memories.items():
        if area := _AREAS.get(str(name).lower()):
            used[area] += memory.peakUsage
    found = {
        "clock_hz": round(arch.core_clock),
        "cycles": report.totalCycles,
        "used_bytes": used,
        "weights_in": "sram" if is_sram_only else _area(arch.permanent_storage_mem_area),
        "arena_in": _area(arch.feature_map_storage_mem_area),
        "subgraphs": subgraphs,
    }
    (folder / "report.json").write_text(json.dumps(found), encoding="utf-8")
    return Reply(tools={"vela": version("ethos-u-vela")})


def _area(area: Any) -> str:
    return _AREAS[area.name.lower()]


def _config_flags(settings: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Write Arm's example configurations and the user's as one file. The user's sections win."""
    config = _read_config(Path(architecture_features.CONFIG_FILES_PATH, "Arm", "vela.ini"))
    if "config" in settings:
        config.update(_read_config(Path(settings["config"])))
    for prefix, flag in (("System_Config.", "system-config"), ("Memory_Mode.", "memory-mode")):
        names = [name.removeprefix(prefix) for name in config if name.startswith(prefix)]
        if settings[flag] not in names:
            raise RejectedError(
                f'Vela has no {flag.replace("-", "_")} "{settings[flag]}". In the device file, '
                f"use one of these: {', '.join(names)}."
            )
    # Vela takes the bus to be 64 bits wide if this name starts with Ethos_U55, and else 128
    # (regor.cpp). Under a name of the user's, an Ethos-U55 would get twice its bandwidth.
    alias = f"Ethos_{settings['accelerator-config'].split('-')[1].upper()}_as_chosen"
    config[f"System_Config.{alias}"] = {"inherit": f"System_Config.{settings['system-config']}"}
    with (path := folder / "merged.ini").open("w", encoding="utf-8") as file:
        config.write(file, space_around_delimiters=False)
    return {"config": str(path), "system-config": alias}


class _CaseSensitiveParser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr


def _read_config(path: Path) -> configparser.ConfigParser:
    config = _CaseSensitiveParser(interpolation=None)
    try:
        config.read_string(path.read_text(encoding="utf-8"), path.name)
    except configparser.Error as error:
        cause = " ".join(str(error).split())[:200]
        raise RejectedError(
            f"{path.name} is not an .ini file that Vela can read: {cause}"
        ) from error
    return config


def _compile(
    model: Path, arguments: Sequence[str], folder: Path
) -> tuple[Any, Any, list[dict[str, object]]]:
    """Run Vela's command line, and return its architecture, its totals and its operators."""
    log = folder / f"{model.stem}.log"
    # The files that Vela writes do not escape tensors' names, so the tables are taken before that.
    with (
        mock.patch.object(stats_writer, "print_regor_performance_metrics") as summary,
        mock.patch.object(stats_writer, "write_regor_db"),
        _output_to(log),
    ):
        try:
            vela.main([*arguments, f"--output-dir={folder}", str(model)])
        except VelaError as error:
            cause = error.data.removeprefix("Error: ")
            raise RejectedError(f"Vela rejects the device file's settings. {cause}.") from error
    arch, report, _, _, database = summary.call_args.args[:5]
    return arch, report, _operators(database.tables, log.read_text("utf-8", "replace"))


@contextlib.contextmanager
def _output_to(path: Path) -> Iterator[None]:
    """Send standard output to a file, that of Vela's C++ too, and pass it on afterwards."""
    saved = os.dup(1)
    with path.open("wb") as file:
        os.dup2(file.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
        sys.stdout.buffer.write(path.read_bytes())


def _operators(tables: Mapping[str, Any], log: str) -> list[dict[str, object]]:
    """List what Vela scheduled, each with the position of the operator that it came from."""
    sources = {row["id"]: row for row in _rows(tables, "source")}
    reasons: dict[str, dict[str, str]] = {}
    for operator, output, reason in _WARNING.findall(log):
        reasons.setdefault(output, {}).setdefault(operator, reason)
    found: list[dict[str, object]] = []
    for row in _rows(tables, "perf"):
        position = int(sources.get(row["source_id"], {}).get("ext_key", -1))
        is_on_cpu = row["operator"] == _ON_CPU
        found.append(
            {
                "position": position if position >= 0 else None,
                "cycles": int(row["op_cycles"]),
                "is_on_cpu": is_on_cpu,
                "reasons": _reasons_for(row["name"], reasons) if is_on_cpu else {},
            }
        )
    return found


def _reasons_for(output: str, reasons: Mapping[str, dict[str, str]]) -> dict[str, str]:
    """Return the reasons by operator. A reason that only one operator can have is under ""."""
    # Vela splits a fused activation off, and calls the tensor between the two NAME_act.
    found = reasons.get(output, {}) | reasons.get(f"{output}_act", {})
    if len(found) == 1 and output != "<unnamed>":
        return {"": next(iter(found.values()))}
    return found


def _rows(tables: Mapping[str, Any], name: str) -> list[dict[str, str]]:
    table = tables.get(name)
    return [dict(zip(table.header, row, strict=False)) for row in table.data] if table else []

"""The files of the chosen model, and the commands that make and run it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from profiler_cli.commands.optimize.trials import Setting, Trials
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.atomic_write import check_writable, reject_report_name
from profiler_cli.core.options.commands import FitArgs
from profiler_cli.core.options.option import options_in, pick
from profiler_cli.core.options.replay import mprof_command
from profiler_cli.core.options.shared import CarryArgs, DeviceArgs, ShapeArgs, SourceArgs
from profiler_cli.core.source_kinds import GRAPHS
from profiler_cli.core.units import is_batch_name
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest


@dataclass(frozen=True, slots=True)
class Destination:
    """The files that a search writes if it succeeds."""

    stem: Path
    #: The format that `-o` names, with its suffix as it was spelt.
    format: str | None
    suffix: str

    @classmethod
    def of(cls, output: Path) -> "Destination":
        """Read `-o`."""
        reject_report_name(output)
        named = output.suffix.lower().removeprefix(".")
        if named in GRAPHS:
            return cls(output.with_suffix(""), named, output.suffix)
        return cls(output, None, "")

    def model(self, format_name: str) -> Path:
        """Return the model's file."""
        return Path(f"{self.stem}{self.suffix or f'.{format_name}'}")

    @property
    def calibration(self) -> Path:
        """The data that the `convert` command needs."""
        return Path(f"{self.stem}.calibration.npz")

    @property
    def record(self) -> Path:
        """The record, which has the settings and the commands."""
        return Path(f"{self.stem}.mprof.json")

    def check(self, sources: list[Path]) -> None:
        """Reject, before the search, a file that could not be written after it."""
        for path in (*map(self.model, GRAPHS), self.calibration, self.record):
            check_writable(path, sources)


def model_bytes(loaded: LoadedModel) -> bytes:
    """Return a model as one file. Weights in other files are taken into it."""
    model = loaded.model
    if not model.external_files:
        return model.path.read_bytes()
    import onnx

    return bytes(onnx.load(model.path, format="protobuf").SerializeToString())


def make_commands(
    setting: Setting,
    trials: Trials,
    source: LoadedModel,
    options: Mapping[str, Any],
    destination: Destination,
) -> Iterator[str]:
    """Yield the `convert` and `fit` commands that write the same model."""
    candidate, name = setting.candidate, source.file.name
    variant, loaded = trials.variant(candidate), trials.load(candidate)
    output = destination.model(loaded.model.format)
    given = pick(options, SourceArgs, ShapeArgs, CarryArgs) | {"trust": options.get("trust")}
    given = {k: v for k, v in given.items() if k not in ("calibration", "pixels", "fresh")}
    if loaded.result.conversion:
        given |= _sizes(source, options)
        for key in ("quantize", "scheme", "quantize_ops", "calibration_method", "keep_float"):
            given[key] = getattr(variant, key)
        given["calibration"] = destination.calibration if variant.quantize else None
        whole = output.with_suffix(f".whole{output.suffix}") if candidate.is_split else output
        yield mprof_command("convert", name, given, whole)
        name = os.fspath(whole)
    if candidate.is_split:
        yield mprof_command("fit", name, trials.fit_options, output, options_in(FitArgs))


def profile_command(
    setting: Setting, loaded: LoadedModel, options: Mapping[str, Any], output: Path
) -> str:
    """Return the command that times the written model as the search did."""
    candidate, given = setting.candidate, pick(options, DeviceArgs, CarryArgs)
    backend = candidate.backend
    given |= {"accelerator": backend.accelerator, "cores": backend.cores}
    given |= {"runner": backend.runner, "runtime": loaded.variant.runtime}
    given |= {"threads": setting.threads, "batch": options.get("batch"), **_sizes(loaded, {})}
    return mprof_command("profile", os.fspath(output), given)


def _sizes(loaded: LoadedModel, options: Mapping[str, Any]) -> dict[str, object]:
    """Return the options that state the sizes which the data gave to dynamic dimensions."""
    model = loaded.model
    dims = {name: size for name, size in model.resolution.dims.items() if not is_batch_name(name)}
    if loaded.converted and loaded.file.kind not in (*GRAPHS, "pretrained"):
        return {}
    again = read_model(model.path, ShapeRequest(dims=dims)).graph.inputs
    pairs = zip(model.graph.inputs, again, strict=True)
    shapes = {t.name: t.dims for t, other in pairs if t.dims[1:] != other.dims[1:]}
    return {
        "dims": {**dims, **options.get("dims", {})},
        "shapes": {**shapes, **options.get("shapes", {})},
    }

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
from profiler_cli.core.options.option import SWITCH, Option, options_in, pick
from profiler_cli.core.options.shared import OPTIONS, CarryArgs, DeviceArgs, ShapeArgs, SourceArgs
from profiler_cli.core.text import as_text, command_line
from profiler_cli.core.units import format_shape, is_batch_name
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.transform.convert.options import GRAPHS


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
        yield _command("convert", name, given, OPTIONS, whole)
        name = os.fspath(whole)
    if candidate.is_split:
        yield _command("fit", name, trials.fit_options, options_in(FitArgs), output)


def profile_command(
    setting: Setting, loaded: LoadedModel, options: Mapping[str, Any], output: Path
) -> str:
    """Return the command that times the written model as the search did."""
    candidate, given = setting.candidate, pick(options, DeviceArgs, CarryArgs)
    backend, is_default = candidate.backend, candidate.backend.accelerator == "cpu"
    given |= {"accelerator": None if is_default else backend.accelerator, "cores": backend.cores}
    given |= {"runner": backend.runner, "runtime": loaded.variant.runtime}
    given |= {"threads": setting.threads, "batch": options.get("batch"), **_sizes(loaded, {})}
    return _command("profile", os.fspath(output), given, OPTIONS, None)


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


def _command(
    name: str,
    model: str,
    options: Mapping[str, Any],
    rows: Mapping[str, Option],
    output: Path | None,
) -> str:
    words = ["mprof", name, model]
    for key, value in options.items():
        row = rows[key]
        if row.type is SWITCH:
            words += [row.flag] if value is (not row.flag.startswith("--no-")) else []
        elif value is not None:
            words += (word for text in _texts(value) for word in (row.flag, text))
    return as_text(command_line([*words, *(["-o", os.fspath(output)] if output else [])]))


def _texts(value: object) -> list[str]:
    """Return the value of each repeat of a flag."""
    if not isinstance(value, Mapping):
        return list(map(str, value)) if isinstance(value, (list, tuple)) else [str(value)]
    texts = {
        name: format_shape(each) if isinstance(each, tuple) else ",".join(_texts(each))
        for name, each in value.items()
    }
    return [f"{name}={text}" if name else text for name, text in texts.items()]

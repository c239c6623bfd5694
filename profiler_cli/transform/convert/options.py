"""The variant in which a model is wanted, and the checks on the options that choose it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.core.errors import InputError
from profiler_cli.core.units import PIXELS
from profiler_cli.core.validation import Texts, choice, choices, listed, switches, tolerance_of
from profiler_cli.graph.formats import registry
from profiler_cli.graph.ir.model import Format

if TYPE_CHECKING:
    from profiler_cli.measure.accuracy.preprocessing import Preprocessing
    from profiler_cli.measure.inputs.random import Array

#: The format that each name for `--runtime` stands for. OpenVINO takes either.
FORMATS: dict[str, Format | None] = {
    "onnxruntime": "onnx",
    "onnx": "onnx",
    "litert": "tflite",
    "tflite": "tflite",
    "openvino": None,
}
#: The kinds of source, by what reads them. mprof reads the first by itself.
GRAPHS = ("onnx", "tflite")
TENSORFLOW = ("keras", "saved_model", "graph_def")
PYTORCH = ("pt2", "torchscript", "pickle", "function")
QUANTIZATIONS = ("none", "fp16", "dynamic", "int8")
#: What `--calibration` takes in place of a path.
RANDOM = "random"
DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")


@dataclass(frozen=True, slots=True)
class ConversionOptions:
    """The default leaves an ONNX or a TFLite file as it is."""

    to: Format | None = None
    quantize: str | None = None
    calibration: Path | None = None
    pixels: str | None = None
    #: That of the data that it is scored on, which the calibration's must go through too.
    preprocessing: "Preprocessing | None" = None
    #: Whether the user has asked for int8 ranges from generated inputs.
    allows_random_ranges: bool = False
    tolerance: float | None = None
    min_r2: float | None = None
    #: Whether the command also scores the result.
    is_scored: bool = False
    weights: Path | None = None
    dtypes: Mapping[str, str] = field(default_factory=dict)
    input_nodes: tuple[str, ...] = ()
    output_nodes: tuple[str, ...] = ()
    python: str | None = None
    trust: bool = False
    #: Real inputs, by the source's names for them.
    arrays: "Mapping[str, Array]" = field(default_factory=dict)
    #: Whether so many batches are wanted that each is better rewritten than converted.
    many_batches: bool = False
    #: Whether to pass over what the cache holds.
    fresh: bool = False
    #: The runtime that is to run it, where that is not its format's own.
    engine: str | None = None

    @classmethod
    def for_runtime(cls, name: str | None) -> "ConversionOptions":
        """Return what one of FORMATS asks for."""
        to = FORMATS.get(name or "")
        return cls(to, engine=None if to else name)

    @property
    def has_random_ranges(self) -> bool:
        """Whether generated inputs set the ranges, so that the result is good for timing only."""
        return self.quantize == "int8" and self.calibration is None

    def runtime_for(self, kind: str) -> str:
        """Return the runtime that a kind of source gets."""
        return self.engine or registry.FORMATS[self.format_for(kind)].runtime

    def format_for(self, kind: str) -> Format:
        """Return the format that a kind of source gets. The default is its own maker's."""
        if kind == "ort" and self.to != "tflite":
            return "ort"
        return self.to or ("tflite" if kind in ("tflite", *TENSORFLOW) else "onnx")

    def converts(self, kind: str) -> bool:
        """Tell whether a kind of source needs any work."""
        return bool(self.quantize) or self.format_for(kind) != kind


_File = str | os.PathLike[str] | None
#: The flags that only some sources have a use for: each one's field, those sources, and in words.
_FOR_SOURCES = {
    "--weights": ("weights", ("function", "torchscript", "pickle"), "a PyTorch function"),
    "--dtype": ("dtypes", (*PYTORCH, "keras"), "a PyTorch model"),
    "--inputs": ("input_nodes", ("graph_def",), "a frozen graph. For data, use --input"),
    "--outputs": ("output_nodes", ("graph_def",), "a frozen graph"),
    "--python": ("python", (*PYTORCH, *TENSORFLOW), "a PyTorch or TensorFlow model"),
}


def recipes_of(
    arrays: "Mapping[str, Array]",
    many_batches: bool,
    rules: "Preprocessing | None",
    *,
    runtime: Texts = None,
    quantize: Texts = None,
    calibration: _File = None,
    pixels: str | None = None,
    tolerance: float | None = None,
    min_r2: float | None = None,
    weights: _File = None,
    dtypes: Mapping[str, str] | None = None,
    input_nodes: Texts = None,
    output_nodes: Texts = None,
    python: _File = None,
    trust: bool = False,
    fresh: bool = False,
) -> tuple[ConversionOptions, ...]:
    """Return a recipe for each runtime with each quantization, or raise InputError."""
    switches(trust=trust, fresh=fresh)
    wanted = map(ConversionOptions.for_runtime, choices("--runtime", runtime, FORMATS))
    runtimes = dict.fromkeys((each.to, each.engine) for each in wanted) or [(None, None)]
    modes = choices("--quantize", quantize, QUANTIZATIONS)
    if calibration is not None and "int8" not in modes:
        raise InputError(
            "--calibration is for --quantize int8. Add that, or leave it out.",
            option="--calibration",
        )
    data = None if calibration == RANDOM else _existing("--calibration", calibration)
    if pixels is not None and data is None and rules is None:
        raise InputError(
            "--pixels is for a folder of images. Add --calibration or --data.", option="--pixels"
        )
    if min_r2 is not None and not (isinstance(min_r2, Real) and 0 <= min_r2 <= 1):
        raise InputError(
            f"--min-r2 must be from 0 to 1, as in 0.9, not {min_r2!r}.", option="--min-r2"
        )
    if min_r2 and "int8" in modes and data is None:
        raise InputError(
            "--min-r2 cannot judge int8 ranges from random inputs. Add --calibration.",
            option="--min-r2",
        )
    return tuple(
        ConversionOptions(
            to=to,
            quantize=None if mode == "none" else mode,
            calibration=data if mode == "int8" else None,
            pixels=choice("--pixels", pixels, PIXELS) if pixels and mode == "int8" else None,
            preprocessing=rules if mode == "int8" and data else None,
            allows_random_ranges=calibration == RANDOM,
            tolerance=tolerance_of(tolerance),
            min_r2=min_r2,
            is_scored=rules is not None,
            weights=_existing("--weights", weights),
            dtypes={name: choice("--dtype", kind, DTYPES) for name, kind in (dtypes or {}).items()},
            input_nodes=tuple(listed(input_nodes)),
            output_nodes=tuple(listed(output_nodes)),
            python=None if python is None else os.fspath(python),
            trust=trust,
            arrays=arrays,
            many_batches=many_batches,
            fresh=fresh,
            engine=engine,
        )
        for (to, engine), mode in product(runtimes, modes or ["none"])
    )


def refuse_unused(variant: ConversionOptions, kinds: Collection[str]) -> None:
    """A flag may suit only some of the sources, but one that suits none is a mistake."""
    for flag, (name, suited, wording) in _FOR_SOURCES.items():
        if getattr(variant, name) and not set(kinds) & set(suited):
            raise InputError(f"{flag} is for {wording}.")


def _existing(flag: str, given: _File) -> Path | None:
    if given is None:
        return None
    path = Path(given).expanduser()
    if not os.fspath(given) or not path.exists():
        raise InputError(f"{flag} {given} does not exist. Check the path.", option=flag)
    return path

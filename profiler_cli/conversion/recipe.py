"""The form that a model is wanted in, and what it takes to load it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.graph.model import RUNTIMES, Format

if TYPE_CHECKING:
    from profiler_cli.evaluation.preprocessing import Preprocessing
    from profiler_cli.measure.generated import Array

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
class Recipe:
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
    def for_runtime(cls, name: str | None) -> "Recipe":
        """Return what one of FORMATS asks for."""
        to = FORMATS.get(name or "")
        return cls(to, engine=None if to else name)

    @property
    def has_random_ranges(self) -> bool:
        """Whether generated inputs set the ranges, so that the result is good for timing only."""
        return self.quantize == "int8" and self.calibration is None

    def runtime_for(self, kind: str) -> str:
        """Return the runtime that a kind of source gets."""
        return self.engine or RUNTIMES[self.format_for(kind)]

    def format_for(self, kind: str) -> Format:
        """Return the format that a kind of source gets. The default is its own maker's."""
        if kind == "ort" and self.to != "tflite":
            return "ort"
        return self.to or ("tflite" if kind in ("tflite", *TENSORFLOW) else "onnx")

    def converts(self, kind: str) -> bool:
        """Tell whether a kind of source needs any work."""
        return bool(self.quantize) or self.format_for(kind) != kind

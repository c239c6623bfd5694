"""The variant in which a model is wanted, and the checks on the options that choose it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from profiler_cli.core.errors import InputError
from profiler_cli.core.options.shared import QUANTIZATIONS, STATIC_QUANTIZATIONS
from profiler_cli.core.paths import PathLike, expand_home
from profiler_cli.core.runtimes import OPTIONAL_RUNTIMES, RUNTIMES
from profiler_cli.core.source_kinds import PYTORCH, TENSORFLOW
from profiler_cli.core.validation import choice, listed
from profiler_cli.graph.formats import registry
from profiler_cli.graph.ir.model import Format

if TYPE_CHECKING:
    from profiler_cli.measure.accuracy.preprocessing import Preprocessing
    from profiler_cli.measure.inputs.random import Array

#: What `--calibration` takes in place of a path.
RANDOM = "random"
DTYPES = ("float32", "float16", "float64", "int64", "int32", "int16", "int8", "uint8", "bool")
#: The flags that apply only to some sources: the field, those kinds, and their name in a message.
_FOR_SOURCES = {
    "--weights": ("weights", ("function", "torchscript", "pickle"), "a PyTorch function"),
    "--dtype": ("dtypes", (*PYTORCH, "keras"), "a PyTorch model"),
    "--inputs": ("input_nodes", ("graph_def",), "a frozen graph. For data, use --input"),
    "--outputs": ("output_nodes", ("graph_def",), "a frozen graph"),
    "--python": ("python", (*PYTORCH, *TENSORFLOW), "a PyTorch or TensorFlow model"),
}


#: The quantizer's options, each with the modes that it applies to.
QUANTIZER_OPTIONS = {
    "calibration": QUANTIZATIONS[1:],
    "calibration_method": STATIC_QUANTIZATIONS,
    "quantize_ops": STATIC_QUANTIZATIONS,
    "scheme": ("int8", "dynamic"),
    "keep_float": QUANTIZATIONS[1:],
}


@dataclass(frozen=True, slots=True)
class ConversionOptions:
    """One variant of a model. The default leaves an ONNX or a TFLite file as it is."""

    to: Format | None = None
    quantize: str | None = None
    calibration: Path | None = None
    pixels: str | None = None
    #: The quantizer's settings. None is the default for the model.
    calibration_method: str | None = None
    quantize_ops: str | None = None
    scheme: str | None = None
    keep_float: tuple[str, ...] = ()
    #: The pairs of `--carry`, if it was given.
    carry: Mapping[str, str] | None = None
    #: The preprocessing of the scoring data, which the calibration data must get too.
    preprocessing: "Preprocessing | None" = None
    #: Whether the user has asked for int8 ranges from generated inputs.
    allows_random_ranges: bool = False
    tolerance: float | None = None
    min_r2: float | None = None
    #: Whether the command also scores the result.
    is_scored: bool = False
    #: Whether the command makes many results, and asks for the proof of the one that it keeps.
    defers_proof: bool = False
    weights: Path | None = None
    dtypes: Mapping[str, str] = field(default_factory=dict)
    input_nodes: tuple[str, ...] = ()
    output_nodes: tuple[str, ...] = ()
    python: str | None = None
    trust: bool = False
    #: Real inputs, by the source's names for them.
    arrays: "Mapping[str, Array]" = field(default_factory=dict)
    #: Whether there are so many batch sizes that rewriting each beats converting each.
    many_batches: bool = False
    #: Whether to ignore the cache.
    fresh: bool = False
    #: The runtime for the result, if that is not the default for its format.
    runtime: str | None = None

    @classmethod
    def for_runtime(cls, name: str | None) -> "ConversionOptions":
        """Return what `--runtime` asks for, which may name a format in place of its runtime."""
        formats = RUNTIMES[name].formats if name in RUNTIMES else (name,)
        to = cast("Format | None", formats[0] if len(formats) == 1 else None)
        return cls(to, runtime=name if name in OPTIONAL_RUNTIMES else None)

    @property
    def is_static(self) -> bool:
        """Whether the activations are quantized with ranges from a calibration."""
        return self.quantize in STATIC_QUANTIZATIONS

    @property
    def has_random_ranges(self) -> bool:
        """Whether generated inputs set the ranges, so that the result is good for timing only."""
        return self.is_static and self.calibration is None

    def runtime_for(self, kind: str) -> str:
        """Return the runtime that a kind of source gets."""
        return self.runtime or registry.FORMATS[self.format_for(kind)].runtime

    def format_for(self, kind: str) -> Format:
        """Return the format that a kind of source gets. The default is its own vendor's."""
        if kind == "ort" and self.to != "tflite":
            return "ort"
        if kind == "gguf" and not (self.to or self.runtime):
            return "gguf"
        return self.to or ("tflite" if kind in ("tflite", *TENSORFLOW) else "onnx")

    def converts(self, kind: str) -> bool:
        """Return whether a kind of source needs converting or quantizing."""
        return bool(self.quantize) or self.format_for(kind) != kind


def parse_variants(
    options: Mapping[str, Any],
    arrays: "Mapping[str, Array]",
    many_batches: bool,
    preprocessing: "Preprocessing | None",
    carry: Mapping[str, str] | None,
) -> tuple[ConversionOptions, ...]:
    """Return a variant for each runtime with each quantization, or raise InputError."""
    wanted = map(ConversionOptions.for_runtime, options.get("runtime", ()))
    runtimes = dict.fromkeys((option.to, option.runtime) for option in wanted) or [(None, None)]
    modes = options.get("quantize") or ["none"]
    calibration, pixels, min_r2 = map(options.get, ("calibration", "pixels", "min_r2"))
    for name, applies_to in QUANTIZER_OPTIONS.items():
        if options.get(name) not in (None, [], ()) and set(modes).isdisjoint(applies_to):
            flag = f"--{name.replace('_', '-')}"
            needed = "int8 and other modes" if applies_to[2:] else " or ".join(applies_to)
            message = f"{flag} is for --quantize {needed}. Add that, or leave it out."
            raise InputError(message, option=flag)
    data = None if calibration == RANDOM else _existing("--calibration", calibration)
    if pixels is not None and data is None and preprocessing is None:
        raise InputError(
            "--pixels is for a folder of images. Add --calibration or --data.", option="--pixels"
        )
    if min_r2 and set(modes).intersection(STATIC_QUANTIZATIONS) and data is None:
        raise InputError(
            "--min-r2 cannot check int8 ranges from random inputs. Add --calibration.",
            option="--min-r2",
        )

    def setting(name: str, mode: str) -> Any:
        return options.get(name) if mode in QUANTIZER_OPTIONS[name] else None

    # onnxruntime's XNNPACK provider takes a scale for each channel only with signed activations.
    scheme = "s8s8" if "xnnpack" in options.get("accelerator", ()) else None
    return tuple(
        ConversionOptions(
            to=to,
            quantize=None if mode == "none" else mode,
            calibration=data if mode != "none" else None,
            pixels=pixels if mode != "none" else None,
            calibration_method=setting("calibration_method", mode),
            quantize_ops=setting("quantize_ops", mode),
            scheme=setting("scheme", mode) or (scheme if mode == "int8" else None),
            keep_float=tuple(setting("keep_float", mode) or ()),
            carry=carry,
            preprocessing=preprocessing if mode != "none" and data else None,
            allows_random_ranges=calibration == RANDOM,
            tolerance=options.get("tolerance"),
            min_r2=min_r2,
            is_scored=preprocessing is not None,
            weights=_existing("--weights", options.get("weights")),
            dtypes={k: choice("--dtype", v, DTYPES) for k, v in options.get("dtypes", {}).items()},
            input_nodes=tuple(listed(options.get("input_nodes"))),
            output_nodes=tuple(listed(options.get("output_nodes"))),
            python=os.fspath(options["python"]) if "python" in options else None,
            trust=options.get("trust", False),
            arrays=arrays,
            many_batches=many_batches,
            fresh=options.get("fresh", False),
            runtime=runtime,
        )
        for (to, runtime), mode in product(runtimes, modes)
    )


def reject_unused(variant: ConversionOptions, kinds: Collection[str]) -> None:
    """Raise InputError for a flag that applies to none of the sources."""
    for flag, (name, applies_to, wording) in _FOR_SOURCES.items():
        if getattr(variant, name) and not set(kinds) & set(applies_to):
            raise InputError(f"{flag} is for {wording}.")


def _existing(flag: str, given: PathLike | None) -> Path | None:
    if given is None:
        return None
    path = expand_home(given)
    if not os.fspath(given) or not os.path.exists(path):  # noqa: PTH110  (for any name)
        raise InputError(f"{flag} {given} does not exist. Check the path.", option=flag)
    return path

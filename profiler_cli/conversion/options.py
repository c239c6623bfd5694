"""Check the options that choose a model's form, and those that its source needs."""

import os
from collections.abc import Collection, Mapping
from itertools import product
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.checks import Texts, choice, choices, listed, switches, tolerance_of
from profiler_cli.conversion.recipe import (
    DTYPES,
    FORMATS,
    PYTORCH,
    QUANTIZATIONS,
    RANDOM,
    TENSORFLOW,
    Recipe,
)
from profiler_cli.errors import InputError
from profiler_cli.units import PIXELS

if TYPE_CHECKING:
    from profiler_cli.evaluation.preprocessing import Preprocessing
    from profiler_cli.measure.generated import Array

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
) -> tuple[Recipe, ...]:
    """Return a recipe for each runtime with each quantization, or raise InputError."""
    switches(trust=trust, fresh=fresh)
    wanted = map(Recipe.for_runtime, choices("--runtime", runtime, FORMATS))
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
        Recipe(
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


def refuse_unused(recipe: Recipe, kinds: Collection[str]) -> None:
    """A flag may suit only some of the sources, but one that suits none is a mistake."""
    for flag, (field, suited, wording) in _FOR_SOURCES.items():
        if getattr(recipe, field) and not set(kinds) & set(suited):
            raise InputError(f"{flag} is for {wording}.")


def _existing(flag: str, given: _File) -> Path | None:
    if given is None:
        return None
    path = Path(given).expanduser()
    if not os.fspath(given) or not path.exists():
        raise InputError(f"{flag} {given} does not exist. Check the path.", option=flag)
    return path

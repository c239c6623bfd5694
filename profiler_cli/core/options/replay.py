"""The options that repeat a stored result, and a command line that gives some options."""

import os
from collections.abc import Mapping
from typing import Any

from profiler_cli.core.options.option import SWITCH, Option
from profiler_cli.core.options.shared import OPTIONS
from profiler_cli.core.paths import PathLike
from profiler_cli.core.record import Result
from profiler_cli.core.runtimes import LLAMA_CPP, OPTIONAL_RUNTIMES
from profiler_cli.core.source_kinds import PYTORCH
from profiler_cli.core.text import as_text, command_line
from profiler_cli.core.units import format_cores, format_shape

#: The values that a command line need not state.
_DEFAULTS = {"device": "cpu", "accelerator": "cpu", "runner": "agent", "seed": 0}
#: The unit that a name ends with, as a flag takes it.
_UNITS = ("ms", "s")


def timing_options(result: Result) -> dict[str, Any]:
    """Return the options that run a model where and how a result's was run."""
    target, method, latency = result.target, result.method, result.latency
    if target is None:
        return {}
    options: dict[str, Any] = {
        "device": target.device,
        "accelerator": target.accelerator,
        "transfer": target.copies in (None, "both"),
        "threads": target.threads,
        "cores": format_cores(target.cores) if target.cores else None,
    }
    if target.runtime != LLAMA_CPP:  # its runner follows from the format
        options["runner"] = target.runner
    if target.runtime in OPTIONAL_RUNTIMES:
        options["runtime"] = target.runtime
    if latency and latency.basis and latency.source == "emulated":
        options["emulate"] = True
    if result.model.carry:
        options["carry"] = result.model.carry
    if method:
        options |= {name: getattr(method, name) for name, row in OPTIONS.items() if row.replay}
    return options


def conversion_options(result: Result) -> dict[str, Any]:
    """Return the options that convert another model as a result's was."""
    conversion = result.conversion
    if conversion is None:
        return {}
    inputs = conversion.source.inputs if conversion.source.format in PYTORCH else ()
    return {
        "runtime": conversion.to,
        "quantize": conversion.quantize,
        "calibration": conversion.calibration,
        "calibration_method": conversion.calibration_method,
        "quantize_ops": conversion.quantize_ops,
        "scheme": conversion.scheme,
        "keep_float": conversion.keep_float or None,
        "pixels": result.method.pixels if result.method and conversion.calibration else None,
        "dtypes": {tensor.name: tensor.dtype for tensor in inputs},
    }


def size_options(result: Result) -> dict[str, Any]:
    """Return the options that read a result's own model at the same sizes."""
    model, conversion = result.model, result.conversion
    if cost := result.decoder:
        return {
            "prompt": cost.prompt_tokens,
            "generate": cost.new_tokens,
            "depth": cost.depth or None,
        }
    options: dict[str, Any] = {}
    if model.signature != "serving_default":
        options["signature"] = model.signature
    batch = result.target and result.target.batch
    dims = {name: size for name, size in model.dims.items() if name not in model.defaulted_dims}
    if conversion and conversion.source.format in PYTORCH:
        options["shapes"] = {t.name: t.shape for t in conversion.source.inputs if t.shape}
    elif model.rewrite or not all(map(str.isidentifier, dims)):
        inputs = conversion.source.inputs if conversion else model.inputs
        options["shapes"] = {t.name: t.shape for t in inputs if t.shape}
    else:
        options["dims"] = dims
    return options | {"batch": batch if batch != 1 else None}


def mprof_command(
    name: str,
    model: str,
    options: Mapping[str, Any],
    output: PathLike | None = None,
    rows: Mapping[str, Option] = OPTIONS,
) -> str:
    """Return the command that gives a model some options. `rows` has those options' flags."""
    words = ["mprof", name, model]
    for key, value in options.items():
        row = rows[key]
        if row.type is SWITCH:
            words += [row.flag] if value is (not row.flag.startswith("--no-")) else []
        elif value not in (None, _DEFAULTS.get(key)):
            unit = next((unit for unit in _UNITS if key.endswith(f"_{unit}")), "")
            words += (word for text in _texts(value) for word in (row.flag, text + unit))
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

"""The `optimize` command that may bring a model within a budget which it breaks."""

from collections.abc import Iterator

from profiler_cli.core.record import BudgetVerdict, Result
from profiler_cli.core.text import command_line
from profiler_cli.core.units import format_shape, is_batch_name

_SUFFIXES = {"ms": "ms", "bytes": "B"}
_SIZE_UNITS = {"MiB": 2**20, "MB": 10**6, "KiB": 2**10, "kB": 10**3}
_GRAPHS = ("onnx", "tflite")


def optimize_command(result: Result) -> str | None:
    """Return the command, if a budget is broken that `optimize` could meet."""
    model, target, conversion = result.model, result.target, result.conversion
    broken = [v for v in result.budgets or () if not v.passed and not v.doubt]
    is_suited = model.format in _GRAPHS and not (result.decoder or result.fit or result.estimate)
    if not (is_suited and any(map(_is_for_optimize, broken))) or result.training:
        return None
    data = result.evaluation.data if result.evaluation else None
    words = ["mprof", "optimize", conversion.source.path if conversion else model.path]
    words += ["--device", target.device] if target and target.device != "cpu" else []
    if target and target.threads and result.latency and not result.latency.basis:  # not a board
        words += ["--threads", str(target.threads)]
    words += ["--data", data or "DATA.npz", *_sizes(result)]
    for verdict in result.budgets or ():
        if _is_for_optimize(verdict) or (data and verdict.name in (result.quality or ())):
            sign = ">=" if verdict.at_least else "=" if verdict.unit in _SUFFIXES else "<="
            words += ["--budget", f"{verdict.name}{sign}{_limit(verdict)}"]
    if result.latency and result.latency.source != "measured":
        words += ["--accept", "unmeasured"]
    return command_line([*words, "-o", f"best.{model.format}"])


def _limit(verdict: BudgetVerdict) -> str:
    """Write a limit exactly, and a size in the largest unit that divides it."""
    sizes = _SIZE_UNITS.items() if verdict.unit == "bytes" else ()
    for name, size in sizes:
        if verdict.limit % size == 0:
            return f"{verdict.limit / size:.12g}{name}"
    return f"{verdict.limit:.12g}{_SUFFIXES.get(verdict.unit, '')}"


def _is_for_optimize(verdict: BudgetVerdict) -> bool:
    return verdict.name.startswith(("latency", "throughput", "size", "flash"))


def _sizes(result: Result) -> Iterator[str]:
    model, conversion, target = result.model, result.conversion, result.target
    for name, size in model.dims.items():
        is_given = name.isidentifier() and name not in model.defaulted_dims
        if is_given and not (is_batch_name(name) or result.evaluation):  # data sets its own sizes
            yield from ("--dim", f"{name}={size}")
    if target and (target.batch or 1) > 1:
        yield from ("--batch", str(target.batch))
    if conversion and conversion.source.format in ("function", "torchscript", "pickle"):
        for tensor in conversion.source.inputs:
            yield from ("--shape", f"{tensor.name}={format_shape(tensor.shape)}")

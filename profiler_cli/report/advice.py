"""The commands that a report suggests, each with the settings of a result."""

from typing import Any

from profiler_cli.core.options import replay
from profiler_cli.core.options.commands import OptimizeArgs
from profiler_cli.core.options.option import pick
from profiler_cli.core.record import BudgetVerdict, Result
from profiler_cli.core.source_kinds import GRAPHS
from profiler_cli.report.labels import variant_name

_SUFFIXES = {"ms": "ms", "bytes": "B"}
_SIZE_UNITS = {"MiB": 2**20, "MB": 10**6, "KiB": 2**10, "kB": 10**3}
#: The scores that are given only where `--metric` names them.
_ON_REQUEST = ("top5", "mse", "mae", "miou")


def per_op_command(result: Result) -> str:
    """Return the command that times a result's model again, with its layers."""
    options = replay.conversion_options(result) if variant_name(result) else {}
    options |= replay.timing_options(result) | replay.size_options(result)
    files = result.method.input_files if result.method else {}
    options["inputs"] = {name: file for name, file in files.items() if file}
    options["provider_options"] = result.target and result.target.options
    return replay.mprof_command(
        "profile", result.model.path, options | {"per_op": True}, "FILE.json"
    )


def optimize_command(result: Result) -> str | None:
    """Return the command, if a budget is broken that `optimize` could meet."""
    model, latency, conversion = result.model, result.latency, result.conversion
    broken = [v for v in result.budgets or () if not v.passed and not v.doubt]
    is_suited = model.format in GRAPHS and not (result.decoder or result.fit or result.estimate)
    if not (is_suited and any(map(_is_for_optimize, broken))) or result.training:
        return None
    data = result.evaluation.data if result.evaluation else None
    options: dict[str, Any] = pick(replay.timing_options(result), OptimizeArgs)
    if not latency or latency.basis:  # a board has one thread
        options.pop("threads", None)
    options["data"] = data or "DATA.npz"
    options["pixels"] = result.method and result.method.pixels
    options["dtypes"] = replay.conversion_options(result).get("dtypes")
    options |= replay.size_options(result)
    if data:  # it sets its own sizes
        options.pop("dims", None)
    kept = [
        verdict
        for verdict in result.budgets or ()
        if _is_for_optimize(verdict) or (data and verdict.name in (result.quality or ()))
    ]
    options["metric"] = [verdict.name for verdict in kept if verdict.name in _ON_REQUEST]
    options["budgets"] = list(map(_budget, kept))
    if latency and latency.source != "measured":
        options["accept"] = "unmeasured"
    source = conversion.source.path if conversion else model.path
    return replay.mprof_command("optimize", source, options, f"best.{model.format}")


def _budget(verdict: BudgetVerdict) -> str:
    sign = ">=" if verdict.at_least else "=" if verdict.unit in _SUFFIXES else "<="
    return f"{verdict.name}{sign}{_limit(verdict)}"


def _limit(verdict: BudgetVerdict) -> str:
    """Write a limit exactly, and a size in the largest unit that divides it."""
    sizes = _SIZE_UNITS.items() if verdict.unit == "bytes" else ()
    for name, size in sizes:
        if verdict.limit % size == 0:
            return f"{verdict.limit / size:.12g}{name}"
    return f"{verdict.limit:.12g}{_SUFFIXES.get(verdict.unit, '')}"


def _is_for_optimize(verdict: BudgetVerdict) -> bool:
    return verdict.name.startswith(("latency", "throughput", "size", "flash"))

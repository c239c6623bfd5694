"""A model's result before anything has run: its description, its counts and its warnings."""

import platform
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.analysis.cost.unknown_weights import unknown_weights
from profiler_cli.analysis.static import analyse, describe
from profiler_cli.core.errors import listing
from profiler_cli.core.record import Environment, ModelInfo, Result, Rewrite, Static
from profiler_cli.core.text import as_text
from profiler_cli.core.version import __version__
from profiler_cli.devices.local import machine
from profiler_cli.graph.ir.model import Model

if TYPE_CHECKING:
    from profiler_cli.transform.convert.result import ConvertedModel


def environment() -> Environment:
    """Describe this machine, now."""
    return Environment(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        os=machine.os_name(),
        cpu=machine.cpu_model(),
        versions={"mprof": __version__, "python": platform.python_version()},
    )


def unmatched_flags(model: Model, converted: "ConvertedModel | None") -> Mapping[str, str]:
    """Return the flags that name something which a model lacks, each with what it has instead."""
    return {**model.resolution.unmatched, **(converted.unmatched if converted else {})}


def totals_warnings(static: Static | None) -> list[str]:
    """Return the warning that a model's totals are not exact, if they are not."""
    if static is None or static.exact:
        return []
    if static.totals == "observed":
        return ["The totals are observed in a run on these inputs. Other data may change them."]
    kind = "partial" if static.totals == "partial" else "an upper bound"
    first, count = static.inexact_nodes[0], len(static.inexact_nodes)
    others = f" and {count - 1:,} more" if count > 1 else ""
    return [f'The totals are {kind}, because of "{first.name}" ({first.op}){others}.']


def _weight_warnings(model: Model, static: Static | None) -> Iterator[str]:
    if missing := [f'"{as_text(file.name)}"' for file in model.missing_files]:
        yield (
            f"The external data file {listing(missing, 3)} is missing. The counts come from the "
            "graph alone, and the size on disk is not known."
        )
    for file in model.cut_files[:1]:
        yield f'"{as_text(file.name)}" is cut short. The counts come from its header alone.'
    if model.has_random_ranges:
        yield (
            "Random inputs set its int8 ranges, so it is good for timing only. For a model to "
            "use, quantize with --calibration DATA."
        )
    if static and static.parameters is None:
        for node, reason in islice(unknown_weights(model).items(), 1):
            yield f'The parameters are not known, because "{node.name}" ({node.op}) {reason}.'


def static_result(
    name: str, path: Path, model: Model, rewrite: Rewrite | None, converted: "ConvertedModel | None"
) -> Result:
    """Describe and count a model."""
    resolution = model.resolution
    static = analyse(model) if model.has_layers else None
    warnings = [*resolution.warnings, *model.warnings, *(converted.warnings if converted else ())]
    warnings += [
        f"{flag} does not apply to this model." for flag in unmatched_flags(model, converted)
    ]
    if converted and (proof := converted.conversion.proof) and proof.doubt:
        warnings.append(
            f"The conversion is not verified: {proof.doubt} Give real data with --input."
        )
    warnings += [*_weight_warnings(model, static), *totals_warnings(static)]
    files = (path, *model.external_files)
    info = ModelInfo(
        path=as_text(name),
        format=model.format,
        file_bytes=None
        if model.missing_files or model.cut_files
        else sum(each.stat().st_size for each in files),
        inputs=tuple(map(describe, model.graph.inputs)),
        outputs=tuple(map(describe, model.graph.outputs)),
        dims=dict(resolution.dims),
        defaulted_dims=resolution.defaulted,
        guessed_dims=dict(resolution.guessed),
        other_guesses=model.guesses,
        signature=model.signature,
        rewrite=rewrite,
        random_calibration=model.has_random_ranges,
    )
    distinct = tuple(dict.fromkeys(warnings))
    result = Result("ok", None, distinct, info, static, environment=environment())
    return replace(result, conversion=converted.conversion) if converted else result

"""Saved results as a side of a comparison: how to match one, and which may be compared."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from profiler_cli.commands.pipeline.loaded_model import about
from profiler_cli.commands.pipeline.model_source import ModelSource
from profiler_cli.core.errors import InputError
from profiler_cli.core.options.replay import timing_options
from profiler_cli.core.paths import expand_home
from profiler_cli.core.record import DecoderCost, Latency, Record, Result
from profiler_cli.core.runtimes import OPTIONAL_RUNTIMES
from profiler_cli.core.source_kinds import GRAPHS
from profiler_cli.core.units import format_cores, format_shape
from profiler_cli.core.validation import device_names
from profiler_cli.devices.local.driver import is_local_name
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import Resolution, ShapeRequest, TokenRequest, with_size
from profiler_cli.report.labels import setting, token_counts, variant_name
from profiler_cli.report.quality import is_only_scored


def request_like(result: Result, file: ModelSource, request: ShapeRequest) -> ShapeRequest:
    """Request a stored result's shapes. Fixed shapes are rewritten only if the record's were."""
    if (cost := result.decoder) and request.tokens:
        return replace(request, tokens=replace(_stored_tokens(cost), **request.tokens.given))
    if request.tokens and not request.tokens.given and result.model.format != "gguf":
        request = replace(request, tokens=None)  # the record is of a single call
    if request.shapes or request.data_shapes:
        return request
    conversion, inputs = result.conversion, result.model.inputs
    if conversion and conversion.source.format == file.kind != conversion.to:
        inputs, batch = conversion.source.inputs, result.target.batch if result.target else None
        request = replace(request, batch=request.batch or (batch if batch != 1 else None))
    if file.kind not in GRAPHS:
        named = inputs if conversion and not result.model.guessed_dims else ()
        shapes = {t.name: tuple(d or 0 for d in t.shape or ()) for t in named}
        return replace(request, shapes=shapes)
    with about(file.name):
        signature = result.model.signature if file.kind == result.model.format else None
        request = replace(request, signature=request.signature or signature)
        model = read_model(file.path, replace(request, batch=None))
        if request.dims or result.model.guessed_dims:
            return _with_stored_dims(result, model.resolution, request)
        stored = [tensor.shape or () for tensor in inputs]
        ranks = [len(tensor.shape or ()) for tensor in model.graph.inputs]
        if ranks != list(map(len, stored)) or any(None in shape for shape in stored):
            return request
        names = [tensor.name for tensor in model.graph.inputs]
        shapes = {n: tuple(d or 0 for d in shape) for n, shape in zip(names, stored, strict=True)}
        if result.model.rewrite is None:
            allowed = read_model(file.path, replace(request, batch=None, shapes=shapes))
            shapes = {tensor.name: tensor.dims for tensor in allowed.graph.inputs}
    for name, axis in zip(names, model.resolution.batch_axes, strict=True):
        if request.batch and axis is not None:
            shapes[name] = with_size(shapes[name], axis, request.batch)
    return replace(request, shapes=shapes)


def _stored_tokens(cost: DecoderCost) -> TokenRequest:
    """Return a generation's counts. A context that only holds its tokens follows from them."""
    has_room = cost.context > cost.depth + cost.prompt_tokens + cost.new_tokens
    context = cost.context if has_room and cost.cache == "shared" else None
    return TokenRequest(cost.prompt_tokens, cost.new_tokens, cost.depth, context)


def _with_stored_dims(
    result: Result, resolution: Resolution, request: ShapeRequest
) -> ShapeRequest:
    """Take from a stored result the dimensions and the batch that the user has not set."""
    free = (
        name
        for name in resolution.dims
        if name.isidentifier() and name not in resolution.batch_names
    )
    # What was a guess in the record stays one, and so passes no budget.
    known = result.model.dims.keys() - result.model.guessed_dims.keys()
    dims = {name: result.model.dims[name] for name in free if name in known}
    batch = result.target.batch if result.target else None
    if request.batch or not request.dims.keys().isdisjoint(resolution.batch_names):
        batch = request.batch
    if batch == 1 and not request.batch and result.model.guessed_dims:
        batch = None
    return replace(request, dims=dims | dict(request.dims), batch=batch)


def replay_options(result: Result, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that time another model as a stored result was timed."""
    target, method = result.target, result.method
    if result.estimate or result.training:
        raise InputError(
            'The record is an estimate, so no model is timed against it. Save one with "mprof '
            'estimate -o", and compare the two records.'
        )
    if target is None or method is None:
        return {"device": target.device} if target and result.evaluation else {}
    # A record may come from someone else, and these two options can name a library to load.
    if target.options and "provider_options" not in given:
        flags = " ".join(f"--provider-option {k}={v}" for k, v in target.options.items())
        raise InputError(f"The record was timed with options. To do the same, add {flags}.")
    if target.delegate and "delegate" not in given:
        raise InputError(f"The record was timed with --delegate {target.delegate}. Give that too.")
    # On this machine an accelerator settles the device, so the record's would undo --device.
    other = device_names(given.get("device", target.device))[0].strip().lower()
    moves = other != target.device and is_local_name(other)
    options = timing_options(result)
    if moves:
        del options["accelerator"], options["transfer"]
    if moves or given.get("accelerator") == ["cpu"]:
        del options["require_accelerator"]
    if "runs" in given or "duration_s" in given:  # each rules the other out
        del options["runs"], options["duration_s"]
    return options


def input_files(result: Result, beside: Path) -> Mapping[str, Path]:
    """Find a stored result's `--input` files, from here or from the record's folder."""
    names = result.method.input_files if result.method else {}
    for folder in (Path(), beside):
        paths = {key: folder / expand_home(name or "") for key, name in names.items()}
        if all(map(Path.is_file, paths.values())):
            return paths
    return {}


def stored_pixels(records: Iterable[Record | None]) -> str | None:
    """Return the `--pixels` with which some records were scored, if they agree on one."""
    results = (result for record in records if record for result in record.results)
    found = {result.method.pixels for result in results if result.method and result.evaluation}
    return found.pop() if len(found) == 1 else None


def check_alike(a: Result, b: Result, allowed: bool) -> list[str]:
    """Reject timings from different machines or software. If `allowed`, return warnings."""
    if not (a.target and b.target) or any(map(is_only_scored, (a, b))):
        return []
    if a.latency and b.latency and a.latency.source != b.latency.source:
        raise InputError(
            f"A's time is {a.latency.source} and B's is {b.latency.source}. "
            "One kind cannot stand in for the other, so time both in the same way."
        )
    facts = {"CPU": "processor", "device's model": "device_model", "serial": "serial"}
    facts |= {"OS": "os", "OS build": "os_build"}
    optional = {} if a.target.serial else {"host": "host"}
    optional |= {"GPU": "adapter", "GPU's driver": "driver"}
    if a.target.runtime == b.target.runtime:
        optional[f"version of {a.target.runtime}"] = "runtime_version"
    for fact, field in optional.items():
        if getattr(a.target, field) and getattr(b.target, field):
            facts[fact] = field
    mismatches = [
        f"A and B differ in the {fact}: {getattr(a.target, field) or 'unknown'} and "
        f"{getattr(b.target, field) or 'unknown'}."
        for fact, field in facts.items()
        if getattr(a.target, field) != getattr(b.target, field)
    ]
    if all(governors := [_governor(a), _governor(b)]) and governors[0] != governors[1]:
        mismatches.append(f"A and B differ in the CPU's governor: {' and '.join(governors)}.")
    if mismatches and not allowed:
        raise InputError(f"{mismatches[0]} Time both on one, or add --allow-mismatch.")
    return mismatches


def _governor(result: Result) -> str:
    processes = result.latency.processes if result.latency else ()
    return "+".join(sorted({p.after.governor for p in processes if p.after and p.after.governor}))


def other_settings(a: Result, b: Result, ignored: Collection[str] = ()) -> list[str]:
    """Describe the settings that differ, which may be the very thing that the user is comparing."""
    first, second = settings_in(a), settings_in(b)
    return [
        f"A and B differ in the {name}: {first[name]} and {second[name]}."
        for name in sorted(first.keys() & second.keys() - {"device", *ignored})
        if first[name] != second[name]
    ]


def settings_in(result: Result) -> dict[str, object]:
    """Return the settings that affect a result's time."""
    shapes = ", ".join(format_shape(tensor.shape) for tensor in result.model.inputs)
    found: dict[str, object] = {"input shapes": shapes} if shapes else {}
    if result.decoder:
        found = {"tokens": token_counts(result.decoder)}
    found["conversion"] = variant_name(result) or "none"
    if target := result.target:
        found |= {"device": target.device, "threads": target.threads}
        found |= {"accelerator": target.accelerator, "runner": target.runner}
        is_optional = target.runtime in OPTIONAL_RUNTIMES
        found["runtime"] = target.runtime if is_optional else "the format's own"
        found["provider options"] = setting("Options", result)
        found["copies that are timed"] = target.copies or "both"
        if result.estimate or result.training:
            found["estimate's floats"] = target.precision or "its own"
        found["cores"] = format_cores(target.cores or ()) or "any"
        found["interval in ms"] = result.method and result.method.interval_ms
        found["duration in s"] = result.method and result.method.duration_s
    if result.latency and result.latency.basis:
        found["way that the board is timed"] = _board_timing(result.latency)
    return found


def _board_timing(latency: Latency) -> str:
    if latency.source != "emulated":
        return "its own timer"
    if latency.stall_cycles is not None:
        return "the cycle model"
    return "assumed cycles an instruction" if latency.cycles else "one cycle an instruction"

"""Names for results, and the settings that tell results apart."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any, TypeVar

from profiler_cli.core.record import Conversion, DecoderCost, Result, Source, Target
from profiler_cli.core.runtimes import LLAMA_CPP, OPTIONAL_RUNTIMES
from profiler_cli.core.units import format_cores
from profiler_cli.report import cells

#: Each setting's usual value, which labels leave out, and the wording of any other value.
SETTINGS = {
    "Runtime": ("own", "{}"),
    "Runner": ("mprof", "by {}"),
    "Accel.": ("cpu", "{}"),
    "Options": ("none", "{}"),
    "Copies": ("both", "copies: {}"),
    "Cores": ("any", "cores {}"),
}
#: The axes of a sweep that `conversion`, `target` and `method` already hold.
_RECORDED_AXES = (
    "models", "runtime", "quantize", "devices", "runner", "accelerator", "cores", "batch",
    "threads", "interval", "transfer", "provider_options",
)  # fmt: skip
#: The parts of a label, each after the text that joins it to the one before.
LabelParts = tuple[tuple[str, str], ...]
_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def label(result: Result, names: Mapping[str, str] | None = None) -> str:
    """Name a result by its model, its device and its unusual settings."""
    return joined(label_parts(result, names))


def joined(parts: LabelParts) -> str:
    """Join the parts of a label."""
    return "".join(joint + text if n else text for n, (joint, text) in enumerate(parts))


def model_on_device(model: str, device: str) -> LabelParts:
    """Return the start of a label."""
    return (", ", model), (" on ", device)


def label_parts(result: Result, names: Mapping[str, str] | None = None) -> LabelParts:
    """Return the parts of a result's label, for callers that leave some out."""
    name, target = model_name(result, names), result.target
    if target is None:
        sizes = (f"{key} {size}" for key, size in result.model.varied_sizes.items())
        return tuple((", ", text) for text in (name, *sizes))
    parts = []
    for title, (usual, wording) in SETTINGS.items():
        if setting(title, result) not in (usual, target.device):
            parts.append(wording.format(setting(title, result)))
    if target.precision and (result.estimate or result.training):
        parts.append(target.precision)
    parts += (f"{key} {value}" for key, value in other_axes(result).items())
    if result.point and "interval" in result.point.settings:
        parts.append(f"interval {interval(result)}")
    axes = [*result.model.varied_sizes, *(result.point.settings if result.point else ())]
    if (target.batch or 1) > 1 or (target.batch and "batch" in axes):
        parts.append(f"batch {target.batch}")
    if target.threads:
        parts.append(cells.counted(target.threads, "thread"))
    return *model_on_device(name, target.device), *((", ", text) for text in parts)


def model_name(result: Result, names: Mapping[str, str] | None = None) -> str:
    """Name a result's model, with the variant that it was converted to."""
    path = result.model.path
    name = names[path] if names and path in names else PureWindowsPath(path).name
    return f"{name} as {variant_name(result)}" if variant_name(result) else name


def sized_name(result: Result, names: Mapping[str, str] | None = None) -> str:
    """Name a result's model, with its size from each list of sizes."""
    return label(replace(result, target=None), names)


def model_identity(result: Result) -> Hashable:
    """Return what the results of one model share, in one variant and at one size."""
    model = result.model
    return model.path, variant_name(result), model.signature, model.inputs, result.decoder


def have_same_sizes(results: Iterable[Result], per_item: bool = False) -> bool:
    """Return whether results ran at the same sizes, without which none is the best."""
    sizes: dict[str, int] = {}
    results = list(results)
    if len({result.decoder and token_counts(result.decoder) for result in results}) > 1:
        return False
    return all(
        sizes.setdefault(name, size) == size or (per_item and name == "batch")
        for result in results
        for name, size in result.model.varied_sizes.items()
    )


def variant_name(result: Result) -> str:
    """Name the format and the quantization that a model was converted to, or return ""."""
    conversion = result.conversion
    if conversion is None or conversion.source.path != result.model.path:
        return ""
    words = [conversion.to, *quantizer_settings(conversion)]
    if conversion.keep_float:
        only, *others = conversion.keep_float
        words.append(f"with {len(conversion.keep_float) if others else only} in float")
    return " ".join(words)


def quantizer_settings(conversion: Conversion) -> list[str]:
    """List the quantization, and those of its settings that were not left at their defaults."""
    settings = conversion.scheme, conversion.quantize_ops, conversion.calibration_method
    return list(filter(None, (conversion.quantize, *settings)))


def series_names(results: Sequence[Result]) -> list[str]:
    """Name results for tools that track them over time.

    A name stays when a sweep gains an axis. Only results that would share one get more to it.
    """
    models = short_names(results)
    names = [series_name(result, models) for result in results]
    counts = Counter(names)
    for position, result in enumerate(results):
        if counts[names[position]] > 1:
            names[position] += "".join(f", {k} {v}" for k, v in other_axes(result).items())
    return numbered(names)


def series_name(result: Result, models: Mapping[str, str]) -> str:
    """Name a result by its model and its settings, whatever other results its record has."""
    model = replace(result.model, varied_sizes={})
    name = label(replace(result, point=None, model=model), models)
    if result.method and result.method.interval_ms:
        name += f", every {interval(result)}"
    work = token_counts(result.decoder) if result.decoder else cells.shapes(result.model.inputs[:1])
    return f"{name} [{work}]"


def setting(title: str, result: Result) -> str:
    """Return one of a timed result's SETTINGS."""
    target = target_of(result)
    chosen = {
        "Runner": None
        if target.runner == "agent" or target.runtime == LLAMA_CPP
        else target.runner,
        "Runtime": target.runtime if target.runtime in OPTIONAL_RUNTIMES else None,
        "Accel.": target.accelerator,
        "Options": " ".join(f"{key}={value}" for key, value in target.options.items()),
        "Copies": target.copies,
        "Cores": format_cores(target.cores or ()),
    }
    return chosen[title] or SETTINGS[title][0]


def lab_unit(result: Result) -> str:
    """Name the lab's device that a result is from, as SERIAL@HOST, or return ""."""
    target = result.target
    return "@".join(filter(None, (target.serial, target.host))) if target and target.host else ""


def time_source(result: Result) -> Source | None:
    """Return whether a result's time is measured, emulated or estimated."""
    timed = result.training or result.latency
    return timed.source if timed else None


def is_partly_estimated(result: Result) -> bool:
    """Return whether an estimate leaves layers out."""
    return any(section and section.partial for section in (result.estimate, result.training))


def token_counts(cost: DecoderCost) -> str:
    """Say what a generation does."""
    depth = f" at depth {cost.depth:,}" if cost.depth else ""
    return f"{cost.prompt_tokens:,} prompt and {cost.new_tokens:,} new tokens{depth}"


def interval(result: Result) -> str:
    """Return the time from one inference's start to the next's."""
    interval_ms = result.method and result.method.interval_ms
    return f"{interval_ms:g} ms" if interval_ms else "none"


def other_axes(result: Result) -> dict[str, str]:
    """Return the settings that vary and that no target shows, such as a dimension's size."""
    settings = result.point.settings if result.point else {}
    others = (key for key in settings if key.partition(".")[0] not in _RECORDED_AXES)
    sizes = result.model.varied_sizes.items()
    return {
        **{name: str(size) for name, size in sizes if not (name == "batch" and result.target)},
        **{key.removeprefix("dims."): settings[key] for key in others},
    }


def axis_value(key: str, result: Result) -> str:
    """Return one of a result's other axes, or nothing where it has no such axis."""
    return other_axes(result).get(key, "")


def short_names(results: Iterable[Result]) -> dict[str, str]:
    """Name each model by the shortest end of its path that no other model has."""
    # A record may come from any system, and Windows's rules take both kinds of slash.
    parts = {result.model.path: PureWindowsPath(result.model.path).parts for result in results}
    endings = Counter(
        folders[-n:] for folders in parts.values() for n in range(1, len(folders) + 1)
    )
    unique = {
        path: next(
            (folders[-n:] for n in range(1, len(folders)) if endings[folders[-n:]] == 1), None
        )
        for path, folders in parts.items()
    }
    return {path: "/".join(ending) if ending else path for path, ending in unique.items()}


def numbered(names: list[str]) -> list[str]:
    """Add a number to each name that repeats an earlier one."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return distinct


def titled(results: Iterable[Result], names: Mapping[str, str]) -> list[tuple[str, Result]]:
    """Pair each result with a label that no other result has."""
    results = list(results)
    return list(zip(numbered([label(r, names) for r in results]), results, strict=True))


def without(result: Result, *settings: str) -> Result:
    """Return a result whose label leaves out some fields of its target, such as `batch`."""
    unset: dict[str, Any] = dict.fromkeys(settings)
    return replace(result, target=result.target and replace(result.target, **unset))


def target_of(result: Result) -> Target:
    """Return the target of a result that is known to have one."""
    assert result.target is not None
    return result.target


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Group items by a key, in the order in which the keys first appear."""
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups

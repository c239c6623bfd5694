"""Saved results as a side of a comparison: which belong together, and which may be compared."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from profiler_cli.errors import InputError, listing
from profiler_cli.record import Result
from profiler_cli.report.labels import label
from profiler_cli.units import format_cores, format_shape


def selected(name: str, results: Sequence[Result], options: Mapping[str, Any]) -> list[Result]:
    """Keep the results of a record that `--device`, `--threads` and `--batch` pick."""
    wanted = {key: options[key] for key in ("device", "threads", "batch") if key in options}
    if len(results) == 1:
        return list(results)
    kept = [
        result
        for result in results
        if all(str(getattr(result.target, key, None)) == str(v) for key, v in wanted.items())
    ]
    if not kept:
        flags = " ".join(f"--{key} {value}" for key, value in wanted.items())
        has = listing(map(label, results))
        raise InputError(f"{name} has no result{f' for {flags}' if flags else ''}. It has: {has}.")
    return kept


def of_model(name: str, results: Sequence[Result], model: str) -> list[Result]:
    """Keep the results that a model is to be held against: all, or else those of its namesake."""
    models = dict.fromkeys(result.model.path for result in results)
    if len(models) == 1:
        return list(results)
    namesakes = [path for path in models if _file_name(path) == _file_name(model)]
    if len(namesakes) != 1:
        raise InputError(
            f"{name} holds several models ({listing(models)}), and {_file_name(model)} is not the "
            "name of one. Save a record of one model."
        )
    return [result for result in results if result.model.path == namesakes[0]]


def matched(
    a: Sequence[Result], b: Sequence[Result]
) -> tuple[list[tuple[Result, Result]], list[str]]:
    """Pair the results of two records by their settings, and name those that are left over."""
    if len(a) == len(b) == 1:
        return [(a[0], b[0])], []
    by_model = any(len({result.model.path for result in side}) > 1 for side in (a, b))
    firsts, seconds = (dict(_keyed(side, by_model)) for side in (a, b))
    pairs = [(firsts[key], seconds[key]) for key in firsts if key in seconds]
    if not pairs:
        raise InputError(
            "No result in one record has the same model, device, threads and shapes as one in the "
            "other. Pick one of each with --device, --threads and --batch."
        )
    left = [
        f"Only {side} has {listing(labels, 3)}."
        for side, own, other in (("A", firsts, seconds), ("B", seconds, firsts))
        if (labels := [label(result) for key, result in own.items() if key not in other])
    ]
    return pairs, left


def options_of(result: Result) -> dict[str, Any]:
    """Return the options that time another model as a stored result was timed."""
    target, method = result.target, result.method
    if target is None or method is None:
        return {}
    return {
        "device": target.device,
        "threads": target.threads,
        "accelerator": target.accelerator,
        "runner": target.runner,
        "cores": format_cores(target.cores) if target.cores else None,
        "runs": method.runs,
        "warmup": method.warmup,
        "interval_ms": method.interval_ms,
        "seed": method.seed,
    }


def check_alike(a: Result, b: Result, allowed: bool) -> list[str]:
    """Refuse timings from different machines or software, or return what to warn of."""
    if not (a.target and b.target):
        return []
    if a.latency and b.latency and a.latency.source != b.latency.source:
        raise InputError(
            f"A's time is {a.latency.source} and B's is {b.latency.source}. "
            "One kind cannot stand in for the other, so time both in the same way."
        )
    facts = {"CPU": "processor", "phone": "device_model", "phone's serial": "serial"}
    facts |= {"OS": "os", "OS build": "os_build"}
    if (
        a.target.runtime == b.target.runtime
        and a.target.runtime_version
        and b.target.runtime_version
    ):
        facts[f"version of {a.target.runtime}"] = "runtime_version"
    mismatches = [
        f"A and B differ in the {fact}: {getattr(a.target, field) or 'unknown'} and "
        f"{getattr(b.target, field) or 'unknown'}."
        for fact, field in facts.items()
        if getattr(a.target, field) != getattr(b.target, field)
    ]
    if mismatches and not allowed:
        raise InputError(f"{mismatches[0]} Time both on one, or add --allow-mismatch.")
    return mismatches


def other_settings(a: Result, b: Result) -> Iterator[str]:
    """Say what else differs, which may be the very thing that the user is comparing."""
    first, second = _settings(a), _settings(b)
    for name in first.keys() & second.keys() - {"device"}:
        if first[name] != second[name]:
            yield f"A and B differ in the {name}: {first[name]} and {second[name]}."


def _settings(result: Result) -> dict[str, object]:
    shapes = ", ".join(format_shape(tensor.shape) for tensor in result.model.inputs)
    found: dict[str, object] = {"input shapes": shapes} if shapes else {}
    if target := result.target:
        found |= {"device": target.device, "threads": target.threads}
        found |= {"accelerator": target.accelerator, "runner": target.runner}
        found["cores"] = format_cores(target.cores or ()) or "any"
        found["interval in ms"] = result.method and result.method.interval_ms
    return found


def _keyed(results: Sequence[Result], by_model: bool) -> Iterator[tuple[object, Result]]:
    """Results that nothing tells apart pair up in their order."""
    seen: Counter[object] = Counter()
    for result in results:
        key = by_model and _file_name(result.model.path), *_settings(result).values()
        seen[key] += 1
        yield (key, seen[key]), result


def _file_name(path: str) -> str:
    return PureWindowsPath(path).name

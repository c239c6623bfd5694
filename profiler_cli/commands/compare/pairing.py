"""Which of a record's results take part in a comparison, and against which."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from profiler_cli.commands.compare.baseline import settings_in
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.record import Result
from profiler_cli.report.labels import label, short_names

#: The options that pick among a record's results.
PICKING = ("device", "threads", "batch", "dims")
#: Fields of a method that affect no time, follow from the rest, or that earlier releases lack.
_NOT_AXES: dict[str, Any] = {"energy": False, "interleave": False, "pixels": None}
_NOT_AXES |= {"input_hashes": {}, "generated_inputs": ()}


class Matches(NamedTuple):
    """How the results of two records pair up."""

    pairs: list[tuple[Result, Result]]
    #: Those that failed and have no partner. They must not let a gate pass.
    failures: list[Result]
    #: A sentence about the other results with no partner, by their side: "A" or "B".
    unpaired: dict[str, str]


def selected(name: str, results: Sequence[Result], options: Mapping[str, Any]) -> list[Result]:
    """Keep the results of a record that the options pick."""
    wanted = {key: options[key] for key in PICKING if key in options}
    dims = wanted.pop("dims", {})

    def is_picked(result: Result) -> bool:
        values = [(getattr(result.target, key, None), value) for key, value in wanted.items()]
        values += [(result.model.dims.get(key), size) for key, size in dims.items()]
        may_be_unknown = result.status != "ok" or result.target is None
        return all(str(a) in _texts(b) or (a is None and may_be_unknown) for a, b in values)

    kept = list(filter(is_picked, results))
    if not kept:
        flags = [f"--{key} {','.join(_texts(value))}" for key, value in wanted.items()]
        flags += (f"--dim {key}={','.join(_texts(size))}" for key, size in dims.items())
        purpose = f" for {' '.join(flags)}" if flags else ""
        raise InputError(f"{name} has no result{purpose}. It has: {listing(map(label, results))}.")
    return kept


def _texts(given: object) -> list[str]:
    return list(map(str, given if isinstance(given, (list, tuple, range)) else [given]))


def for_model(name: str, results: Sequence[Result], model: str) -> list[Result]:
    """Keep the results to compare a model with: all, or else those of the model of that name."""
    models = _models(results)
    namesake = models[0] if len(models) == 1 else _namesake(model, models)
    if namesake is None:
        raise InputError(
            f"{name} holds several models ({listing(models)}), and {model} is not the name of one. "
            "Save a record of one model."
        )
    return [result for result in results if result.model.path == namesake]


def matched(a: Sequence[Result], b: Sequence[Result]) -> Matches:
    """Pair the results of two records by their models and settings."""
    if len(a) == len(b) == 1:
        return Matches([(a[0], b[0])], [], {})
    sides, same_model = (a, b), _same_models(_models(a), _models(b))

    def settings(side: int, result: Result) -> Hashable:
        model = same_model.get(result.model.path) if side else result.model.path
        return model, *settings_in(result).values()

    def settings_and_method(side: int, result: Result) -> Hashable:
        method = result.method and replace(result.method, **_NOT_AXES)
        if method and method.target_ci:  # the noise decided how many ran
            method = replace(
                method, processes=0, runs=method.runs and method.runs // max(method.processes, 1)
            )
        return settings(side, result), result.model.signature, repr(method)

    # The method may have changed, as from 100 runs to 200. It counts only where it is an axis.
    partners = dict(_partners(sides, settings, in_order=False))
    partners |= _partners(sides, settings_and_method, in_order=True)
    failures, unpaired = [], {}
    for title, side, paired in (("A", a, set(partners)), ("B", b, set(partners.values()))):
        left, names = [r for n, r in enumerate(side) if n not in paired], short_names(side)
        failures += [result for result in left if result.status != "ok"]
        if labels := [label(result, names) for result in left if result.status == "ok"]:
            unpaired[title] = f"Only {title} has {listing(labels, 3)}."
    if not partners and not failures:
        raise InputError(
            "No result in one record has the same model, device, threads and shapes as one in the "
            "other. Pick one of each with --device, --threads, --batch and --dim."
        )
    return Matches([(a[i], b[j]) for i, j in sorted(partners.items())], failures, unpaired)


def _partners(
    sides: Sequence[Sequence[Result]], key_for: Callable[[int, Result], Hashable], in_order: bool
) -> Iterator[tuple[int, int]]:
    """Yield the positions of results with one key. Several pair `in_order`, or not at all."""
    firsts, seconds = groups = list[dict[Hashable, list[int]]](({}, {}))
    for side, results in enumerate(sides):
        for position, result in enumerate(results):
            groups[side].setdefault(key_for(side, result), []).append(position)
    for key in firsts.keys() & seconds.keys():
        if in_order or len(firsts[key]) == len(seconds[key]) == 1:
            yield from zip(firsts[key], seconds[key], strict=False)


def _models(results: Sequence[Result]) -> list[str]:
    return list(dict.fromkeys(result.model.path for result in results))


def _same_models(a: Sequence[str], b: Sequence[str]) -> dict[str, str]:
    """Give each of B's models its path in A."""
    if len(a) == len(b) == 1:
        return {b[0]: a[0]}
    found = {path: _namesake(path, a) for path in b}
    return {path: match for path, match in found.items() if match and _namesake(match, b) == path}


def _namesake(path: str, others: Collection[str]) -> str | None:
    """Return the other path that ends most like this one. Many files are called model.onnx."""
    if path in others:
        return path
    shared = Counter({other: _shared_ending(path, other) for other in others})
    (best, length), (_, runner_up) = (*shared.most_common(2), ("", 0))[:2]
    return best if length > runner_up else None


def _shared_ending(*paths: str) -> int:
    parts = zip(*(reversed(PureWindowsPath(path).parts) for path in paths), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], parts)))

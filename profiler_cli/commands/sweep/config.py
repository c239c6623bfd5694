"""Read a sweep config, and list its points."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, get_args

from profiler_cli.analysis.budgets import Budget, BudgetChecker, parse_acceptance, parse_budget
from profiler_cli.commands.sweep.axes import Axis, AxisValue, named_values, parse, read_axes, texts
from profiler_cli.commands.sweep.keys import FILE_KEYS, KEYS, SWEEP_KEYS, SYNONYMS
from profiler_cli.core.errors import InputError, suggestion
from profiler_cli.core.metrics import METRICS, find_metric_name, parse_metric_name
from profiler_cli.core.options.shared import STATIC_QUANTIZATIONS
from profiler_cli.core.record import MustPass
from profiler_cli.core.units import parse_wait, parse_whole
from profiler_cli.core.validation import listed
from profiler_cli.core.yaml_reader import YamlNode, read_yaml
from profiler_cli.transform.convert.options import QUANTIZER_OPTIONS

FORMAT_VERSION = 1
MAX_POINTS = 100_000
#: The keys that have no use without one of some others.
_NEEDS: dict[str, tuple[str, ...]] = {
    "calibration": ("quantize",),
    "pixels": ("calibration", "data"),
}
_NEEDS |= dict.fromkeys(("metric", "preprocess", "limit"), ("data", "reference"))
_GOAL = re.compile(
    r"(?:(?P<max>max\w*|most|highest)|(?P<min>min\w*|least|lowest)|best)[\s_:-]+", re.I
)

#: An entry of `exclude`: the choices that it matches, by the position of their axis.
_Exclusion = Mapping[int, frozenset[AxisValue]]


@dataclass(frozen=True, slots=True)
class PointConfig:
    """One combination of a config's values."""

    model: str
    device: str
    #: The other options, by their keywords in the API.
    options: Mapping[str, Any]
    #: Its value on each axis that has several.
    settings: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class SweepConfig:
    """A sweep's config file, as it was read."""

    path: Path
    axes: Sequence[Axis]
    points: Sequence[PointConfig]
    checker: BudgetChecker
    goal: str | None
    must_pass: MustPass
    wait_s: float | None
    order_seed: int

    def choices(self, key: str) -> list[AxisValue]:
        """List a key's values, apart from `default`."""
        axes = (axis for axis in self.axes if axis.key == key)
        return [choice for axis in axes for choice in axis.choices if choice.value is not None]


def read_config(path: Path, flags: Mapping[str, Any] | None = None) -> SweepConfig:
    """Read a file, or raise InputError with the line at fault. `flags` overrule its keys."""
    root = read_yaml(path)
    fields = root.fields((*KEYS, *SWEEP_KEYS, "trust"), SYNONYMS)
    if "format_version" in fields and fields["format_version"].parsed(parse_whole) > FORMAT_VERSION:
        version = fields["format_version"]
        version.reject(f"this mprof reads format versions up to {FORMAT_VERSION}. Upgrade mprof.")
    if "trust" in fields:
        fields["trust"].reject(
            "a config cannot declare itself trusted. Add --trust to the command."
        )
    if "models" not in fields:
        raise InputError(f'{path} names no model. Add a line such as "models: [model.onnx]".')
    flags = flags or {}
    for key, (needed, *others) in _NEEDS.items():
        if key in fields and {*fields, *flags}.isdisjoint((needed, *others)):
            fields[key].reject(f'"{key}" has no use without "{needed}". Add that, or leave it out.')
    if "runs" in fields and "duration" in fields:
        fields["duration"].reject('"runs" and "duration" both say when to stop. Keep one.')

    keys = (key for key in KEYS if key in fields and key not in flags)
    axes = [axis for key in keys for axis in read_axes(key, fields[key])]
    if "devices" not in fields:
        axes.insert(1, Axis("devices", None, (AxisValue("cpu", "cpu", root),)))
    count = math.prod(len(axis.choices) for axis in axes)
    if count > MAX_POINTS:
        stated = f"{count:,}" if count < 10**15 else "over 1e15"
        raise InputError(f"{path} has {stated} points, and the limit is {MAX_POINTS:,}. Split it.")
    entries = fields["exclude"].items() if "exclude" in fields else []
    points = _points(axes, [_exclusion(entry, axes) for entry in entries], flags)
    if not points:
        fields["exclude"].reject("this excludes every point.")

    def read_key(key: str, parse: Any, default: Any = None) -> Any:
        return fields[key].parsed(parse) if key in fields else default

    return SweepConfig(
        path=path,
        axes=axes,
        points=points,
        checker=_read_budgets(
            fields.get("budgets"), fields.get("accept"), custom_metric_names(points)
        ),
        goal=_goal(fields["goal"], custom_metric_names(points)) if "goal" in fields else None,
        must_pass=read_key("must_pass", _parse_must_pass, "all"),
        wait_s=read_key("wait", parse_wait),
        order_seed=read_key("order_seed", parse_whole, 0),
    )


def _points(
    axes: Sequence[Axis], exclusions: Sequence[_Exclusion], flags: Mapping[str, Any]
) -> list[PointConfig]:
    # Entries that name the same axes share a set, so their number adds nothing to a point.
    excluded: dict[tuple[int, ...], set[tuple[AxisValue, ...]]] = {}
    for each in exclusions:
        excluded.setdefault(tuple(each), set()).update(product(*each.values()))
    points = []
    for choices in product(*(axis.choices for axis in axes)):
        if any(tuple([choices[i] for i in named]) in some for named, some in excluded.items()):
            continue
        options = dict(flags)
        for axis, choice in zip(axes, choices, strict=True):
            if choice.value is not None and axis.name is None:
                options[KEYS[axis.key].name] = choice.value
            elif choice.value is not None:
                options.setdefault(KEYS[axis.key].name, {})[axis.name] = choice.value
        if options.get("accelerator", "cpu") == "cpu":
            options.pop("require_accelerator", None)
        for name, modes in (QUANTIZER_OPTIONS | {"calibration": STATIC_QUANTIZATIONS}).items():
            if options.get("quantize") not in modes:
                options.pop(name, None)
        if options.keys().isdisjoint(("calibration", "data")):
            options.pop("pixels", None)
        settings = {
            a.title: c.text for a, c in zip(axes, choices, strict=True) if len(a.choices) > 1
        }
        points.append(PointConfig(options.pop("model"), options.pop("device"), options, settings))
    return points


def _exclusion(entry: YamlNode, axes: Sequence[Axis]) -> _Exclusion:
    positions = {(axis.key, axis.name): position for position, axis in enumerate(axes)}
    exclusion = {}
    for key, value in entry.fields(KEYS, SYNONYMS).items():
        for name, node in named_values(key, value).items():
            if (key, name) not in positions:
                titles = [axis.title for axis in axes]
                node.reject(
                    f'the sweep does not set "{name or key}". {suggestion(name or key, titles)}'
                )
            axis = axes[positions[key, name]]
            matches = (_matching(axis, *each) for each in texts(key, node))
            exclusion[positions[key, name]] = frozenset().union(*matches)
    if not exclusion:
        entry.reject('an entry of "exclude" needs keys and values, as in "- {batch: 8}".')
    return exclusion


def _matching(axis: Axis, text: str, place: YamlNode) -> set[AxisValue]:
    """Return the values that an exclusion matches. None at all would let unwanted points run."""
    if axis.key in ("models", "devices", *FILE_KEYS):
        patterns = {text.lower(), os.path.normpath(place.file(text)).lower()}
        found = {
            choice
            for choice in axis.choices
            for name in (choice.text, os.path.normpath(str(choice.value)), Path(choice.text).name)
            if any(name.lower() == each or fnmatchcase(name.lower(), each) for each in patterns)
        }
    else:
        value = parse(axis.key, text, place)
        found = {axis.by_value[value]} if value in axis.by_value else set()
    if not found:
        known = [choice.text for choice in axis.choices]
        place.reject(
            f'"{text}" is not among the values of "{axis.title}". {suggestion(text, known)}'
        )
    return found


def custom_metric_names(points: Sequence[PointConfig]) -> list[str]:
    """Return the keys in `quality` of the user's own metrics, and run none of their code."""
    names = listed(points[0].options.get("metric"))
    return [re.split("[:.]", name)[-1] for name in names if ":" in name]


def _read_budgets(
    budgets: YamlNode | None, accept: YamlNode | None, custom: Sequence[str]
) -> BudgetChecker:
    """Read the budgets: a mapping, or a list of mappings or of texts such as `latency=20ms`."""
    limits: list[Budget] = []
    for entry in budgets.items() if budgets else ():
        if not entry.is_mapping:
            limits.append(entry.parsed(partial(parse_budget, custom=custom)))
            continue
        for name, limit in entry.named().items():
            limits.append(limit.parsed(partial(_budget_named, name, custom)))
    accepted = [
        word
        for item in (accept.items() if accept else ())
        for word in item.parsed(lambda text: list(map(parse_acceptance, text.split(","))))
    ]
    return BudgetChecker(tuple(dict.fromkeys(limits)), accepted)


def _budget_named(name: str, custom: Sequence[str], limit: str) -> Budget:
    return parse_budget(f"{name}={limit}", custom)


def _goal(value: YamlNode, custom: Sequence[str]) -> str:
    """Read `throughput`, `max throughput` or `{maximize: throughput}`."""
    words = value.named().items() if value.is_mapping else [("", value)]
    text = " ".join(f"{key} {each.text()}" for key, each in words).strip()
    direction = _GOAL.match(text)
    name = text[direction.end() if direction else 0 :]
    if custom and not find_metric_name(name):
        if direction and (direction["max"] or direction["min"]):
            value.reject(f'a metric says itself which way is better. Write "goal: {name}".')
        return name.lower()
    try:
        name = parse_metric_name(name)
    except ValueError as error:
        value.reject(str(error))
    if direction and direction["min" if METRICS[name].higher_is_better else "max"]:
        value.reject(f'the best {name} is the other way. Write "goal: {name}".')
    return name


def _parse_must_pass(text: str) -> str:
    if text.lower() not in get_args(MustPass):
        raise ValueError(f'"{text}" is not a choice. {suggestion(text, get_args(MustPass))}')
    return text.lower()

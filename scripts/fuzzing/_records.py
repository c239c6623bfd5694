"""Records made from the record's own types, so that a new field is fuzzed with no more work."""

import contextlib
import dataclasses
import json
import types
from random import Random
from typing import Any, Literal, Union, get_args, get_origin

from fuzzing._trees import INTEGERS, change
from profiler_cli.core.record import Environment

_VALUES: tuple[object, ...] = (
    *INTEGERS,
    *(10**400, 0.0, 0.0, -1.0, 1e-320, 1e299, True, False, [], {}),
    *("", "\x1b[2J\n|", "\ud800", "measured", "emulated", "failed", "partial", "ram", "latency"),
)
#: The fields that point into a list, and those with a form of their own.
_FIXED: dict[str, object] = {
    **dict.fromkeys(("a", "b", "result", "best_latency", "best_throughput", "chosen"), 0),
    **dict.fromkeys(("depth", "first", "last", "peak_step", "step", "blob"), 0),
    **{name: [0] for name in ("pareto", "members")},
    **{name: [0] for name in ("lowest_latency", "highest_throughput", "best_on_goal")},
    "timeline": [[0, 0.0, 1.0]],
}


def example(kind: Any) -> Any:
    """Return a value of a type, as JSON has it, with nothing left out and one item in each list."""
    origin, arguments = get_origin(kind), get_args(kind)
    if dataclasses.is_dataclass(kind):
        fixed = _FIXED | ({"time": "2025-01-01T00:00:00+00:00"} if kind is Environment else {})
        return {f.name: fixed.get(f.name, example(f.type)) for f in dataclasses.fields(kind)}
    if origin in (Union, types.UnionType):
        return example(arguments[0])
    if origin is Literal:
        return arguments[0]
    if origin is tuple:
        return [example(each) for each in arguments if each is not ...]
    if origin is dict:
        return {"text": example(arguments[1])}
    return {int: 1, float: 1.0, str: "text", bool: True}[kind]


def mutate_json(data: bytes, rng: Random) -> bytes:
    """Change one value."""
    with contextlib.suppress(ValueError, RecursionError):
        tree = json.loads(data)
        change(tree, rng, _VALUES)
        return json.dumps(tree, separators=(",", ":")).encode()
    return data

"""Changes to the lists and mappings of JSON and YAML."""

import copy
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any

#: Small sizes, and the edges of the integer types.
INTEGERS = (
    0,
    0,
    1,
    1,
    -1,
    2,
    3,
    4,
    5,
    8,
    -2,
    -5,
    255,
    2**16,
    2**31 - 1,
    -(2**31),
    2**62,
    2**63 - 1,
)


def change(tree: Any, rng: Random, values: Sequence[Any]) -> None:
    """Drop or repeat an item, or replace it by another, or by one of `values`."""
    places = list(_places(tree))
    if not places:
        return
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    alike = [value for value in values if type(value) is type(holder[key])]
    match rng.randrange(8):
        case 0:
            del holder[key]
        case 1 if isinstance(holder, list):
            holder.append(copy.deepcopy(holder[key]))
        case 1 | 2:
            holder[key] = copy.deepcopy(other[other_key])
        case 3:
            holder[key] = None
        case number:
            holder[key] = copy.deepcopy(rng.choice(alike if alike and number > 4 else values))


def _places(tree: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(tree, (dict, list)):
        for key in tree if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from _places(tree[key])

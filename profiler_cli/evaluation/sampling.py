"""Choose the items that stand for a whole data set. The same set always gives the same ones."""

import random
from collections.abc import Hashable, Iterable
from itertools import pairwise


def spread(count: int, most: int | None, classes: Iterable[Hashable] | None = None) -> list[int]:
    """Return the positions of at most `most` items, in order.

    With each item's class, every class gets its share of them, to within one item.
    """
    if most is None or most >= count:
        return list(range(count))
    # Of its methods, only random() is promised to give the same numbers in every Python.
    draw = random.Random(0).random
    groups: dict[Hashable, list[int]] = {}
    for position, name in enumerate(classes or ()):
        groups.setdefault(name, []).append(position)
    chosen, seen = list[int](), 0
    for members in sorted(groups.values() or [range(count)], key=lambda _: draw()):
        seen += len(members)
        share = seen * most // count - len(chosen)
        edges = (n * len(members) // (share or 1) for n in range(share + 1))
        # A fixed step would meet the same class each time in a set whose classes take turns.
        chosen += (members[start + int(draw() * (end - start))] for start, end in pairwise(edges))
    return sorted(chosen)

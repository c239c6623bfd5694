"""Find each of A's layers in B: by name, and then by its kind, its size and its place in the order.

Exporters number their nodes, so one new layer renames all after it. A name with a number is
therefore trusted only if the layer is unchanged, or if both models have the same names.
"""

import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from profiler_cli.core.record import Layer
from profiler_cli.report.labels import grouped

#: What an operator is called in another format, or once it is quantized.
_KINDS = {
    "deconv": "convtranspose|transposeconv",
    "conv": "conv(?!ert)",
    "matmul": "matmul|gemm|fullyconnected",
    "mean": "mean$|globalaveragepool",
    "sigmoid": "sigmoid$|logistic",
    "concat": "concat",
    "reshape": "reshape|flatten|squeeze|expanddims",
}
#: What each likeness adds to a pair of one kind. The same size outweighs the same name.
_SAME_KIND, _SAME_MACS, _SAME_OUTPUT, _SAME_NAME = 4, 4, 2, 3
#: The largest table of an alignment. Longer runs of unmatched layers are aligned in halves.
_MAX_CELLS = 16_000_000


class _Traits(NamedTuple):
    kind: str
    macs: int | None
    #: The number of values, which is the same with the channels first or last.
    output_size: int | None
    name: str


def has_same_name(a: Layer, b: Layer) -> bool:
    """Return whether two layers have one name, apart from what a quantizer adds to it."""
    return _traits(a).name == _traits(b).name


def match_layers(a: Sequence[Layer], b: Sequence[Layer]) -> dict[int, int]:
    """Return the position in B of each of A's layers that has one."""
    first, second = list(map(_traits, a)), list(map(_traits, b))
    matches: dict[int, int] = {}

    def match_unique(key: Callable[[_Traits], Hashable]) -> None:
        taken = set(matches.values())
        ours = grouped((i for i in range(len(a)) if i not in matches), lambda i: key(first[i]))
        theirs = grouped((j for j in range(len(b)) if j not in taken), lambda j: key(second[j]))
        for shared in ours.keys() & theirs.keys() - {None}:
            if len(ours[shared]) == len(theirs[shared]) == 1:
                matches[ours[shared][0]] = theirs[shared][0]

    has_same_names = {t.name for t in first} == {t.name for t in second}
    match_unique(lambda traits: traits)
    match_unique(
        lambda t: (t.kind, t.name) if has_same_names or not re.search(r"\d", t.name) else None
    )
    their_gaps = _gaps(len(b), {j: i for i, j in matches.items()})
    for anchor, gap in _gaps(len(a), {i: i for i in matches}).items():
        other = their_gaps.get(anchor, [])
        aligned = _align([first[i] for i in gap], [second[j] for j in other])
        matches.update((gap[i], other[j]) for i, j in aligned)
    # The two files may list parallel branches in another order.
    match_unique(lambda traits: (traits.kind, traits.name))
    match_unique(lambda traits: traits[:3] if traits.macs else None)
    return matches


def _traits(layer: Layer) -> _Traits:
    op = re.sub(r"_|[123]d$|^qlinear", "", layer.op.lower())
    kind = next((kind for kind, pattern in _KINDS.items() if re.search(pattern, op)), op)
    shape = layer.outputs[0].shape if layer.outputs else None
    size = None if shape is None or None in shape else math.prod(n or 0 for n in shape)
    return _Traits(kind, layer.macs, size, layer.name.removesuffix("_quant"))


def _gaps(count: int, anchors: dict[int, int]) -> dict[int, list[int]]:
    """Group the unmatched positions by the anchor that they follow."""
    gaps: dict[int, list[int]] = {}
    anchor = -1
    for position in range(count):
        anchor = anchors.get(position, anchor)
        if position not in anchors:
            gaps.setdefault(anchor, []).append(position)
    return gaps


def _align(a: Sequence[_Traits], b: Sequence[_Traits]) -> Iterator[tuple[int, int]]:
    """Yield the pairs that keep both orders and are most alike (Needleman-Wunsch)."""
    if len(a) * len(b) > _MAX_CELLS:
        i, j = len(a) // 2, len(b) // 2
        yield from _align(a[:i], b[:j])
        yield from ((i + m, j + n) for m, n in _align(a[i:], b[j:]))
        return
    codes: dict[object, int] = {}
    ours, theirs = (
        np.array([[codes.setdefault(v, len(codes)) for v in row] for row in side]).reshape(-1, 4)
        for side in (a, b)
    )
    weights = np.array([_SAME_KIND, _SAME_MACS, _SAME_OUTPUT, _SAME_NAME])
    best = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i, row in enumerate(ours):
        same = theirs == row
        # A layer with MACs is worth more than all the small ones that its match would displace.
        scores = (same @ weights) * same[:, 0] * (10 if a[i].macs else 1)
        best[i + 1, 1:] = np.maximum.accumulate(np.maximum(best[i, 1:], best[i, :-1] + scores))
    i, j = len(a), len(b)
    while i and j:
        if best[i, j] == best[i - 1, j]:
            i -= 1
        elif best[i, j] == best[i, j - 1]:
            j -= 1
        else:
            i, j = i - 1, j - 1
            yield i, j

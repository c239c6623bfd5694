"""Decide which operators are quantized. The rules are the same for both formats."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from ..job import Job, RejectedError
from .network import Network, Op
from .ranges import MAX_MAGNITUDE, OUTLIER_RATIO, Range

#: A model that is only to be timed may have random weights, whose activations vanish or explode.
_MAX_RANDOM_MAGNITUDE = 1e30
#: A logit this low stands for "not this one".
_MASKED_LOGIT = -1e3
#: A smaller table saves too little to be worth its error.
_MIN_TABLE_ROWS = 256
_MAX_STEPS_TO_PRODUCT = 4
_ACTIVATIONS = ("relu", "relu6", "clip")
#: What stays in integers between the convolutions of a transformer.
_BETWEEN_CONVOLUTIONS = (*_ACTIVATIONS, "add", "maxpool", "maxpool2d")
_READ_SHAPE = ("shape", "size", "rank")


class Plan(NamedTuple):
    """The operators to quantize, and the layers with weights that `--keep-float` leaves out."""

    quantized: list[Op]
    kept: list[str]
    #: The types of all the operators that it leaves out.
    kept_types: list[str]


def scope(network: Network, job: Job) -> str:
    """Return "all", or "weighted" if only the layers with weights are to be quantized."""
    if job.quantize not in ("int8", "int16x8"):
        return "weighted"
    return job.scope or ("weighted" if _has_attention(network) else "all")


def candidates(network: Network, job: Job) -> list[Op]:
    """List the operators that may be quantized, before any ranges are known."""
    from_data = _derived_from_data(network)
    is_whole = scope(network, job) == "all"
    found: dict[Op, None] = {}
    if is_whole:
        exact = _masks_and_positions(network, from_data)
        found = {op: None for op in network.ops if op.has_weights or exact.isdisjoint(op.inputs)}
    for op in () if is_whole else network.ops:
        writers = [network.writers.get(name) for name in op.inputs]
        follows = all(w in found and not (w.is_product or w.table_rows) for w in writers)
        is_bias = op.kind == "add" and bool(op.constants)
        if op.has_weights or (op.kind in _BETWEEN_CONVOLUTIONS and follows and not is_bias):
            found[op] = None
    # A lone convolution embeds a transformer's patches. It is cheap, and its error spreads.
    convolutions = [op for op in found if op.is_convolution]
    if job.ranges and not is_whole and len(convolutions) == 1 and _has_attention(network):
        del found[convolutions[0]]
    min_rows = 1 if is_whole else _MIN_TABLE_ROWS
    return [
        op
        for op in found
        if not op.table_rows or (op.table_rows >= min_rows and from_data.intersection(op.inputs))
    ]


def make_plan(network: Network, job: Job, ranges: Mapping[str, Range]) -> Plan:
    """Leave out what the user keeps in float, and whatever touches a degenerate range."""
    kept, degenerate = _kept(network, job.keep_float, ranges), _degenerate(network, job, ranges)
    allowed = [
        op
        for op in candidates(network, job)
        if degenerate.isdisjoint((*op.inputs, *op.constants, *op.outputs))
    ]
    names = [op.name.partition(" + ")[0] for op in allowed if op in kept and op.has_weights]
    if names and not any(op.has_weights and op not in kept for op in allowed):
        raise RejectedError(
            "--keep-float leaves none of its weights to quantize. Keep fewer layers."
        )
    return Plan([op for op in allowed if op not in kept], names, sorted({op.type for op in kept}))


def _has_attention(network: Network) -> bool:
    """Return whether a softmax weights a product of two activations."""
    near = [op for op in network.ops if op.kind == "softmax"]
    for _ in range(_MAX_STEPS_TO_PRODUCT):
        near = list({r: None for op in near for t in op.outputs for r in network.readers(t)})
        if any((op.is_product or op.kind == "einsum") and len(op.inputs) > 1 for op in near):
            return True
    return any("attention" in op.kind for op in network.ops)


def _derived_from_data(network: Network) -> set[str]:
    """Return the tensors that depend on the inputs' values, and not only on lengths or places."""
    found = {name for name in network.inputs if "position" not in name.lower()}
    for op in network.ops:
        if op.kind not in (*_READ_SHAPE, "cumsum") and found.intersection(op.inputs):
            found.update(op.outputs)
    return found


def _masks_and_positions(network: Network, from_data: Collection[str]) -> set[str]:
    """Return the floats that are computed from masks and integers alone, with no weights."""
    is_mask = re.compile(r"(?<![a-z])mask|_mask", re.I).search
    sources = {name for name in network.inputs if name not in network.float_inputs or is_mask(name)}
    floats = sources.intersection(network.float_inputs)
    for op in network.ops:
        is_position = bool(op.table_rows) and op.inputs[0] not in from_data
        is_derived = bool(op.inputs) and sources.issuperset(op.inputs) and not op.has_weights
        if is_position or is_derived or op.kind in _READ_SHAPE:
            sources.update(op.outputs)
            if is_position or floats.intersection(op.inputs) or op.casts_to_float:
                floats.update(() if op.kind in _READ_SHAPE else op.outputs)
    return floats


def _degenerate(network: Network, job: Job, ranges: Mapping[str, Range]) -> set[str]:
    """Return the tensors that no scale suits."""
    found = set()
    for name, (low, high, *_) in ranges.items():
        is_flat = low == high == 0 and (name in network.writers or name in network.inputs)
        is_masked = low <= _MASKED_LOGIT and any(r.kind == "softmax" for r in network.readers(name))
        limit = _MAX_RANDOM_MAGNITUDE if job.is_random else MAX_MAGNITUDE
        if not (-limit < low and high < limit) or ((is_flat or is_masked) and not job.is_random):
            found.add(name)
    return found


def _kept(network: Network, names: Collection[str], ranges: Mapping[str, Range]) -> set[Op]:
    """Return the named operators, with those that would undo their being kept in float."""
    wanted = set(names)
    waiting = [op for op in network.ops if wanted.intersection((op.name, *op.name.split(" + ")))]
    named, found = set(waiting), set(waiting)
    for op in waiting:
        if op in named or not op.has_weights:
            followers = [each for each in _followers(network, op, ranges) if each not in found]
            found.update(followers)
            waiting += followers
    return found


def _followers(network: Network, op: Op, ranges: Mapping[str, Range]) -> Iterator[Op]:
    """Yield a layer's bias and activation, and whatever would round an outlier that it writes."""
    for name in op.outputs:
        readers = network.readers(name)
        has_outlier = name in ranges and ranges[name].outlier_ratio > OUTLIER_RATIO
        for reader in readers:
            is_bias = op.has_weights and reader.kind == "add" and len(reader.inputs) == 1
            if has_outlier or (len(readers) == 1 and (is_bias or reader.kind in _ACTIVATIONS)):
                yield reader

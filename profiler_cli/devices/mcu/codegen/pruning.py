"""Leave out the channels of int8 convolutions that cannot change an output.

Training with weight decay or pruning leaves channels that are constant, or that no later layer has
a weight for. Such a channel is neither computed nor stored, so the tensors between layers shrink.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from profiler_cli.devices.mcu.codegen.base import Array, KernelCall, temporary
from profiler_cli.devices.mcu.codegen.fixed_point import clamp
from profiler_cli.devices.mcu.codegen.operators.filters import filter_call
from profiler_cli.devices.mcu.codegen.operators.weight_packing import Filters
from profiler_cli.graph.ir.model import Role, Tensor

#: The packed kernels take a word of channels at a time, so fewer than that save nothing.
_WORD_CHANNELS = 4
#: Stands for a channel that is not constant.
_VARIES = 1 << 16


def without_dead_channels(
    calls: Sequence[KernelCall], outputs: Sequence[Tensor], kernels: str
) -> list[KernelCall]:
    """Return a call for each of these, with the same results."""
    layers = {call: filters for call in calls if (filters := _prunable(call))}
    chains = _private_chains(calls, layers, outputs)
    constants: dict[Tensor, Array] = {}
    for call, filters in layers.items():
        layers[call] = filters = _with_constants_folded(filters, constants.get(call.reads[0]))
        if call.output.tensor in chains:
            constants[call.output.tensor] = _constant_outputs(filters)
    kept = _kept_channels(layers, chains)
    narrowed = {
        tensor: temporary(tensor.dtype, tensor.size // len(mask), int(mask.sum()))
        for tensor, root in chains.items()
        if (mask := kept.get(root)) is not None
    }

    def rebuilt(call: KernelCall) -> KernelCall:
        source, result = call.reads[0], call.output.tensor
        if source not in narrowed and result not in narrowed:
            return call
        ins, outs = (kept[chains[t]] if t in narrowed else None for t in (source, result))
        filters = _narrowed(layers[call], ins, outs)
        return filter_call(
            filters, narrowed.get(source, source), narrowed.get(result, result), kernels
        )

    return [rebuilt(call) if call in layers else call for call in calls]


def _prunable(call: KernelCall) -> Filters | None:
    """Return the constants of a plain or a depthwise int8 layer that has whole tensors."""
    filters, source = call.filters, call.input
    if not (filters and source and isinstance(filters.weights, np.ndarray)) or filters.is_shared:
        return None
    window, result = filters.window, call.output.tensor
    is_int8 = {source.tensor.dtype, result.dtype, filters.weights.dtype.name} == {"int8"}
    input_size = window.batches * window.height * window.width * window.depth
    is_whole = (source.tensor.size, result.size) == (input_size, window.pixels * window.out_depth)
    is_plain = (window.groups == 1 or window.is_depthwise) and not window.weight_zero
    return filters if is_int8 and is_whole and is_plain and filters.rounding == "twice" else None


def _private_chains(
    calls: Sequence[KernelCall], layers: dict[KernelCall, Filters], outputs: Sequence[Tensor]
) -> dict[Tensor, Tensor]:
    """Find the tensors whose channels no other call sees, each with the first of its chain.

    A chain is a convolution's output, and those of the depthwise layers after it.
    """
    users: dict[Tensor, list[KernelCall]] = defaultdict(list)
    for call in calls:
        for tensor in (*call.reads, *call.writes):
            users[tensor].append(call)
    roots: dict[Tensor, Tensor] = {}
    exposed = set[Tensor]()
    for call, filters in layers.items():
        source, result = call.reads[0], call.output.tensor
        if filters.window.is_depthwise and source not in roots:
            continue
        roots[result] = roots[source] if filters.window.is_depthwise else result
        readers = [layers.get(other) for other in users[result] if other is not call]
        is_only_writer = sum(result in other.writes for other in users[result]) == 1
        is_private = all(each and each.window.depth == filters.window.out_depth for each in readers)
        if not (is_private and is_only_writer) or result in outputs or result.role is Role.STATE:
            exposed.add(roots[result])
    return {tensor: root for tensor, root in roots.items() if root not in exposed}


def _by_channel(filters: Filters) -> Array:
    """Return the weights by output channel, tap and input channel."""
    window = filters.window
    return filters.stored_weights.reshape(window.out_depth, window.rows * window.columns, -1)


def _with_constants_folded(filters: Filters, constants: Array | None) -> Filters:
    """Move the products with constant input channels into the biases."""
    if constants is None:
        return filters
    window = filters.window
    # The padding reads as the zero point, so beside it only that value is the same for every tap.
    is_folded = constants == window.input_zero if window.has_padding else constants != _VARIES
    values = np.where(is_folded, constants - window.input_zero, 0)
    if window.is_depthwise:
        is_folded, values = is_folded[:, None, None], values[:, None, None]
    weights = _by_channel(filters)
    biases = filters.biases + (weights * values).sum((1, 2))
    return replace(filters, weights=(weights * ~is_folded).reshape(len(weights), -1), biases=biases)


def _constant_outputs(filters: Filters) -> Array:
    """Return the value of each output channel that has no weights, and _VARIES for the others."""
    zero, low, high, _ = filters.window.range
    values = np.full(len(filters.biases), _VARIES)
    for channel in np.flatnonzero(~filters.stored_weights.any(1)).tolist():
        bias, factor = int(filters.biases[channel]), filters.factors[channel]
        if abs(bias << max(factor.shift, 0)) < 2**30:  # a larger sum could wrap in the kernels
            values[channel] = clamp(factor.times(bias) + zero, low, high)
    return values


def _kept_channels(
    layers: dict[KernelCall, Filters], chains: dict[Tensor, Tensor]
) -> dict[Tensor, Array]:
    """Mark the channels that are needed, for each chain that has others."""
    used: dict[Tensor, Array] = {}
    for call, filters in reversed(layers.items()):
        source, result = (chains.get(t) for t in (call.reads[0], call.output.tensor))
        if source and not filters.window.is_depthwise:
            rows = _padded(used[result]) if result in used else slice(None)
            has_weights = np.asarray(_by_channel(filters)[rows].any((0, 1)))
            used[source] = used.get(source, has_weights) | has_weights
    masks = {root: _padded(mask) for root, mask in used.items()}
    return {root: mask for root, mask in masks.items() if not mask.all()}


def _padded(mask: Array) -> Array:
    """Keep dead channels too, up to a whole number of words."""
    count = int(mask.sum())
    padded = mask.copy()
    padded[np.flatnonzero(~mask)[: -count % _WORD_CHANNELS if count else _WORD_CHANNELS]] = True
    return padded


def _narrowed(filters: Filters, inputs: Array | None, outputs: Array | None) -> Filters:
    """Keep only some input channels and output channels. None keeps all."""
    window, weights = filters.window, _by_channel(filters)
    rows = np.arange(window.out_depth) if outputs is None else np.flatnonzero(outputs)
    if window.is_depthwise:
        window = window._replace(depth=len(rows), groups=len(rows))
    elif inputs is not None:
        window, weights = window._replace(depth=int(inputs.sum())), weights[..., inputs]
    return replace(
        filters,
        window=window._replace(out_depth=len(rows)),
        weights=weights[rows].reshape(len(rows), -1),
        biases=filters.biases[rows],
        factors=[filters.factors[row] for row in rows.tolist()],
    )

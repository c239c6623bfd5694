"""Bias correction. Rounded weights shift a layer's output, since its inputs do not average zero."""

import numpy as np

from ..job import Array
from .network import Network, Op
from .ranges import Range


def mean_error(weights: Array, scales: Array, given: Range | None) -> Array | None:
    """Return what rounding adds to each output channel on average, if the input's means are known.

    `weights` are by output channel, place in the window, and input channel of the group.
    """
    outputs, _, inputs = weights.shape
    groups, spare = divmod(len(given.means), inputs) if given else (0, 0)
    if not (given and groups) or spare or outputs % groups or not np.isfinite(given.means).all():
        return None
    steps = scales[:, None, None]
    errors = (np.rint(weights / steps) * steps - weights).sum(1)
    means = np.repeat(np.reshape(given.means, (groups, inputs)), outputs // groups, 0)
    return np.asarray((errors * means).sum(1), np.float32)


def find_bias(network: Network, op: Op, channels: int) -> str | None:
    """Return a layer's stored bias, or that of the Add after it, unless another layer shares it."""
    readers = network.readers(op.outputs[0])
    is_added = (
        len(readers) == 1 and readers[0].kind == "add" and op.outputs[0] not in network.outputs
    )
    for name in op.constants[1:2] or (readers[0].constants if is_added and op.is_product else ()):
        bias = network.constant(name)
        if bias is not None and bias.shape == (channels,) and network.uses[name] == 1:
            return name
    return None

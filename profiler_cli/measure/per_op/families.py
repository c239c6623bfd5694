"""Operators by what they do, whichever format or runtime names them."""

import functools
import re

from profiler_cli.graph.ir.families import BROADCASTING, BY_CHANNEL
from profiler_cli.graph.ir.model import Node

#: A convolution or a matrix product. Runtimes turn either into the other.
PRODUCT = "product"
RECURRENT = "recurrent"
VIEW, PAD, CONTROL = "view", "pad", "control"

_PATTERNS = {
    PRODUCT: r".*(conv(?!ert)|gemm|matmul|matrixmultiply|fullyconnected|einsum).*",
    RECURRENT: r".*(lstm|rnn|svdf).*|gru.*",
    CONTROL: r"if|loop|scan|while|tensoriterator|beamsearch|greedysearch|sampling",
    "pool": r".*pool.*|(reduce)?mean",
    VIEW: r".*reshape|flatten|(un)?squeeze|expanddims|identity|dropout|copy|memcpy.*",
    "transpose": r"transpose|permute|reorder.*",
    "cast": r"cast|convert|(de|fake)?quantize(linear)?",
    PAD: r"(constant)?pad(v2)?",
    "clamp": r"clamp|clip|relu(6|n1to1|0to1)?",
    "add": r"add|sum",
    "mul": r"mul(tiply)?",
    "sub": r"sub(tract)?",
    "div": r"div(ide)?",
    "concat": r"concat.*",
    "sigmoid": r"sigmoid|logistic",
    "resize": r"resize.*|upsample|interpolate",
}
#: The families that compute nothing, and of which runtimes add their own.
_MOVERS = (VIEW, "transpose", "cast")


@functools.cache
def family(op: str) -> str:
    """Return one word for the names that formats and runtimes give to the same work."""
    word = re.sub(r"^(qlinear|nhwc|static)|[^a-z0-9]", "", op.lower())
    return next((key for key, own in _PATTERNS.items() if re.fullmatch(own, word)), word)


def is_heavy(op: str) -> bool:
    """Tell an operator with MACs. A runtime fuses others into it, and not it into others."""
    return family(op) in (PRODUCT, RECURRENT) or "attention" in op.lower()


def is_mover(op: str) -> bool:
    """Tell an operator that only changes a tensor's shape, layout, type or place."""
    return family(op) in _MOVERS


def is_epilogue(node: Node) -> bool:
    """Tell a layer that a kernel can apply to each element as it writes it."""
    return node.key in BROADCASTING or node.key in BY_CHANNEL


def is_light(op: str) -> bool:
    """Tell an operator that runtimes fuse into a neighbour, split off again, or remove."""
    return family(op) in _slight_families()


@functools.cache
def _slight_families() -> frozenset[str]:
    return frozenset((*_MOVERS, PAD, *(family(op) for _, op in BROADCASTING | BY_CHANNEL)))

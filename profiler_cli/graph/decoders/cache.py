"""Find which output extends which cache input, and the size of a cache."""

from dataclasses import dataclass
from typing import NamedTuple

from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.families import CACHE_OPERANDS

#: The last takes only a buffer with room to spare, so its cache is never empty by default.
_ATTENTION = CACHE_OPERANDS | {(ir.ORT, "DecoderMaskedMultiHeadAttention"): {5: 1, 6: 2}}
_MOVES = ir.operator_keys("Cast Gather Identity Reshape Slice Split Squeeze Transpose Unsqueeze")
_WRITES = ir.operator_keys("ScatterElements ScatterND TensorScatter Where")


class Extension(NamedTuple):
    """How a tensor comes from one of the model's inputs."""

    origin: ir.Tensor
    #: `grown` by new tokens at its end, `prepended` to, `written` into at a position, or none.
    change: str | None = None
    #: The attention node that takes the input itself and gives this tensor, if one does.
    attention: ir.Node | None = None


def trace_caches(graph: ir.Graph) -> dict[ir.Tensor, Extension]:
    """Return, for each output that is an input with tokens added, how it comes from that input."""
    traced = {t: Extension(t) for t in graph.inputs if len(t.shape or ()) >= 3}
    for node in graph.walk():
        found = [traced[tensor] for tensor in node.inputs if tensor in traced]
        outputs = [tensor for tensor in node.outputs if tensor]
        if node.branches:
            for body in node.bodies:
                pairs = zip(node.outputs, body.graph.outputs, strict=False)
                traced |= {out: traced[inner] for out, inner in pairs if out and inner in traced}
        elif node.key in _ATTENTION:
            traced |= _through_attention(node, traced)
        elif found and node.key == ("", "Concat"):
            change = found[0].change or _joining(node, traced)
            traced |= dict.fromkeys(outputs, Extension(found[0].origin, change))
        elif found and node.key in _WRITES:
            traced |= dict.fromkeys(outputs, Extension(found[0].origin, "written"))
        elif found and node.key in _MOVES and node.inputs[0] in traced:
            traced |= dict.fromkeys(outputs, found[0]._replace(attention=None))
    return {t: traced[t] for t in graph.outputs if t in traced and traced[t].change}


def _joining(concat: ir.Node, traced: dict[ir.Tensor, Extension]) -> str:
    """Say where a Concat puts the new tokens: after a cache, before it, or between two parts."""
    is_cache = [tensor in traced for tensor in concat.inputs]
    if is_cache[0] and is_cache[-1] and not all(is_cache):
        return "written"
    return "grown" if is_cache[0] else "prepended"


def _through_attention(
    node: ir.Node, traced: dict[ir.Tensor, Extension]
) -> dict[ir.Tensor, Extension]:
    change = "written" if node.integer("past_present_share_buffer") else "grown"
    found = {}
    for position, place in _ATTENTION[node.key].items():
        past = node.inputs[position] if node.has_input(position) else None
        if past in traced and place < len(node.outputs) and (present := node.outputs[place]):
            origin = traced[past].origin
            found[present] = Extension(origin, change, node if past is origin else None)
    return found


@dataclass(frozen=True, slots=True)
class CacheSize:
    """The size of a decoder's cache."""

    #: The bytes that a token adds to each layer, and the most tokens that the layer keeps.
    layers: tuple[tuple[int, int | None], ...]
    #: What does not grow with the tokens: recurrent state, and an encoder's keys and values.
    constant_bytes: int = 0

    @property
    def bytes_per_token(self) -> int:
        """What a token adds, until a sliding window is full."""
        return sum(size for size, _ in self.layers)

    def bytes_at(self, tokens: int) -> int:
        """Return the size of a cache that holds so many tokens."""
        kept = (size * min(tokens, window or tokens) for size, window in self.layers)
        return self.constant_bytes + sum(kept)

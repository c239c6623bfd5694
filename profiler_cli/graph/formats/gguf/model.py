"""Build the graph that llama.cpp would run, from the names and shapes of a GGUF file's tensors.

The file holds no graph. A tensor that has no place in a transformer's block becomes a node with no
cost rule, so that its parameters count and the totals are partial.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.graph.decoders.cache import CacheSize
from profiler_cli.graph.formats.gguf.header import GgufHeader, read_header
from profiler_cli.graph.ir import model as ir
from profiler_cli.graph.ir.dimensions import ShapeRequest, resolve

_DOMAIN = "gguf"
#: llama.cpp's default type for the cache.
_CACHE_TYPE, _CACHE_BYTES = "float16", 2
#: Every so many layers one attends to all tokens, and the others to a window. llama.cpp has these
#: in its source, and reads them from the file only for newer architectures.
_WINDOW_PERIODS = {"gemma2": 2, "gpt-oss": 2, "cohere2": 4, "gemma3n": 5, "gemma3": 6}
_UNKNOWN_WINDOWS = ir.Gap(
    "the file does not say which layers have a sliding window, so each counts with all tokens",
    bounded=True,
)


def read_gguf(path: Path, request: ShapeRequest) -> ir.Model:
    """Read the graph of one token with an empty cache."""
    return GgufDecoder(path, request).read_step(1, 0)


class GgufDecoder:
    """A GGUF file, which gives the graph of any step."""

    def __init__(self, path: Path, request: ShapeRequest) -> None:
        self._path, self.header = path, read_header(path)
        self._resolution = resolve([], request)

    @property
    def limit(self) -> int | None:
        """The most tokens that the model was made for."""
        return _setting(self.header, "context_length")

    @property
    def generates(self) -> bool:
        """Whether the file is a language model, and not an encoder, a projector or an adapter."""
        is_causal = self.header.settings.get("attention.causal", True)
        return (
            bool(is_causal)
            and {"token_embd.weight"} <= self.header.tensors.keys()
            and any(name.startswith("blk.") for name in self.header.tensors)
        )

    def cache_size(self) -> CacheSize | None:
        """Return the size of the cache, unless some layer keeps one of an unknown kind."""
        builder = _GraphBuilder(self.header, 1, 0)
        builder.build()
        return None if builder.has_unknown_cache else CacheSize(tuple(builder.cache_layers))

    def read_step(self, new: int, past: int) -> ir.Model:
        """Return the graph of a call on `new` tokens, with `past` in the cache."""
        graph = _GraphBuilder(self.header, new, past).build()
        return ir.Model(
            self._path,
            "gguf",
            graph,
            self._resolution,
            external_files=self.header.splits,
            cut_files=self.header.cut_files,
        )


def _setting(header: GgufHeader, key: str, layer: int = 0) -> int | None:
    """Return a positive whole number, which the file may give for each layer."""
    value = header.settings.get(key)
    value = value[layer] if isinstance(value, list) and layer < len(value) else value
    return int(value) if isinstance(value, int) and value > 0 else None


class _GraphBuilder:
    """Builds one step's graph, and takes each tensor off the list as it finds its place."""

    def __init__(self, header: GgufHeader, new: int, past: int) -> None:
        self._header, self._new, self._past = header, new, past
        self._left = {
            name: ir.Tensor(name, each.dtype, each.shape, ir.Role.CONSTANT, each.nbytes)
            for name, each in header.tensors.items()
        }
        self._nodes: list[ir.Node] = []
        self._inputs = [ir.Tensor("input_ids", "int32", (1, new))]
        self.cache_layers: list[tuple[int, int | None]] = []
        self.has_unknown_cache = bool(_setting(header, "attention.shared_kv_layers"))

    def build(self) -> ir.Graph:
        table = self._matrix("token_embd")
        outputs = [self._transformer(table)] if table else []
        for name, tensor in self._left.items():
            self.has_unknown_cache |= ".attn_" in name and "norm" not in name
            self._nodes.append(ir.Node(name, "Unknown", _DOMAIN, (tensor,), ()))
        if not self._nodes:
            raise InputError("it holds no tensors. It may be a vocabulary alone.")
        return ir.Graph(tuple(self._nodes), tuple(self._inputs), tuple(outputs))

    def _transformer(self, table: ir.Tensor) -> ir.Tensor:
        tokens, shape = self._inputs[0], (1, self._new, table.dims[1])
        x = self._add("token_embd", "Gather", (table, tokens), shape)
        if positions := self._matrix("position_embd"):
            rows = self._add("position_embd", "Gather", (positions, tokens), shape)
            x = self._add("position_embd.add", "Add", (x, rows))
        x = self._norm("token_embd_norm", x)
        blocks = {int(m[1]) for name in self._left if (m := re.match(r"blk\.(\d{1,6})\.", name))}
        for layer in sorted(blocks):
            x = self._block(layer, x)
        if not self._header.settings.get("attention.causal", True):
            return x
        if self._new > 1:  # llama.cpp computes logits for the last token only
            x = self._add("last_token", "Slice", (x,), (1, 1, x.dims[2]))
        head = self._matrix("output") or table
        return self._product("output", self._norm("output_norm", x), head)

    def _block(self, layer: int, x: ir.Tensor) -> ir.Tensor:
        at = f"blk.{layer}"
        if attended := self._attention(layer, self._norm(f"{at}.attn_norm", x)):
            x = self._add(f"{at}.attn_residual", "Add", (x, attended))
        h = self._norm(f"{at}.ffn_norm", x)
        for part in ("", "_exps", "_shexp"):
            if output := self._feed_forward(at, part, h):
                x = self._add(f"{at}.ffn{part}_residual", "Add", (x, output))
        for name in [n for n in self._left if re.fullmatch(rf"{at}\.\w*norm\w*\.weight", n)]:
            x = self._norm(name.removesuffix(".weight"), x)
        return x

    def _attention(self, layer: int, x: ir.Tensor) -> ir.Tensor | None:
        at, heads = f"blk.{layer}", _setting(self._header, "attention.head_count", layer)
        shapes = {
            part: self._left[name].dims
            for part in ("q", "k", "v", "qkv", "output")
            if (name := f"{at}.attn_{part}.weight") in self._left
            and len(self._left[name].dims) == 2
        }
        if not heads or set(shapes) not in ({"q", "k", "v", "output"}, {"qkv", "output"}):
            return None
        width = shapes["output"][1]
        key_width = shapes["k"][0] if "k" in shapes else (shapes["qkv"][0] - width) // 2
        if width % heads or key_width <= 0 or shapes.get("v", (key_width,))[0] != key_width:
            return None
        operands = [self._linear(f"{at}.attn_{part}", x) for part in shapes if part != "output"]
        for n, part in enumerate("qk"[: len(operands)]):
            operands[n] = self._norm(f"{at}.attn_{part}_norm", operands[n])
        window, gap = self._window(layer)
        past, size = min(self._past, window - 1) if window else self._past, width // heads
        caches = [
            ir.Tensor(f"cache_{part}_l{layer}", _CACHE_TYPE, (1, key_width // size, past, size))
            for part in "kv"
        ]
        self._inputs += caches
        self.cache_layers.append((2 * key_width * _CACHE_BYTES, window))
        tables = [
            n for n in self._left if n.startswith(("rope_", f"{at}.rope_", f"{at}.attn_sinks"))
        ]
        padding = [None] * (3 - len(operands))
        inputs = (*operands, *padding, *caches, None, None, *map(self._left.pop, tables))
        output = ir.Tensor(f"{at}.attention", "float32", (1, self._new, width))
        sizes = {"num_heads": heads, "total_length": past + self._new}
        self._nodes.append(
            ir.Node(output.name, "GroupQueryAttention", ir.ORT, inputs, (output,), sizes, gap=gap)
        )
        return self._linear(f"{at}.attn_output", output)

    def _window(self, layer: int) -> tuple[int | None, ir.Gap | None]:
        """Return the most tokens that a layer attends to, or why that is not known."""
        header = self._header
        window = _setting(header, "attention.sliding_window")
        pattern = header.settings.get("attention.sliding_window_pattern")
        pattern = _WINDOW_PERIODS.get(header.architecture) if pattern is None else pattern
        if isinstance(pattern, list) and layer < len(pattern):
            return window if pattern[layer] else None, None
        if isinstance(pattern, int):
            return window if pattern == 0 or (layer + 1) % pattern else None, None
        return None, _UNKNOWN_WINDOWS if window and window < self._past + self._new else None

    def _feed_forward(self, at: str, part: str, x: ir.Tensor) -> ir.Tensor | None:
        """Add a dense network, the routed experts, or the shared expert."""
        is_routed = part == "_exps"
        names = [f"{at}.ffn_{kind}{part}" for kind in ("gate", "up", "gate_up", "down")]
        *first, down = (
            name for name in names if f"{name}.weight" in self._left or name == names[-1]
        )
        weights = [self._left.get(f"{name}.weight") for name in (*first, down)]
        used = _setting(self._header, "expert_used_count") if is_routed else 1
        if not (first and used) or any(not w or len(w.dims) != 2 + is_routed for w in weights):
            return None
        router = f"{at}.ffn_gate_inp{'' if is_routed else part}"
        if part and (gate := self._left.pop(f"{router}.weight", None)):
            self._product(router, x, gate)
        if is_routed:
            x = self._add(f"{at}.ffn_route", "Expand", (x,), (used, *x.dims[1:]))
        found = [self._linear(name, x) for name in first]
        shape = (*found[0].dims[:2], self._left[f"{down}.weight"].dims[-1])
        h = self._add(f"{at}.ffn{part}_act", "Swish" if found[1:] else "Gelu", found[:1], shape)
        h = self._add(f"{at}.ffn{part}_mul", "Mul", (h, found[1])) if found[1:] else h
        h = self._linear(down, h)
        return self._add(f"{at}.ffn_sum", "ReduceSum", (h,), (1, *h.dims[1:])) if is_routed else h

    def _matrix(self, name: str) -> ir.Tensor | None:
        found = self._left.get(f"{name}.weight")
        return self._left.pop(found.name) if found and len(found.dims) == 2 else None

    def _linear(self, name: str, x: ir.Tensor) -> ir.Tensor:
        return self._product(name, x, self._left.pop(f"{name}.weight"))

    def _product(self, name: str, x: ir.Tensor, weight: ir.Tensor) -> ir.Tensor:
        """Multiply by a matrix, or each row of `x` by the matrix of its own expert."""
        if x.dims[-1] != weight.dims[-1]:
            raise InputError(f'its tensor "{weight.name}" does not fit the one before it.')
        columns = weight.dims[-2] if len(weight.dims) > 1 else 1
        key = (ir.MPROF, "ExpertMatMul") if len(weight.dims) == 3 else ("", "MatMul")
        output = ir.Tensor(name, "float32", (*x.dims[:2], columns))
        self._nodes.append(ir.Node(name, key[1], key[0], (x, weight), (output,)))
        bias = self._left.pop(f"{name}.bias", None)
        return self._add(f"{name}.bias_add", "Add", (output, bias)) if bias else output

    def _norm(self, name: str, x: ir.Tensor) -> ir.Tensor:
        scale, bias = (self._left.pop(f"{name}.{part}", None) for part in ("weight", "bias"))
        if scale is None:
            return x
        is_rms = "attention.layer_norm_rms_epsilon" in self._header.settings
        return self._add(
            name, "RMSNormalization" if is_rms else "LayerNormalization", (x, scale, bias)
        )

    def _add(
        self,
        name: str,
        op: str,
        inputs: Sequence[ir.Tensor | None],
        shape: tuple[int, ...] | None = None,
    ) -> ir.Tensor:
        """Add an ONNX operator. By default its output has the shape of its first input."""
        assert inputs[0] is not None
        output = ir.Tensor(name, "float32", shape or inputs[0].dims)
        self._nodes.append(ir.Node(name, op, "", tuple(inputs), (output,)))
        return output

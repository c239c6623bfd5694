"""Recognise an ONNX decoder, and say how a generation loop fills each of its inputs."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from profiler_cli.core.errors import InputError, listing
from profiler_cli.graph.decoders.cache import CacheSize, Extension, trace_caches
from profiler_cli.graph.ir.carry import matching_name
from profiler_cli.graph.ir.dimensions import Dim, with_size
from profiler_cli.graph.ir.dtypes import packed_bytes
from profiler_cli.graph.ir.model import Model, Tensor

#: docs/reference/runner-protocol.md says what each is filled with.
Role = Literal[
    "tokens", "positions", "zeros", "mask", "padded_mask", "shifted_mask", "past", "total", "last",
    "has_past", "fixed", "encoded", "shared", "cache", "cross",
]  # fmt: skip
ONE_CALL = "To time one call, give its sizes with --dim."
_INTEGERS = ("int64", "int32")
TOKENS_NAME = re.compile(r"(decoder_)?(input_?)?(ids?|idx|tokens?|token_ids?)")
_CACHE = re.compile(r"past|cache|(?<![a-z])kv(?![a-z])")
_CROSS = re.compile(r"encoder|cross")
_STATE = re.compile(r"conv|ssm|recurrent|state")
_LENGTH = re.compile(r"past|seq|len")
#: The role of an integer input, by its name. The first that matches counts.
_ROLES_BY_NAME: dict[str, Role] = {
    r"use_cache": "has_past",
    r"logits_to_keep": "fixed",
    r"mask": "mask",
    r"token_type|segment": "zeros",
    r"seqlens_k": "last",
    r"total_seq|nonpad": "total",
    r"past.*len|start_pos|offset|write_ind|cache_(len|ind)": "past",
    r"(?<![a-z])pos": "positions",
}


class NoGenerationError(InputError):
    """A model has tokens and a cache, but mprof cannot tell how to call it in a loop."""


@dataclass(frozen=True, slots=True)
class DecoderPort:
    """One input of a decoder."""

    name: str
    dtype: str
    #: The shape in a call on one token. The size along `axis` stands for any.
    shape: tuple[int, ...]
    role: Role
    #: The output that replaces it, or the encoder's input or output that it is.
    source: str = ""
    #: The axis of a cache along which its tokens lie. A recurrent state has none.
    axis: int | None = None
    #: Whether that axis has the tokens so far, the whole context, or a size that the file fixes.
    length: Literal["tokens", "context", "declared"] = "declared"

    def at(self, size: int) -> tuple[int, ...]:
        """Return a cache's shape with room for so many tokens, if the file leaves that open."""
        if self.axis is None or self.length == "declared":
            return self.shape
        return with_size(self.shape, self.axis, size)


@dataclass(frozen=True, slots=True)
class DecoderPorts:
    """The inputs of a decoder, and its logits."""

    ports: tuple[DecoderPort, ...]
    logits: str
    vocabulary: int
    #: Whether a call takes one token only.
    is_stepwise: bool

    @property
    def tokens(self) -> DecoderPort:
        """The input that takes the token ids."""
        return next(port for port in self.ports if port.role == "tokens")

    @property
    def caches(self) -> list[DecoderPort]:
        """The inputs that hold the keys and values of the decoder's own tokens."""
        return [p for p in self.ports if p.role in ("cache", "shared") and p.axis is not None]

    @property
    def buffer_tokens(self) -> int | None:
        """The tokens that fit the cache, if the file fixes that."""
        fixed = (p.shape[p.axis or 0] for p in self.caches if p.length == "declared")
        return max(fixed, default=None)

    def cache_size(self) -> CacheSize:
        """Return the size of all that the decoder keeps between calls."""
        layers = [(_bytes(p, with_size(p.shape, p.axis or 0, 1)), None) for p in self.caches]
        kept = (p for p in self.ports if p.role in ("cache", "cross", "encoded"))
        return CacheSize(
            tuple(layers), sum(_bytes(p, p.shape) for p in kept if p not in self.caches)
        )


def _bytes(port: DecoderPort, shape: tuple[int, ...]) -> int:
    return packed_bytes(math.prod(shape), port.dtype) or 0


def is_decoder(model: Model) -> bool:
    """Return whether a model takes token ids and a key-value cache, and gives logits."""
    if model.format != "onnx" or token_input(model) is None:
        return False
    floats = [
        t for t in model.graph.inputs if "float" in (t.dtype or "") and len(t.shape or ()) > 2
    ]
    has_cache = any(_CACHE.search(t.name.lower()) for t in floats) or (
        floats and trace_caches(model.graph)
    )
    return bool(has_cache) and logits_output(model) is not None


def needs_encoder(model: Model) -> bool:
    """Return whether a decoder attends to an encoder's output."""
    return any(_CROSS.search(tensor.name.lower()) for tensor in model.graph.inputs)


def find_ports(
    model: Model, first: Model | None, encoder: Model | None, carry: Mapping[str, str]
) -> DecoderPorts:
    """Describe a decoder, or raise NoGenerationError. `first` takes its first call, if any does."""
    tokens, logits = token_input(model), logits_output(model)
    assert tokens is not None
    assert logits is not None
    if logits.dtype not in ("float32", "float16"):
        raise NoGenerationError(f"its logits are {logits.dtype}. Export it as float32 or float16.")
    if not isinstance(length := _declared(model)[tokens.name][-1], int):
        length = None
    if length not in (None, 1):
        raise NoGenerationError(
            f"it takes exactly {length} tokens, so it cannot decode one at a time. Export it with "
            f"a dynamic length. {ONE_CALL}"
        )
    ports: dict[str, DecoderPort] = {}
    for each in filter(None, (model, first)):
        finder = _PortFinder(each, tokens.name, first, encoder, carry)
        ports |= {t.name: finder.port(t) for t in each.graph.inputs if t.name not in ports}
    sources = Counter(p.source for p in ports.values() if p.role in ("cache", "shared"))
    if twice := [name for name, count in sources.items() if count > 1]:
        raise NoGenerationError(f'its output "{twice[0]}" pairs with two inputs. Use --carry.')
    found = DecoderPorts(tuple(ports.values()), logits.name, logits.dims[-1], length == 1)
    if not found.caches:
        raise NoGenerationError(f"none of its inputs holds past keys and values. {ONE_CALL}")
    return replace(found, ports=tuple(_aligned(port, found, model) for port in found.ports))


def _aligned(mask: DecoderPort, ports: DecoderPorts, model: Model) -> DecoderPort:
    """Put the ones of a fixed mask where the tokens are: in a cache that shifts, at its end."""
    slots = ports.buffer_tokens
    if mask.role != "padded_mask" or slots is None:
        return mask
    sources = {port.source for port in ports.caches}
    changes = {e.change for t, e in trace_caches(model.graph).items() if t.name in sources}
    is_in_place = any(port.role == "shared" for port in ports.caches)
    extra = mask.shape[-1] - slots
    if changes == {"grown"} and not is_in_place and extra in (0, 1):
        return replace(mask, role="shifted_mask")
    if extra and changes != {"prepended"}:
        raise NoGenerationError(
            f'its mask "{mask.name}" has {mask.shape[-1]:,} positions and its cache {slots:,}, so '
            f"mprof cannot tell which positions hold tokens. {ONE_CALL}"
        )
    return mask


def _declared(model: Model) -> dict[str, tuple[Dim, ...]]:
    return {item.name: item.dims or () for item in model.resolution.declared}


def _role_by_name(name: str) -> Role | None:
    roles = (role for pattern, role in _ROLES_BY_NAME.items() if re.search(pattern, name.lower()))
    return next(roles, None)


def token_input(model: Model) -> Tensor | None:
    """Return the input that takes token ids, if there is one."""
    integers = [
        t for t in model.graph.inputs if t.dtype in _INTEGERS and len(t.shape or ()) in (1, 2)
    ]
    named = [tensor for tensor in integers if TOKENS_NAME.fullmatch(tensor.name.lower())]
    others = [t for t in integers if len(t.shape or ()) == 2 and not _role_by_name(t.name)]
    return next(iter(named or others), None)


def logits_output(model: Model) -> Tensor | None:
    """Return the output of that name, or else the first with a score for each of many tokens."""
    outputs = [
        Tensor(t.name, t.dtype, (1, t.shape[-1]))
        for t in model.graph.outputs
        if "float" in (t.dtype or "") and t.shape and len(t.shape) <= 3 and (t.shape[-1] or 0) > 1
        if not re.search(r"hidden|embed|present|cache", t.name.lower())
    ]
    return next((t for t in outputs if "logit" in t.name.lower()), next(iter(outputs), None))


class _PortFinder:
    """Gives each input of one file its role."""

    def __init__(
        self,
        model: Model,
        tokens: str,
        first: Model | None,
        encoder: Model | None,
        carry: Mapping[str, str],
    ) -> None:
        self._model, self._tokens, self._encoder = model, tokens, encoder
        self._declared = _declared(model)
        self._outputs = [tensor.name for tensor in model.graph.outputs]
        self._first_outputs = [tensor.name for tensor in (first or model).graph.outputs]
        traced = trace_caches(model.graph)
        origins = Counter(found.origin for found in traced.values())
        #: For each cache input whose path through the graph leads to one output, that output.
        self._traced = {
            found.origin.name: (output.name, found)
            for output, found in traced.items()
            if origins[found.origin] == 1
        }
        self._carried = {target: source for source, target in carry.items()}
        self._readers = Counter(t for node in model.graph.walk() for t in node.inputs)

    def port(self, tensor: Tensor) -> DecoderPort:
        if tensor.shape is None or tensor.dtype is None:
            raise NoGenerationError(f'its input "{tensor.name}" declares no shape. {ONE_CALL}')
        port = DecoderPort(tensor.name, tensor.dtype, tensor.dims, "tokens", tensor.name)
        name = tensor.name.lower()
        if tensor.name == self._tokens:
            return port
        if _CROSS.search(name):
            return self._from_encoder(port)
        is_cache = _CACHE.search(name) and len(port.shape) > 2
        if is_cache or tensor.name in (*self._traced, *self._carried) or _STATE.search(name):
            return self._cache(port, tensor)
        return self._counter(port)

    def _counter(self, port: DecoderPort) -> DecoderPort:
        """Describe an input that follows from the tokens and their positions."""
        dims, role = self._declared[port.name], _role_by_name(port.name)
        is_single = math.prod(port.shape) == 1 and not (dims and isinstance(dims[-1], str | None))
        if role is None and dims == self._declared[self._tokens] and port.dtype in _INTEGERS:
            role = "positions"
        if role == "positions" and is_single:
            role = "past"
        elif role == "mask" and dims and isinstance(dims[-1], int):
            role = "padded_mask"
        is_plain = port.dtype in (*_INTEGERS, "bool", "float32") and math.prod(port.shape[:-1]) == 1
        if role is None or not is_plain or ("mask" in role and len(dims) not in (1, 2)):
            raise NoGenerationError(
                f'mprof cannot tell how to fill its input "{port.name}" for each token. {ONE_CALL}'
            )
        return replace(port, role=role)

    def _cache(self, port: DecoderPort, tensor: Tensor) -> DecoderPort:
        source, extension = self._traced.get(port.name, (None, Extension(tensor)))
        source = self._carried.get(port.name) or source or matching_name(port.name, self._outputs)
        if source not in self._outputs:
            raise NoGenerationError(
                f'no output continues its cache input "{port.name}". Its outputs: '
                f"{listing(self._outputs, 4)}. Pair them with --carry OUTPUT=INPUT. {ONE_CALL}"
            )
        port, axis = replace(port, role="cache", source=source), self._length_axis(port)
        if axis is not None:
            length = "context" if extension.change == "written" else "tokens"
            port = replace(port, axis=axis, length=length)  # type: ignore[arg-type]
        elif not _STATE.search(port.name.lower()) and len(port.shape) > 2:
            port = replace(
                port, axis=max(range(1, len(port.shape) - 1), key=port.shape.__getitem__)
            )
        self._require_sizes(port)
        # Any other reader, such as Shape, would take the buffer's size for the number of tokens.
        node = extension.attention if self._readers[tensor] == 1 else None
        if node and (node.op == "GroupQueryAttention" or extension.change == "written"):
            return replace(port, role="shared")
        return port

    def _length_axis(self, port: DecoderPort) -> int | None:
        """Return the dynamic axis that is neither the batch nor the size of a head."""
        dims, batch = self._declared[port.name], self._declared[self._tokens][:-1]
        open_axes = [
            axis
            for axis, dim in enumerate(dims)
            if not isinstance(dim, int) and not (dim and (dim in batch or "batch" in dim.lower()))
        ]
        named = [axis for axis in open_axes if _LENGTH.search(str(dims[axis]).lower())]
        inner = [axis for axis in open_axes if 0 < axis < len(dims) - 1]
        return next(reversed(named or inner or [axis for axis in open_axes if axis]), None)

    def _require_sizes(self, port: DecoderPort) -> None:
        guessed = self._model.resolution.guessed
        for axis, dim in enumerate(self._declared[port.name]):
            if axis != port.axis and dim in guessed and dim not in self._declared[self._tokens]:
                raise NoGenerationError(
                    f"the dimension {dim} of its cache has no size. Add --generate N and "
                    f"{guessed[str(dim)]}."
                )

    def _from_encoder(self, port: DecoderPort) -> DecoderPort:
        assert self._encoder is not None
        graph = self._encoder.graph
        outputs = {tensor.name: tensor for tensor in graph.outputs}
        states = next((t for t in graph.outputs if len(t.shape or ()) == 3), None)
        if "mask" in port.name.lower():
            if mask := next((t for t in graph.inputs if "mask" in t.name.lower()), None):
                return replace(port, role="fixed", source=mask.name, shape=mask.dims)
        elif name := matching_name(port.name, outputs):
            return replace(port, role="encoded", source=name, shape=outputs[name].dims)
        elif states and len(port.shape) == 3 and not _CACHE.search(port.name.lower()):
            return replace(port, role="encoded", source=states.name, shape=states.dims)
        elif states and (name := matching_name(port.name, self._first_outputs)):
            axis = self._length_axis(port)
            shape = port.shape if axis is None else with_size(port.shape, axis, states.dims[1])
            length = "declared" if axis is None else "tokens"
            return DecoderPort(port.name, port.dtype, shape, "cross", name, axis, length)  # type: ignore[arg-type]
        raise NoGenerationError(f'nothing in its encoder gives the input "{port.name}". {ONE_CALL}')

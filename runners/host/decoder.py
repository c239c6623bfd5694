"""Call an onnxruntime decoder token by token. The cache stays in the runtime's own memory."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import providers
from .job import Feed, Job
from .runtime import UnsupportedError
from .tensors import Array, is_native

#: The roles of the inputs that an output of the decoder replaces.
_CACHES = ("cache", "shared", "cross")
#: Where an attention kernel is known to update a buffer in place.
_SHARING = ("cpu", "cuda")


class Decoder:
    """A decoder's sessions, its cache, and the number of tokens in that."""

    def __init__(
        self, ort: Any, job: Job, sessions: Mapping[str, Any], given: Mapping[str, Array]
    ) -> None:
        """`sessions` has "decoder", and perhaps "first" and "encoder". `given` has the files."""
        if unknown := [feed.dtype for feed in job.feeds if not is_native(feed.dtype)]:
            raise UnsupportedError(f"It cannot generate with a {unknown[0]} cache.")
        self._wrap, self._job = ort.OrtValue.ortvalue_from_numpy, job
        self._memory, self._given = providers.output_memory(job), given
        self._feeds = [_for_accelerator(feed, job) for feed in job.feeds]
        self._encoder = sessions.get("encoder")
        self._buffers = {f.name: self._zeros(f) for f in self._feeds if f.role == "shared"}
        self._first = _Call(sessions.get("first", sessions["decoder"]), self._feeds, True)
        self._later = _Call(sessions["decoder"], self._feeds, False)
        for call in (self._first, self._later):
            call.share(self._buffers)
        self._values: dict[str, Any] = {}
        self._mark: tuple[int, dict[str, Any]] = 0, {}
        self._past = 0
        #: The logits of the last call, with a row for each token.
        self.logits: Array = np.zeros((0, 0), np.float32)

    def restart(self) -> None:
        """Empty the cache."""
        self._past, self._values = 0, {}
        for feed in self._feeds:
            if feed.role in ("cache", "cross"):
                self._values[feed.name] = self._zeros(feed)
            elif feed.role == "fixed":
                self._values[feed.name] = self._wrap(self._given[feed.source])

    def encode(self) -> None:
        """Run the encoder, if there is one, for the decoder's inputs that come from it."""
        if self._encoder is None:
            return
        binding = self._encoder.io_binding()
        for port in self._encoder.get_inputs():
            binding.bind_cpu_input(port.name, self._given[port.name])
        feeds = [feed for feed in self._feeds if feed.role == "encoded"]
        for feed in feeds:
            binding.bind_output(feed.source, *self._memory)
        self._encoder.run_with_iobinding(binding)
        binding.synchronize_outputs()
        self._values.update(zip((feed.name for feed in feeds), binding.get_outputs(), strict=True))

    def feed(self, tokens: Array) -> int:
        """Add tokens to the cache in one call, and return the likeliest next one."""
        call = self._later if self._past else self._first
        binding, past, total = call.binding, self._past, self._past + len(tokens)
        self.logits = self.logits[:0].copy()  # so that the last logits are freed before this call
        for feed in call.computed:
            binding.bind_cpu_input(feed.name, _computed(feed, tokens, past, total))
        for feed in call.held:
            binding.bind_ortvalue_input(feed.name, self._values[feed.name])
        # An output that is bound again gets new memory, of the shape that this call gives it.
        binding.bind_output(self._job.logits, "cpu")
        for feed in call.replaced:
            binding.bind_output(feed.source, *self._memory)
        call.session.run_with_iobinding(binding)
        # Wrapping each shared buffer in a Python object would add 3% to a small model's token.
        outputs = (
            binding.get_outputs() if call.replaced else binding.get_outputs_as_ortvaluevector()
        )
        for position, feed in enumerate(call.replaced, call.shared_count + 1):
            self._values[feed.name] = outputs[position]
        logits = outputs[call.shared_count].numpy()
        self.logits, self._past = logits.reshape(-1, logits.shape[-1]), total
        call.release(self._buffers)
        return int(self.logits[-1].argmax())

    def mark(self) -> None:
        """Remember the cache as it is now."""
        self._mark = self._past, dict(self._values)

    def rewind(self) -> None:
        """Go back to the mark. A shared buffer needs only its length set back."""
        self._past, self._values = self._mark[0], dict(self._mark[1])

    def _zeros(self, feed: Feed) -> Any:
        array = np.empty(feed.shape, feed.dtype)
        array.fill(0)  # unlike np.zeros, this makes the memory resident, as an application's is
        return self._wrap(array, *self._memory)


class _Call:
    """What a session takes and gives: in the call that starts a sequence, or in a later one."""

    def __init__(self, session: Any, feeds: list[Feed], is_first: bool) -> None:
        self.session, self.binding = session, session.io_binding()
        inputs = {port.name for port in session.get_inputs()}
        outputs = {port.name for port in session.get_outputs()}
        taken = [feed for feed in feeds if feed.name in inputs and feed.role != "shared"]
        self.held = [feed for feed in taken if feed.role in (*_CACHES, "fixed", "encoded")]
        self.computed = [feed for feed in taken if feed not in self.held]
        renewed = ("cache", "cross") if is_first else ("cache",)
        self.replaced = [f for f in feeds if f.role in renewed and f.source in outputs]
        self._shared = [feed for feed in feeds if feed.role == "shared"]
        self.shared_count = len(self._shared)

    def share(self, buffers: Mapping[str, Any]) -> None:
        """Bind each shared buffer as an input and as its output."""
        for feed in self._shared:
            self.binding.bind_ortvalue_input(feed.name, buffers[feed.name])
            self.binding.bind_ortvalue_output(feed.source, buffers[feed.name])

    def release(self, buffers: Mapping[str, Any]) -> None:
        """Let go of the old cache, which the binding would keep until its next call."""
        if self.replaced:
            self.binding.clear_binding_inputs()
            self.binding.clear_binding_outputs()
            self.share(buffers)


def _for_accelerator(feed: Feed, job: Job) -> Feed:
    """Turn a shared buffer into a cache that grows, where it cannot stay on the accelerator."""
    if feed.role != "shared" or job.accelerator in _SHARING:
        return feed
    return Feed(feed.name, feed.dtype, (*feed.shape[:-2], 0, feed.shape[-1]), "cache", feed.source)


def _computed(feed: Feed, tokens: Array, past: int, total: int) -> Array:
    """Return an input that follows from the tokens and their positions."""
    values: Array
    match feed.role:
        case "tokens":
            values = tokens
        case "positions":
            values = np.arange(past, total)
        case "zeros":
            values = np.zeros(total - past)
        case "mask":
            values = np.ones(total, feed.dtype)
        case "padded_mask":
            values = np.arange(feed.shape[-1]) < total
        case "shifted_mask":
            values = np.arange(feed.shape[-1]) >= feed.shape[-1] - total
        case _:
            number = {"past": past, "total": total, "last": total - 1, "has_past": past > 0}
            return np.full(feed.shape, number[feed.role], feed.dtype)
    return values.astype(feed.dtype, copy=False).reshape(*feed.shape[:-1], -1)

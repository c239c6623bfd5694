"""Greedy generation: time it whole, repeat one of its phases, or write a text's logits."""

import time
from collections.abc import Callable, Iterator

import numpy as np

from .channel import Channel
from .decoder import Decoder
from .job import Input, Job
from .tensors import Array, read_next, read_tensor, write_tensor

_WARMUP_TOKENS = 8
#: The cache is filled to its depth in calls of the prompt's length, or of this if that is more.
#: A longer call would raise the peak memory, since it has logits for every token.
_MIN_FILL_TOKENS = 128
_REPORT_EVERY_NS = 2_000_000_000


class Generator:
    """Runs one job on a decoder."""

    def __init__(self, decoder: Decoder, job: Job, channel: Channel) -> None:
        self._decoder, self._job, self._channel = decoder, job, channel
        self._filler, self._prompt = np.split(read_tensor(self._token_file).ravel(), [job.depth])
        self._due = 0

    def measure(self) -> None:
        """Warm up on short generations, then time whole ones."""
        job, send, clock = self._job, self._channel.send, time.perf_counter_ns
        start, count = clock(), 0
        send("first", self._warm_up())
        while (
            clock() - start < job.warmup_min_ns
            if job.warmup_runs is None
            else count < job.warmup_runs
        ):
            self._warm_up()
            count += 1
        send("warmup", count, "short" if job.warmup_runs is None else "fixed")
        start, count = clock(), 0
        while (not count or clock() - start < job.min_ns) if job.runs is None else count < job.runs:
            tokens = self._generate()
            count += 1
        send("tokens", *tokens)

    def repeated(self) -> Callable[[], object]:
        """Return a call that runs the prefill, or decodes one token, any number of times."""
        decoder = self._decoder
        self._fill()
        decoder.encode()
        if self._job.repeat == "decode":
            return self._decode_forever(self._feed(self._prompt)).__next__
        decoder.mark()

        def prefill() -> None:
            decoder.rewind()
            self._feed(self._prompt)

        return prefill

    def write_logits(self) -> None:
        """Write the logits after each token of each set, starting each from an empty cache."""
        job, decoder, item = self._job, self._decoder, self._token_file
        assert job.outputs
        with item.path.open("rb") as tokens, (job.outputs / "output_0.bin").open("wb") as file:
            for _ in range(job.sets):
                decoder.restart()
                rows = 0
                for piece in _pieces(read_next(item, tokens).ravel(), job.chunk or job.prompt):
                    decoder.feed(piece)
                    dtype = write_tensor(file, decoder.logits)
                    rows += len(decoder.logits)
                self._channel.send("output", 0, dtype, f"{rows}x{decoder.logits.shape[1]}")

    @property
    def _token_file(self) -> Input:
        name = next(feed.source for feed in self._job.feeds if feed.role == "tokens")
        return next(item for item in self._job.inputs if item.name == name)

    def _warm_up(self) -> int:
        """Generate a few tokens from the prompt alone, and return the time to the first."""
        self._decoder.restart()
        start = time.perf_counter_ns()
        self._decoder.encode()
        token = self._feed(self._prompt)
        first_ns = time.perf_counter_ns() - start
        for _ in range(min(_WARMUP_TOKENS, self._job.generate - 1)):
            token = self._decoder.feed(np.array([token]))
        self._stay_alive()
        return first_ns

    def _generate(self) -> list[int]:
        decoder, clock, samples = self._decoder, time.perf_counter_ns, []
        self._fill()
        start = clock()
        decoder.encode()
        encoded = clock()
        tokens = [self._feed(self._prompt)]
        prefilled = clock()
        for _ in range(self._job.generate - 1):
            self._stay_alive()
            before = clock()
            tokens.append(decoder.feed(np.array(tokens[-1:])))
            samples.append(clock() - before)
        self._channel.send("prefill", encoded - start, prefilled - encoded)
        self._channel.send("samples", *samples)
        return tokens

    def _decode_forever(self, first: int) -> Iterator[None]:
        self._decoder.mark()
        while True:
            token = first
            for _ in range(self._job.generate - 1):
                token = self._decoder.feed(np.array([token]))
                yield
            self._decoder.rewind()

    def _fill(self) -> None:
        """Start a sequence, with the job's depth of tokens in the cache."""
        self._decoder.restart()
        for piece in _pieces(self._filler, max(self._job.prompt, _MIN_FILL_TOKENS)):
            self._feed(piece)
            self._stay_alive()

    def _feed(self, tokens: Array) -> int:
        """Feed tokens in as few calls as the model allows."""
        for piece in _pieces(tokens, self._job.chunk or len(tokens)):
            token = self._decoder.feed(piece)
        return token

    def _stay_alive(self) -> None:
        if time.perf_counter_ns() >= self._due:
            self._channel.send("alive")
            self._due = time.perf_counter_ns() + _REPORT_EVERY_NS


def _pieces(tokens: Array, size: int) -> Iterator[Array]:
    return (tokens[start : start + size] for start in range(0, len(tokens), size))

"""The host's side of docs/reference/runner-protocol.md: flags out, lines back."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args
from urllib.parse import quote

from profiler_cli.core.record import LayerTime, Status
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.devices.scenarios import DatasetScenario, DevicePath, Scenario
from profiler_cli.graph.ir.dtypes import BITS

_PREFIX = "@mprof "
_VERSION = "1"
_NODE_COUNTS = "nodes", "nodes_on_cpu"
_MAX_LOG_LINES = 100_000


@dataclass(frozen=True, slots=True)
class InputFile:
    """One input of a model, as a file of raw elements."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    path: Path
    #: Whether the user chose the data or the shape. If so, a runner may not generate its own.
    chosen: bool = False


@dataclass(frozen=True, slots=True)
class Feed:
    """An input of a decoder, and how a runner fills it (docs/reference/runner-protocol.md)."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    role: str
    source: str


@dataclass(frozen=True, slots=True)
class ModelPart:
    """A file that is loaded beside a decoder."""

    #: `encoder` or `first-decoder`, which is also its flag.
    flag: str
    model: Path
    external_files: tuple[Path, ...]


@dataclass(frozen=True, slots=True)
class DecoderLoop:
    """How a model generates. llama.cpp needs only the counts."""

    prompt: int
    generate: int
    depth: int
    context: int
    feeds: tuple[Feed, ...] = ()
    logits: str = ""
    #: Whether a call takes one token only.
    is_stepwise: bool = False
    parts: tuple[ModelPart, ...] = ()


@dataclass(frozen=True, slots=True)
class ModelWithInputs:
    """A model with its inputs."""

    runtime: str
    model: Path
    input_files: tuple[InputFile, ...]
    external_files: tuple[Path, ...] = ()
    signature: str | None = None
    has_state: bool = False
    output_shapes: tuple[tuple[int | None, ...] | None, ...] = ()
    #: Whether onnxruntime is to use integer kernels for signed activations, as it does on Arm.
    fuses_signed: bool = False
    #: Whether LiteRT is to use its reference kernels, which round as a microcontroller's do.
    uses_reference_kernels: bool = False
    #: The user's name for the model, if that name works in a command line.
    source: str | None = None
    #: Whether the files should stay cached on a device for later commands.
    is_kept: bool = True
    #: The position of each output that is fed back, and that of its input.
    carries: tuple[tuple[int, int], ...] = ()
    #: The position of an output whose mean size the runner is to report.
    counted_output: int | None = None
    #: For a model that generates. The input files are then its prompt and its encoder's inputs.
    decoder: DecoderLoop | None = None

    @property
    def parts(self) -> tuple[ModelPart, ...]:
        """The other files that are loaded."""
        return self.decoder.parts if self.decoder else ()

    def as_one_call(self) -> "ModelWithInputs":
        """Return it with no state fed back and no output counted, so that calls are alike."""
        return replace(self, carries=(), counted_output=None)

    @property
    def stored_name(self) -> str:
        """The model's name in another machine's cache. llama.cpp finds splits by their names."""
        is_split = self.runtime == LLAMA_CPP and self.external_files
        return self.model.name if is_split else f"mprof-model{self.model.suffix}"


@dataclass(frozen=True, slots=True)
class Summary:
    """The timings of a program that prints no samples. Values that it does not print are None."""

    count: int | None
    mean_ms: float
    #: The sample standard deviation, with n - 1.
    std_ms: float | None = None
    median_ms: float | None = None
    min_ms: float | None = None
    max_ms: float | None = None


@dataclass(frozen=True, slots=True)
class Waiting:
    """What a runner says when it waits for a turn."""

    has_enough_samples: bool
    #: The core that it last ran on, if it needs only one. Otherwise -1.
    core: int


@dataclass(slots=True)
class RunReport:
    """What a runner has reported so far."""

    facts: dict[str, str] = field(default_factory=dict)
    load_ns: int | None = None
    first_ns: int | None = None
    warmup_runs: int | None = None
    warmup_state: str | None = None
    samples_ns: list[int] = field(default_factory=list)
    #: For each generation, the time of the encoder and that of the prefill.
    prefills_ns: list[tuple[int, int]] = field(default_factory=list)
    #: From a program that prints no samples, each generation's time after its first token.
    decodes_ns: list[int] = field(default_factory=list)
    #: The ids of the last generation's tokens.
    tokens: list[int] = field(default_factory=list)
    #: What a watched program has printed.
    lines: list[str] = field(default_factory=list)
    #: When runners take turns, how many of the samples are from each turn.
    turn_sizes: list[int] = field(default_factory=list)
    #: Set while the runner waits for a turn.
    waiting: Waiting | None = None
    summary: Summary | None = None
    warnings: list[str] = field(default_factory=list)
    #: Reasons why the timings may be too low. Each one is also shown as a warning.
    flaws: list[str] = field(default_factory=list)
    #: The type and shape of each output, set after set.
    outputs: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)
    layers: list[LayerTime] = field(default_factory=list)
    #: What a runner on this machine printed outside the protocol.
    log: str = ""
    #: None until the runner has reported how it ended.
    status: Status | None = None
    error: str | None = None
    #: The runner's own words in its `error` line, which `error` puts in a sentence.
    cause: str | None = None

    @property
    def phase(self) -> str:
        """What the runner is doing."""
        if self.load_ns is None:
            return "loading the model"
        if self.first_ns is None:
            return "running an inference" if self.outputs else "running the first inference"
        return "repeating the inference"

    def fail(self, status: Status, error: str) -> None:
        """Record a failure, unless the runner has already reported how it ended."""
        if self.status is None:
            self.status, self.error = status, error

    def read(self, line: str) -> bool:
        """Parse one line of output. Return False if it is a runtime's log and not the protocol."""
        if not line.startswith(_PREFIX):
            return False
        try:
            if self.status != "ok":
                self._read_words(line.removeprefix(_PREFIX).split())
        except ValueError:
            self.fail("failed", f"The runner sent an invalid line: {line.strip()[:80]}")
        return True

    def _read_words(self, words: list[str]) -> None:
        match words:
            case ["start", version] if version != _VERSION:
                self.fail("failed", f"The runner speaks protocol {version}, not {_VERSION}.")
            case ["fact", key, *value]:
                self._read_fact(key, " ".join(value))
            case ["load", time]:
                self.load_ns = _parse_count(time)
            case ["first", time]:
                self.first_ns = _parse_count(time)
            case ["warmup", count, state]:
                self.warmup_runs, self.warmup_state = _parse_count(count), state
            case ["samples", *times]:
                self.samples_ns += map(_parse_count, times)
            case ["prefill", encoder, prefill]:
                self.prefills_ns.append((_parse_count(encoder), _parse_count(prefill)))
            case ["tokens", *ids]:
                self.tokens = list(map(_parse_count, ids))
            case ["log", *text] if len(self.lines) < _MAX_LOG_LINES:
                self.lines.append(" ".join(text))
            case ["turn", first, *times]:
                self.samples_ns += map(_parse_count, (first, *times))
                self.turn_sizes.append(1 + len(times))
            case ["wait", state, core]:
                self.waiting = Waiting(state == "enough", int(core))
            case ["output", _, dtype, shape]:
                if dtype not in (*BITS, "string"):
                    raise ValueError(dtype)
                sizes = () if shape == "-" else tuple(map(_parse_count, shape.split("x")))
                self.outputs.append((dtype, sizes))
            case ["error", word, *message]:
                failures: tuple[Status, ...] = get_args(Status)[1:]
                status: Status = next((s for s in failures if s == word), "failed")
                runtime = self.facts.get("runtime", "The runner")
                self.cause = self.cause or " ".join(message)
                self.fail(status, f"{runtime} failed while {self.phase}: {' '.join(message)}")
            case ["done"]:
                self.status = self.status or "ok"

    def _read_fact(self, key: str, value: str) -> None:
        if value.isdecimal():
            _parse_count(value)
        if key.endswith("_ratio"):  # only the host gives a time its range
            raise ValueError(key)
        total, on_cpu = (value if key == k else self.facts.get(k) for k in _NODE_COUNTS)
        if total is not None and on_cpu is not None and _parse_count(total) < _parse_count(on_cpu):
            raise ValueError(value)
        self.facts[key] = value


#: Called with a runner's report each time that it changes.
OnReport = Callable[[RunReport], None]


def runner_flags(
    workload: ModelWithInputs, scenario: Scenario, device_path: DevicePath
) -> list[str]:
    """Return a runner's command line."""
    flags = {
        "runtime": workload.runtime,
        "model": device_path(workload.model),
        "fuse-signed": 1 if workload.fuses_signed else None,
        "reference-kernels": 1 if workload.uses_reference_kernels else None,
        "signature": None if workload.signature is None else quote(workload.signature),
        "threads": scenario.threads,
        "count-output": workload.counted_output,
        **scenario.flags(device_path),
    }
    if isinstance(scenario, DatasetScenario):
        flags["reload"] = 1 if workload.has_state and not workload.carries else None
        paths = [f"{flags['outputs']}/{file.path.name}" for file in workload.input_files]
    else:
        paths = [device_path(file.path) for file in workload.input_files]
    words = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    for file, path in zip(workload.input_files, paths, strict=True):
        words.append(f"--input={_tensor(file)}:{path}")
    words += (f"--carry={output}:{position}" for output, position in workload.carries)
    return [*words, *_decoder_flags(workload.decoder, device_path)] if workload.decoder else words


def _decoder_flags(loop: DecoderLoop, device_path: DevicePath) -> Iterator[str]:
    yield from (f"--{name}={getattr(loop, name)}" for name in ("prompt", "generate", "depth"))
    yield from (f"--chunk={int(loop.is_stepwise)}", f"--logits={quote(loop.logits)}")
    yield from (f"--{part.flag}={device_path(part.model)}" for part in loop.parts)
    yield from (f"--feed={_tensor(feed)}:{feed.role}:{quote(feed.source)}" for feed in loop.feeds)


def _tensor(tensor: InputFile | Feed) -> str:
    return f"{quote(tensor.name)}:{tensor.dtype}:{'x'.join(map(str, tensor.shape)) or '-'}"


def _parse_count(word: str) -> int:
    """Parse a count or a time, which must fit in the 63 bits that a runner has for it."""
    if not word.isdecimal() or int(word) >> 63:
        raise ValueError(word)
    return int(word)

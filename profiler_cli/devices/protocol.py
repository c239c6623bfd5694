"""The host's side of the runner protocol (docs/runner-protocol.md): flags out, lines back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args
from urllib.parse import quote

from profiler_cli.core.record import LayerTime, Status
from profiler_cli.graph.ir.dtypes import BITS

_PREFIX = "@mprof "
_VERSION = "1"
_NODE_COUNTS = "nodes", "nodes_on_cpu"


@dataclass(frozen=True, slots=True)
class InputFile:
    """An input of the model, as a file of raw elements."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    path: Path
    #: Whether the user chose its data or its shape, which a runner may then not make up.
    chosen: bool = False


@dataclass(frozen=True, slots=True)
class ModelWithInputs:
    """A model with its inputs."""

    runtime: str
    model: Path
    feeds: tuple[InputFile, ...]
    external_files: tuple[Path, ...] = ()
    signature: str | None = None
    has_state: bool = False
    output_shapes: tuple[tuple[int | None, ...] | None, ...] = ()
    #: Whether onnxruntime is to use integer kernels for signed activations, as it does on Arm.
    fuses_signed: bool = False
    #: Whether LiteRT is to use its reference kernels, which round as a microcontroller's do.
    uses_reference_kernels: bool = False
    #: What the user calls the model, if a command can be given that name.
    source: str | None = None
    #: Whether its files are worth leaving on a device for a later command.
    is_kept: bool = True


@dataclass(frozen=True, slots=True)
class Schedule:
    """What one process does. The defaults are the method of docs/measuring.md."""

    threads: int
    #: Exactly so many timed inferences, or so long, in place of the three limits after them.
    runs: int | None = None
    duration_s: float | None = None
    min_runs: int = 20
    min_s: float = 1.0
    max_s: float = 10.0
    #: Exactly so many warm-up inferences, in place of the three limits after it.
    warmup_runs: int | None = None
    warmup_min_s: float = 0.5
    warmup_max_s: float = 8.0
    warmup_tolerance: float = 0.04
    interval_s: float = 0.0
    #: The longest that the process may take, and the longest that it may say nothing.
    timeout_s: float | None = None
    silence_s: float = 600.0
    #: The resident memory at which it is stopped, on a device where that can be watched.
    max_memory_bytes: int | None = None
    #: A folder for the outputs, if they are wanted.
    outputs: Path | None = None
    #: If not 0, nothing is timed. That folder then has a file named as each feed's, with so many
    #: tensors. The model runs once on each set of them, and each time from its first state.
    sets: int = 0
    #: Whether a device that `times_layers` is to do so too, in a pass of its own.
    per_op: bool = False
    #: A folder for what the runtime's profiler writes, on a device that `writes_profiles`.
    profile: Path | None = None
    #: False has onnxruntime on this machine profile each node as the file has it, with no fusion.
    optimises: bool = True


@dataclass(frozen=True, slots=True)
class Summary:
    """The timings of a program that prints no samples. What it does not print is None."""

    count: int | None
    mean_ms: float
    #: The sample deviation, with n - 1.
    std_ms: float | None = None
    median_ms: float | None = None
    min_ms: float | None = None
    max_ms: float | None = None


@dataclass(slots=True)
class RunReport:
    """What a runner has said so far."""

    facts: dict[str, str] = field(default_factory=dict)
    load_ns: int | None = None
    first_ns: int | None = None
    warmup_runs: int | None = None
    warmup_state: str | None = None
    samples_ns: list[int] = field(default_factory=list)
    summary: Summary | None = None
    warnings: list[str] = field(default_factory=list)
    #: Why the times may be shorter than those that were asked for. Each is a warning too.
    flaws: list[str] = field(default_factory=list)
    #: The type and shape of each output, set after set.
    outputs: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)
    layers: list[LayerTime] = field(default_factory=list)
    #: What a runner on this machine printed outside the protocol.
    log: str = ""
    #: None until the runner has said how it ended.
    status: Status | None = None
    error: str | None = None

    @property
    def phase(self) -> str:
        """What the runner is doing."""
        if self.load_ns is None:
            return "loading the model"
        if self.first_ns is None:
            return "running an inference" if self.outputs else "running the first inference"
        return "repeating the inference"

    def fail(self, status: Status, error: str) -> None:
        """Record a failure, unless the runner has already said how it ended."""
        if self.status is None:
            self.status, self.error = status, error

    def read(self, line: str) -> bool:
        """Take in one line, and tell whether it is the protocol's and not a runtime's chatter."""
        if not line.startswith(_PREFIX):
            return False
        try:
            if self.status != "ok":
                self._read_words(line.removeprefix(_PREFIX).split())
        except ValueError:
            self.fail("failed", f"The runner sent a line that makes no sense: {line.strip()[:80]}")
        return True

    def _read_words(self, words: list[str]) -> None:
        match words:
            case ["start", version] if version != _VERSION:
                self.fail("failed", f"The runner speaks protocol {version}, not {_VERSION}.")
            case ["fact", key, *value]:
                self._read_fact(key, " ".join(value))
            case ["load", time]:
                self.load_ns = _natural(time)
            case ["first", time]:
                self.first_ns = _natural(time)
            case ["warmup", count, state]:
                self.warmup_runs, self.warmup_state = _natural(count), state
            case ["samples", *times]:
                self.samples_ns += map(_natural, times)
            case ["output", _, dtype, shape]:
                if dtype not in (*BITS, "string"):
                    raise ValueError(dtype)
                sizes = () if shape == "-" else tuple(map(_natural, shape.split("x")))
                self.outputs.append((dtype, sizes))
            case ["error", word, *message]:
                failures: tuple[Status, ...] = get_args(Status)[1:]
                status: Status = next((s for s in failures if s == word), "failed")
                engine = self.facts.get("runtime", "The runner")
                self.fail(status, f"{engine} failed while {self.phase}: {' '.join(message)}")
            case ["done"]:
                self.status = self.status or "ok"

    def _read_fact(self, key: str, value: str) -> None:
        if value.isdecimal():
            _natural(value)
        total, on_cpu = (value if key == k else self.facts.get(k) for k in _NODE_COUNTS)
        if total is not None and on_cpu is not None and _natural(total) < _natural(on_cpu):
            raise ValueError(value)
        self.facts[key] = value


def runner_flags(
    workload: ModelWithInputs, schedule: Schedule, place: Callable[[Path], str]
) -> list[str]:
    """Return a runner's command line. `place` gives the path of a file on the device."""
    flags = {
        "runtime": workload.runtime,
        "model": place(workload.model),
        "fuse-signed": 1 if workload.fuses_signed else None,
        "reference-kernels": 1 if workload.uses_reference_kernels else None,
        "signature": None if workload.signature is None else quote(workload.signature),
        "outputs": schedule.outputs and place(schedule.outputs),
        "profile": schedule.profile and place(schedule.profile),
        "optimise": None if schedule.optimises else 0,
        "sets": schedule.sets or None,
        "reload": 1 if schedule.sets and workload.has_state else None,
        "threads": schedule.threads,
        "warmup-runs": schedule.warmup_runs,
        "warmup-min-ns": round(schedule.warmup_min_s * 1e9),
        "warmup-max-ns": round(schedule.warmup_max_s * 1e9),
        "warmup-tolerance": schedule.warmup_tolerance,
        "runs": schedule.runs,
        "min-runs": schedule.min_runs,
        "min-ns": round((schedule.duration_s or schedule.min_s) * 1e9),
        "max-ns": round((schedule.duration_s or schedule.max_s) * 1e9),
        "interval-ns": round(schedule.interval_s * 1e9),
    }

    def file_of(feed: InputFile) -> str:
        return f"{flags['outputs']}/{feed.path.name}" if schedule.sets else place(feed.path)

    inputs = [
        f"--input={quote(f.name)}:{f.dtype}:{'x'.join(map(str, f.shape)) or '-'}:{file_of(f)}"
        for f in workload.feeds
    ]
    return [f"--{name}={value}" for name, value in flags.items() if value is not None] + inputs


def _natural(word: str) -> int:
    """Read a count or a time. A runner has 63 bits for each."""
    if not word.isdecimal() or int(word) >> 63:
        raise ValueError(word)
    return int(word)

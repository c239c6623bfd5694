"""The sections of the record that come from running a model."""

import math
from dataclasses import dataclass, field
from typing import Literal

from profiler_cli.core.record.operators import LayerTime, OperatorPass

Status = Literal["ok", "failed", "unsupported", "out_of_memory", "timeout"]
Source = Literal["measured", "emulated", "estimated"]
Share = Literal["all", "some", "none"]
Copies = Literal["both", "outputs", "none"]


@dataclass(frozen=True, slots=True)
class Target:
    """Where and how the model ran."""

    device: str
    """The device's name."""
    runtime: str | None
    """`onnxruntime`, `litert`, `openvino`, `llama.cpp`, `tflite` in a vendor's program, or the
    name that a board's firmware reports. mprof's own is `mprof-` and its kernels: `mprof-dsp`."""
    accelerator: str
    """The processor that the runtime was asked to use."""
    threads: int | None
    """The threads that one inference may use. Null when a log does not report them."""
    batch: int | None
    """The items in one inference. Null in a result made from a log."""
    runtime_version: str | None = None
    """The runtime's version, as the runner reported it."""
    processor: str | None = None
    """The device's CPU model."""
    os: str | None = None
    """The device's operating system."""
    runner: str | None = None
    """The program that did the timing on a phone or over SSH: `agent`, or a vendor's."""
    cores: tuple[int, ...] | None = None
    """The cores that the process was pinned to. Null when it could use any."""
    accelerated: Share | None = None
    """How much of the graph the accelerator took. Null for `cpu`, or when that is unknown."""
    nodes: int | None = None
    """The number of nodes that the accelerator was offered, as the runtime counts them."""
    nodes_on_cpu: int | None = None
    """How many of those stayed on the CPU."""
    device_model: str | None = None
    """The model of a phone or a Linux machine."""
    serial: str | None = None
    """The serial number of a phone or a Linux board."""
    abi: str | None = None
    """Its ABI, such as `arm64-v8a` or `aarch64`."""
    os_build: str | None = None
    """A phone's build fingerprint, or a Linux machine's kernel and C library."""
    output_error_steps: int | None = None
    """The largest error of a board's outputs against LiteRT's reference kernels, in LSB."""
    adapter: str | None = None
    """The GPU or NPU, on this machine."""
    driver: str | None = None
    """The adapter's driver."""
    precision: str | None = None
    """The type in which convolutions and matrix products ran, such as `float16` or `tf32`, with `+`
    between several. Null when that is unknown."""
    providers: dict[str, int] | None = None
    """The nodes that each provider took, `cpu` among them."""
    cpu_nodes: tuple[str, ...] | None = None
    """The nodes that stayed on the CPU, with their operators. LiteRT's GPU gives only operators."""
    copies: Copies | None = None
    """The copies to and from an accelerator that the time includes."""
    options: dict[str, str] = field(default_factory=dict)
    """The provider's options, as the user gave them."""
    delegate: str | None = None
    """LiteRT's external delegate."""
    host: str | None = None
    """In a lab, the worker that had the device."""
    timed: bool = True
    """False on an emulator whose times mean nothing. The result then has no `latency`."""
    partitions: int | None = None
    """The separate graphs that a Hexagon NPU runs. The CPU runs the nodes between them."""
    cpu_reasons: dict[str, str] | None = None
    """For those of `cpu_nodes` that have one, the provider's reason for declining the node."""


@dataclass(frozen=True, slots=True)
class Method:
    """The settings of a measurement. Null stands for the default rule."""

    processes: int
    """The fresh processes that ran. For a failure, those that were planned."""
    runs: int | None = None
    """Timed inferences, or whole generations, over all processes."""
    warmup: int | None = None
    """Warm-up inferences in each process."""
    interval_ms: float | None = None
    """The time from the start of one inference to the start of the next, when paced."""
    timeout_s: float | None = None
    """The time that each process was allowed."""
    seed: int = 0
    """The seed of the generated inputs."""
    input_files: dict[str, str | None] = field(default_factory=dict)
    """The file behind each input that was not generated. Null for an array given in Python."""
    duration_s: float | None = None
    """The length of a sustained run, which its processes shared."""
    require_accelerator: bool = False
    """Whether a node left to the CPU was a failure."""
    max_memory_bytes: int | None = None
    """The resident memory that a runner was allowed."""
    per_op: bool = False
    """Whether each operator was timed too."""
    energy: bool = False
    """Whether energy was to be measured too, if a counter could be read."""
    input_hashes: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each array that was given: of its type, its shape and its values."""
    generated_inputs: tuple[str, ...] = ()
    """The inputs whose values mprof generated."""
    pixels: str | None = None
    """How the images of `--calibration` and `--data` were scaled, if `--pixels` said."""
    target_ci: float | None = None
    """Processes were added until half the 95% interval was this fraction of the mean."""
    time_limit_s: float | None = None
    """The time that adding processes was allowed."""
    interleave: bool = False
    """Whether the model could take turns with others on its device."""
    audio_ms: float | None = None
    """The audio that one call, or one generation, consumes."""
    sample_rate: int | None = None
    """The sample rate of the audio that a call produces, in Hz."""


#: The cause of throttling that cooling does not end.
UNDER_VOLTAGE = "under-voltage"


@dataclass(frozen=True, slots=True)
class Conditions:
    """The state of a phone or a Linux machine at one moment. What it does not report is null."""

    battery_percent: float | None = None
    """The battery's charge."""
    charging: bool | None = None
    """Whether the phone is on external power."""
    battery_celsius: float | None = None
    """The battery's temperature."""
    skin_celsius: float | None = None
    """The temperature of the case."""
    thermal_status: int | None = None
    """Android's throttling level: 0 is none, 1 light, 2 moderate, 3 severe, and so on up to 6."""
    clock_hz: tuple[int | None, ...] = ()
    """Each CPU cluster's clock, fastest cluster first."""
    clock_limit_hz: tuple[int | None, ...] = ()
    """The highest clock that each cluster is allowed."""
    cpu_celsius: float | None = None
    """On Linux, the temperature of the hottest part of the CPU."""
    governor: str | None = None
    """On Linux, the CPU's frequency governor, with `+` between several."""
    throttle_causes: tuple[str, ...] | None = None
    """Why a Raspberry Pi is slowed down now, such as `under-voltage`. Empty if it is not."""
    throttle_counts: dict[str, int] = field(default_factory=dict)
    """How often each cause has slowed the CPU since it booted. A Raspberry Pi counts only to 1."""

    def throttled_since(self, before: "Conditions | None") -> list[str]:
        """Return the causes that have been counted since an earlier reading."""
        earlier = before.throttle_counts if before else {}
        return [cause for cause, n in self.throttle_counts.items() if n > earlier.get(cause, n)]


@dataclass(frozen=True, slots=True)
class ProcessSummary:
    """The timings of one runner process."""

    count: int | None
    """The number of timed inferences. Null when a log does not report it."""
    mean_ms: float
    """Their mean."""
    std_ms: float | None
    """Their sample standard deviation. Null for one inference, or when a program prints none."""
    load_ms: float | None = None
    """The time to load the model."""
    first_ms: float | None = None
    """The time of the first inference."""
    warmup_runs: int | None = None
    """The inferences between the first and the timed ones."""
    median_ms: float | None = None
    """The median of the timed inferences."""
    started_s: float | None = None
    """When the process started, counted from the start of the first process."""
    before: Conditions | None = None
    """The device's state just before the process."""
    after: Conditions | None = None
    """The device's state just after the process."""
    throttled: bool | None = None
    """Whether the device throttled during the process."""
    retries: int = 0
    """The throttled processes that were thrown away before this one."""


@dataclass(frozen=True, slots=True)
class Latency:
    """The time of one inference."""

    source: Source
    """How the times came about. One kind never stands in for another."""
    mean_ms: float
    """The mean of all samples."""
    std_ms: float | None
    """Their sample standard deviation. Null for one sample, or when a program prints none."""
    median_ms: float | None
    """Their median."""
    p90_ms: float | None
    """Their 90th percentile."""
    ci95_ms: tuple[float, float] | None
    """The 95% interval of the mean, by Student's t over process means. Null for one process."""
    load_ms: float | None
    """Loading the model: the median over processes."""
    first_ms: float | None
    """The first inference: the median over processes."""
    samples_ms: tuple[tuple[float, ...], ...] | None
    """Every timed inference, in one list a process. Null when a program prints only summaries."""
    p99_ms: float | None = None
    """The 99th percentile. Null under 1,000 samples."""
    min_ms: float | None = None
    """The fastest sample."""
    max_ms: float | None = None
    """The slowest sample."""
    throughput_per_s: float | None = None
    """Items per second, back to back: the batch size over the mean."""
    outliers: int | None = None
    """The number of samples far above the rest. Every statistic includes them."""
    noisy: bool | None = None
    """Whether the timings scatter too much to trust a small difference."""
    processes: tuple[ProcessSummary, ...] = ()
    """The statistics of each process."""
    throttled: bool | None = None
    """Whether any process was throttled. Null on a device that does not report it."""
    instructions: int | None = None
    """The instructions of one inference, in an emulator that counts them."""
    cycles: int | None = None
    """The clock cycles of one inference: on a board, in a model of one, or on an Ethos-U."""
    basis: str | None = None
    """On a microcontroller, the timer, or the model that gave the cycles and its known error."""
    layers: tuple[LayerTime, ...] | None = None
    """Under `--per-op`, each operator's time."""
    operator_pass: OperatorPass | None = None
    """How those times were taken, where a runtime's profiler took them."""
    non_finite_outputs: dict[str, float] = field(default_factory=dict)
    """Each output that held NaN or infinity, with the fraction of its values that did. Boards and
    vendors' programs are not checked."""
    flaws: tuple[str, ...] = ()
    """Why these times may be too short. They then decide nothing without `--accept unmeasured`."""
    audio_ms: float | None = None
    """The audio that one call or one generation consumed, or the mean that a call produced."""
    real_time_factor: float | None = None
    """The mean time of that call or generation over `audio_ms`. Under 1 keeps up with it."""
    real_time_factor_ci95: tuple[float, float] | None = None
    """Its 95% interval, by Student's t over processes."""
    stall_cycles: int | None = None
    """Of the `cycles`, those in which the core waited for a result, a load or a branch's target.
    Only the cycle model knows them."""
    flash_wait_cycles: int | None = None
    """Of the `cycles`, those in which it waited for the flash. The rest are compute."""
    range_ms: tuple[float, float] | None = None
    """For an emulated board, the range in which the real board's time is expected."""

    @property
    def margin(self) -> float:
        """Half the width of `ci95_ms`, as a fraction of its middle. One process gives infinity."""
        if self.ci95_ms is None:
            return math.inf
        low, high = self.ci95_ms
        return (high - low) / (high + low or 1)

    def log_times(self, statistic: Literal["median", "mean"]) -> list[float]:
        """Return the log of each process's median or mean, or nothing if one is unknown."""
        times = [getattr(process, f"{statistic}_ms") for process in self.processes]
        return [] if None in times else [math.log(max(ms, 1e-9)) for ms in times]


@dataclass(frozen=True, slots=True)
class Paired:
    """A result's speed relative to the others with which it took turns, free of drift."""

    group: str
    """An id that those results share."""
    ratios: tuple[float, ...]
    """For each set of fresh processes, this result's time over the group's geometric mean."""
    group_ms: float
    """The geometric mean of the group's `latency.median_ms`."""


@dataclass(frozen=True, slots=True)
class Footprint:
    """The memory that running the model took."""

    peak_rss_bytes: int | None = None
    """The highest peak resident memory of a runner process."""
    baseline_rss_bytes: int | None = None
    """What that process held before it loaded the model: itself, the runtime and the inputs."""
    flash_bytes: int | None = None
    """The linked image, on a microcontroller."""
    ram_bytes: int | None = None
    """The linked RAM, on a microcontroller."""
    load_growth_bytes: int | None = None
    """How far loading the model raised the peak, as `benchmark_model` reports it."""
    total_growth_bytes: int | None = None
    """How far loading and running the model raised the peak."""
    stack_bytes: int | None = None
    """A microcontroller's stack at its deepest, which comes on top of the linked RAM."""
    flash_over_bytes: int | None = None
    """By how much the image is too large for a board's flash. Null if it is not."""
    ram_over_bytes: int | None = None
    """The same for the board's RAM, with room for the stack."""
    peak_device_bytes: int | None = None
    """The peak of a GPU's own memory that a runner held, the driver's part included."""
    required_ram_bytes: int | None = None
    """All the RAM that mprof's C needs on a board, with room for the stack. `estimate`, `memory`,
    `export` and `fit` give the same figure."""


@dataclass(frozen=True, slots=True)
class Energy:
    """The energy of one inference, always measured, in a process of its own."""

    source: str
    """The counter, and what it covers."""
    inference_mj: float
    """The energy of one inference or one decoded token, minus idle power."""
    idle_w: float
    """The mean power at rest, just before and just after that process."""
    busy_w: float
    """The mean power while that process ran."""
    window_s: float
    """The time over which `busy_w` was taken."""
    ci95_mj: tuple[float, float] | None = None
    """The 95% interval of `inference_mj`, from how the power scatters at rest and at work."""


@dataclass(frozen=True, slots=True)
class BatchTrial:
    """One short process of a search for the largest batch."""

    batch: int
    """The batch size."""
    status: Status
    """Whether the batch ran within the limit."""
    peak_rss_bytes: int | None
    """The peak resident memory."""
    throughput_per_s: float | None
    """Items per second, from few inferences."""


@dataclass(frozen=True, slots=True)
class BatchSearch:
    """What `--batch max` found. Each result of one search carries the same."""

    max_memory_bytes: int
    """The resident memory that a runner was allowed."""
    largest: int | None
    """The largest batch that ran. Null if none did."""
    fastest: int | None
    """The batch with the most items per second, of those that were measured in full."""
    limited_by: str
    """Why no larger batch was found."""
    trials: tuple[BatchTrial, ...]
    """The trials, in the order in which they ran."""

"""The sections of the record that `estimate` and `calibrate` give."""

from dataclasses import dataclass
from typing import Literal

from profiler_cli.core.record.timings import Source

Basis = Literal["data sheet", "calibration", "cycle model", "vela"]
Limit = Literal["compute", "memory", "launch"]


@dataclass(frozen=True, slots=True)
class TrainingLayer:
    """One layer's part in a step. Its times are null when its work is unknown."""

    name: str
    """The layer's name. For several that a framework runs as one, the first one's."""
    op: str
    """The layer's operator."""
    device: str
    """The device that runs the layer."""
    parameters: int
    """The trained weights that no earlier layer uses."""
    forward_ms: float | None
    """The forward pass."""
    backward_data_ms: float | None
    """The time for the gradients of the layer's inputs."""
    backward_weights_ms: float | None
    """The time for the gradients of the layer's weights."""
    update_ms: float
    """The optimizer's time for the layer's weights."""
    kept_bytes: int
    """The activations kept for the backward pass, unless an earlier layer keeps them."""


@dataclass(frozen=True, slots=True)
class TrainingMemory:
    """What one device holds during a step, without the framework's own needs."""

    device: str
    """The device's name."""
    weight_bytes: int
    """The weights. Under a 16-bit type, with their float32 originals."""
    gradient_bytes: int
    """The weights' gradients."""
    optimizer_bytes: int
    """The optimizer's state."""
    activation_bytes: int
    """The activations that are kept for the backward pass."""
    working_bytes: int
    """The most extra memory that one layer needs, for the gradients of its outputs and inputs."""
    total_bytes: int
    """The sum of those five."""
    capacity_bytes: int | None
    """The device's memory. Null when its file gives none."""
    largest_batch: int | None
    """The largest batch that fits, or 0 if none does. Null when that is unknown."""


@dataclass(frozen=True, slots=True)
class TrainingTransfer:
    """A tensor that goes from one device to another."""

    tensor: str
    """The tensor's name."""
    sender: str
    """The device that computes it."""
    receiver: str
    """The device that reads it."""
    moved_bytes: int
    """The size of the tensor plus that of its gradient, which goes back."""
    time_ms: float
    """The time of both transfers."""


@dataclass(frozen=True, slots=True)
class TrainingNetwork:
    """The link between devices."""

    name: str
    """The network's name or rate, as it was given."""
    bytes_per_s: float
    """The peak rate, each way."""
    share: float
    """The fraction of that rate that is assumed to be reached, from 0 to 1."""


@dataclass(frozen=True, slots=True)
class ScalingPoint:
    """A step on some workers that each train a copy of the model."""

    workers: int
    """The number of workers."""
    exchange: str
    """How they sum their gradients: `one-to-all`, `tree`, `butterfly` or `ring`."""
    batch: int
    """The samples of one step, over all workers."""
    worker_batch: int
    """The samples of the busiest worker."""
    compute_ms: float
    """That worker's step without the exchange."""
    exchange_ms: float
    """The exchange, which overlaps with nothing."""
    step_ms: float
    """The sum of the two."""
    samples_per_s: float
    """The throughput."""
    speedup: float
    """The throughput over that of one worker."""
    epoch_s: float | None
    """One pass over the data set. Null when its size was not given."""
    fits: bool | None
    """Whether a worker's batch fits in its memory. Null when that is unknown."""


@dataclass(frozen=True, slots=True)
class Training:
    """One training step on one worker, and how it scales to more."""

    source: Literal["estimated"]
    """Always `estimated`."""
    batch: int
    """The samples of one step."""
    dtype: str
    """The type that training computes in."""
    optimizer: str
    """`sgd`, `momentum` or `adam`."""
    parameters: int
    """The weights that are trained."""
    forward_ms: float
    """The forward pass."""
    backward_data_ms: float
    """The gradients of the activations."""
    backward_weights_ms: float
    """The gradients of the weights."""
    update_ms: float
    """The optimizer's update."""
    transfer_ms: float
    """The transfers between the devices that layers are assigned to."""
    step_ms: float
    """The expected time of a step: the sum of those five."""
    range_ms: tuple[float, float]
    """The step's time at the data sheet's best and worst values. Not a confidence interval."""
    ideal_ms: float
    """The step at the peak rates, with no cost for launches."""
    samples_per_s: float
    """The throughput."""
    largest_batch: int | None
    """The largest batch that fits on every device, or 0. Null when that is unknown."""
    memory: tuple[TrainingMemory, ...]
    """What each device holds."""
    peak_bytes: int
    """The memory of the device that holds the most."""
    layers: tuple[TrainingLayer, ...]
    """The layers, in the order of the forward pass."""
    partial: bool = False
    """Whether the times and the memory leave out layers whose work is unknown."""
    compute_share: float | None = None
    """The fraction of peak that the user gave in place of the device file's, from 0 to 1."""
    samples: int | None = None
    """The size of the data set."""
    epoch_s: float | None = None
    """One pass over the data set."""
    network: TrainingNetwork | None = None
    """Present when there are several workers or devices."""
    transfers: tuple[TrainingTransfer, ...] = ()
    """The tensors that go between devices."""
    scaling: Literal["strong", "weak"] | None = None
    """Whether the workers share the batch (`strong`), or each has one of that size (`weak`)."""
    points: tuple[ScalingPoint, ...] = ()
    """A step for each number of workers and each exchange."""


@dataclass(frozen=True, slots=True)
class LayerEstimate:
    """The estimated time of a layer, or of layers that run as one kernel."""

    name: str
    """The layer that does the main work, as in `static`."""
    op: str
    """That layer's operator."""
    members: tuple[int, ...]
    """The positions of all the kernel's layers in `static.layers`."""
    expected_ms: float | None
    """The time to expect. Null, like the next three, where the work is unknown."""
    low_ms: float | None = None
    """The low end of the range."""
    high_ms: float | None = None
    """The high end."""
    ideal_ms: float | None = None
    """The time at the device's peak rates."""
    bound: Limit | None = None
    """What takes most of the time. Null for a layer that takes none."""
    algorithm: str | None = None
    """For a convolution from a data sheet: `direct`, `gemm` or `winograd`."""
    extrapolated: bool = False
    """Whether the layer lies outside what was calibrated."""
    measured_ms: float | None = None
    """Under `--measure`, the time on the device, of the kind `measured_source`."""
    processor: Literal["npu", "cpu"] | None = None
    """On an Ethos-U, where the layer runs."""
    cycles: int | None = None
    """`expected_ms` in cycles: of a board's core, or of an Ethos-U's NPU."""
    cpu_reason: str | None = None
    """Why Vela leaves the layer to the CPU."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """The time of one inference, worked out without the device."""

    basis: Basis
    """What the estimate is based on."""
    expected_ms: float
    """The time to expect. `latency` has it too."""
    low_ms: float
    """The low end of the range: from a data sheet's assumptions, or a calibration's errors."""
    high_ms: float
    """The high end."""
    ideal_ms: float | None
    """The time at the device's peak rates, with nothing else counted."""
    bound: Limit | None
    """What bounds the layers that take the most of the time."""
    partial: bool
    """Whether layers are left out because their work is not known. The time is then too low."""
    layers: tuple[LayerEstimate, ...]
    """Each kernel, in the order in which they run."""
    held_out_error: float | None = None
    """The calibration's median error on networks that were held out of its fit, as a fraction."""
    calibrated_on: Source | None = None
    """Whether the calibration's own times were `measured` or `emulated`."""
    instructions: int | None = None
    """The instruction count to expect: from the cycle model, or an emulator's calibration."""
    measured_ms: float | None = None
    """Under `--measure`, the median on the device. The next result has the full measurement."""
    measured_source: Source | None = None
    """Whether that median was `measured` or `emulated`."""
    lack_of_room: str | None = None
    """Why the model would not fit the device. No time then passes a budget."""
    is_board: bool = False
    """Whether the device is a microcontroller, whose `ram` is known only from a linked image."""


@dataclass(frozen=True, slots=True)
class EthosUEstimate:
    """What Arm's Vela compiler expects of a model on an Ethos-U, and the system that it assumed."""

    accelerator: str
    """Vela's name for the NPU, such as `ethos-u55-128`."""
    vela_version: str
    """The compiler's version."""
    system_config: str
    """The name of the memories' speeds, in Vela's configuration."""
    memory_mode: str
    """The name of the rule for what goes into which memory."""
    optimise: str
    """What Vela aimed for: `performance` or `size`."""
    clock_hz: int
    """The NPU's clock."""
    cpu_clock_hz: int
    """The clock of the Cortex-M55 that runs the other layers."""
    npu_cycles: int
    """The cycles of the NPU's layers, with their waits for memory."""
    cpu_cycles: int
    """The time of the CPU's layers, in the NPU's cycles. `latency.cycles` is the sum of the two."""
    sram_bytes: int
    """The SRAM that Vela plans. Like the next two, it leaves out the runtime's own needs."""
    dram_bytes: int
    """The DRAM that Vela plans."""
    flash_bytes: int
    """The flash that Vela plans for the NPU's weights."""
    compiled_bytes: int
    """The compiled file, which also holds the NPU's commands and the CPU's weights."""
    required_sram_bytes: int | None
    """All the SRAM with TFLite Micro. Null, like the next three, if its needs are not known."""
    required_dram_bytes: int | None
    """All the DRAM with TFLite Micro."""
    required_ram_bytes: int | None
    """The sum of those two, which the budget `ram` limits."""
    required_flash_bytes: int | None
    """The compiled file and TFLite Micro's code, which the budget `flash` limits."""


@dataclass(frozen=True, slots=True)
class Calibrated:
    """One runtime that `calibrate` has fitted, for one format and type."""

    file: str
    """The device file that was written."""
    device: str
    """The device."""
    runtime: str
    """The runtime."""
    format: str
    """`onnx` or `tflite`."""
    dtype: str
    """`float32` or `int8`."""
    accelerator: str
    """The processor that the runtime used."""
    threads: int
    """The threads of one inference."""
    source: Source
    """How the networks' times came about."""
    networks: int
    """The number of synthetic networks that were timed."""
    median_error: float
    """The median error on those, as a fraction, each from a fit that had not seen that network."""
    p90_error: float
    """The 90th percentile of the same."""
    warnings: tuple[str, ...] = ()
    """What to know before trusting the calibration."""

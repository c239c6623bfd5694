"""The sections of the record that `estimate` and `calibrate` give."""

from dataclasses import dataclass
from typing import Literal

from profiler_cli.record.timings import Source

Basis = Literal["data sheet", "calibration"]
Limit = Literal["compute", "memory", "launch"]


@dataclass(frozen=True, slots=True)
class LayerEstimate:
    """The estimated time of a layer, or of layers that run as one kernel."""

    name: str
    """The layer that does the main work, as in `static`."""
    op: str
    """Its operator."""
    members: tuple[int, ...]
    """The positions of all its layers in `static.layers`."""
    expected_ms: float | None
    """Its time. Null, like the three after it, where its work is not known."""
    low_ms: float | None = None
    """The low end of its range."""
    high_ms: float | None = None
    """The high end."""
    ideal_ms: float | None = None
    """Its time at the device's peak rates."""
    bound: Limit | None = None
    """What takes the most of its time. Null for a layer that takes none."""
    algorithm: str | None = None
    """For a convolution from a data sheet: `direct`, `gemm` or `winograd`."""
    extrapolated: bool = False
    """Whether it lies outside what was calibrated."""
    measured_ms: float | None = None
    """Under `--measure`, its time on the device, of the kind `measured_source`."""


@dataclass(frozen=True, slots=True)
class Estimate:
    """The time of one inference, worked out without the device."""

    basis: Basis
    """What it rests on."""
    expected_ms: float
    """The time to expect. `latency` has it too."""
    low_ms: float
    """The low end of its range: from a data sheet's assumed shares, or a calibration's errors."""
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
    """The calibration's median error on networks that were held out of its fit, as a share."""
    calibrated_on: Source | None = None
    """Whether the calibration's own times were `measured` or `emulated`."""
    instructions: int | None = None
    """The count to expect, where the calibration was made in an emulator."""
    measured_ms: float | None = None
    """Under `--measure`, the median on the device. The next result has that measurement whole."""
    measured_source: Source | None = None
    """How that came about."""
    lack_of_room: str | None = None
    """Why the model would not fit the device. No time then passes a budget."""
    is_board: bool = False
    """Whether the device is a microcontroller, whose `ram` only a linked image tells."""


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
    """The processor that it ran on."""
    threads: int
    """The threads of one inference."""
    source: Source
    """How the networks' times came about."""
    networks: int
    """The synthetic networks that were timed."""
    median_error: float
    """The median error on those, each predicted by a fit that had not seen it, as a share."""
    p90_error: float
    """The 90th percentile of the same."""
    warnings: tuple[str, ...] = ()
    """What to know before trusting it."""

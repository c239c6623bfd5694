"""A scenario says what one runner process does. Its flags: docs/reference/runner-protocol.md."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Literal

import msgspec

#: Gives the path that a file or a folder has on the device.
DevicePath = Callable[[Path], str]


class _Scenario(msgspec.Struct, frozen=True, kw_only=True, tag=True):
    threads: int = 1
    #: The time limit of the process. Without it, `idle_timeout_s` limits how long it may be silent.
    timeout_s: float | None = None
    idle_timeout_s: float = 600.0
    #: The resident memory at which the process is stopped, where the device can monitor that.
    max_memory_bytes: int | None = None


class TimedScenario(_Scenario, frozen=True, kw_only=True):
    """Warm up, then time inferences. The defaults follow docs/explanation/measuring.md."""

    #: An exact count of timed inferences, or an exact duration, in place of the next three limits.
    runs: int | None = None
    duration_s: float | None = None
    min_runs: int = 20
    min_s: float = 1.0
    max_s: float = 10.0
    #: An exact count of warm-up inferences, in place of the next three limits.
    warmup_runs: int | None = None
    warmup_min_s: float = 0.5
    warmup_max_s: float = 8.0
    warmup_tolerance: float = 0.04
    interval_s: float = 0.0
    #: For a model that generates, the phase that is one inference. With None, whole generations
    #: are timed: `runs` of them, or else at least one and for `min_s`.
    repeat: Literal["prefill", "decode"] | None = None

    def flags(self, device_path: DevicePath) -> dict[str, object]:
        """Return the runner's flags for this scenario. A flag whose value is None is left out."""
        return {
            "warmup-runs": self.warmup_runs,
            "warmup-min-ns": round(self.warmup_min_s * 1e9),
            "warmup-max-ns": round(self.warmup_max_s * 1e9),
            "warmup-tolerance": self.warmup_tolerance,
            "runs": self.runs,
            "min-runs": self.min_runs,
            "min-ns": round((self.duration_s or self.min_s) * 1e9),
            "max-ns": round((self.duration_s or self.max_s) * 1e9),
            "interval-ns": round(self.interval_s * 1e9),
            "repeat": self.repeat,
        }


class LatencyScenario(TimedScenario, frozen=True, kw_only=True):
    """Time whole inferences. No files come back."""

    folder: ClassVar[None] = None
    #: Whether a device with the capability `times_layers` then times each layer too.
    time_layers: bool = False


class TurnScenario(TimedScenario, frozen=True, kw_only=True):
    """Time whole inferences in short turns, between which other runners have the device.

    The limits on time count from the first turn, and so include the others' turns.
    """

    folder: ClassVar[None] = None
    turn_s: float = 0.02
    #: With `runs`, the timed inferences of one turn, in place of `turn_s`.
    turn_runs: int | None = None
    #: Each turn starts with untimed inferences: one, and more for as long as this.
    lead_in_s: float = 0.005

    def flags(self, device_path: DevicePath) -> dict[str, object]:
        return super().flags(device_path) | {
            "turn-ns": round(self.turn_s * 1e9),
            "turn-runs": self.turn_runs,
            "turn-lead-in-ns": round(self.lead_in_s * 1e9),
        }


class ProfileScenario(TimedScenario, frozen=True, kw_only=True):
    """Time inferences with the runtime's profiler on, which writes its files to `folder`."""

    folder: Path
    #: If False, onnxruntime on this machine runs the file's own nodes, with no fusion.
    optimise: bool = True

    def flags(self, device_path: DevicePath) -> dict[str, object]:
        extra = {"profile": device_path(self.folder), "optimise": None if self.optimise else 0}
        return super().flags(device_path) | extra


class OutputsScenario(TimedScenario, frozen=True, kw_only=True):
    """Run the model on its input files, and write its outputs to `folder`."""

    folder: Path
    runs: int | None = 1
    warmup_runs: int | None = 0

    def flags(self, device_path: DevicePath) -> dict[str, object]:
        return super().flags(device_path) | {"outputs": device_path(self.folder)}


class DatasetScenario(_Scenario, frozen=True, kw_only=True):
    """Run the model once on each of several sets of inputs, and time nothing.

    `folder` holds a file for each input, with `sets` tensors in it, and receives the outputs. A
    model with state starts each set from its initial state.
    """

    folder: Path
    sets: int

    def flags(self, device_path: DevicePath) -> dict[str, object]:
        """Return the runner's flags for this scenario."""
        return {"outputs": device_path(self.folder), "sets": self.sets}


class TextScenario(DatasetScenario, frozen=True, kw_only=True):
    """Have llama.cpp score the text that is its one input file."""

    sets: int = 1
    #: How many windows of the text are scored. None is all.
    windows: int | None = None
    #: Whether the log-probabilities of every scored token come back, as the one output.
    keeps_logits: bool = False


Scenario = (
    LatencyScenario
    | TurnScenario
    | ProfileScenario
    | OutputsScenario
    | DatasetScenario
    | TextScenario
)

"""What a search can vary, and which candidates the static counts leave worth measuring."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.record import Static
from profiler_cli.devices.driver import (
    Device,
    DeviceInfo,
    RequestedBackend,
    UnsupportedOptionError,
    resolve_backend,
)
from profiler_cli.transform.convert.options import ConversionOptions
from profiler_cli.transform.convert.reference_graph import is_quantized

#: The accelerators that are tried on a phone.
_ACCELERATORS = ("cpu", "xnnpack", "gpu", "nnapi", "qnn")
_ON_CPU = ("cpu", "xnnpack")
_WEIGHT_BITS = {"fp16": 16, "dynamic": 8, "int8": 8, "int16x8": 8, "int4": 4}
_DENSE = ("matmul", "gemm", "fully_connected", "batch_matmul", "lstm")
#: With fewer MACs for each weight than this, reading the weights takes most of the time.
_MEMORY_BOUND = 4
_MAX_THREADS = 16


@dataclass(frozen=True, slots=True)
class SearchCandidate:
    """One variant of the model, and where it runs."""

    runtime: str
    backend: RequestedBackend
    quantize: str | None = None
    scheme: str | None = None
    quantize_ops: str | None = None
    calibration_method: str | None = None
    keep_float: tuple[str, ...] = ()
    #: Whether `fit` then splits it, to need less RAM.
    is_split: bool = False

    @property
    def is_on_cpu(self) -> bool:
        """Whether its time depends on the thread count."""
        return self.backend.accelerator in _ON_CPU

    def variant(self, base: ConversionOptions) -> ConversionOptions:
        """Return its conversion. `base` has the user's options, and the calibration."""
        target = ConversionOptions.for_runtime(self.runtime)
        variant = replace(
            base,
            to=target.to,
            runtime=target.runtime,
            quantize=self.quantize,
            scheme=self.scheme,
            quantize_ops=self.quantize_ops,
            calibration_method=self.calibration_method,
            keep_float=(*base.keep_float, *self.keep_float) if self.quantize else (),
        )
        return variant if variant.quantize else replace(variant, calibration=None)


class Start(NamedTuple):
    """A whole quantization, with what the static counts say of it."""

    candidate: SearchCandidate
    #: The size of its weights alone.
    least_bytes: float = 0
    #: Whether it is expected to be slow, and so is worth a try only for its size or its quality.
    is_slow: bool = False


class Wishes(NamedTuple):
    """What the user has said that bears on which quantizations are tried."""

    #: Empty to leave that open.
    modes: Sequence[str]
    goal: str
    max_bytes: float | None


def backends(
    device: Device, runtime: str, named: Sequence[RequestedBackend]
) -> list[RequestedBackend]:
    """Return the back ends that a device can run a runtime on, or raise UnsupportedOptionError."""
    is_open = not (named[0].names_accelerator or device.info.capabilities.is_host)
    names = _ACCELERATORS if is_open else ()
    found, errors = [], []
    for backend in [replace(b, accelerator=name) for name in names for b in named] or named:
        try:
            resolve_backend(device, runtime, backend)
            found.append(backend)
        except UnsupportedOptionError as error:
            errors.append(error)
    if not found:
        raise errors[0]
    return found


def thread_counts(info: DeviceInfo, default: int) -> list[int]:
    """Return the powers of two up to a device's cores, and its default count."""
    cores = min(info.cores or default, _MAX_THREADS)
    return sorted({default, *(1 << n for n in range(cores.bit_length()))})


def starting_points(
    plain: SearchCandidate, source: LoadedModel, device: Device, wishes: Wishes
) -> list[Start]:
    """Return the unquantized candidate of one back end, and then each quantization that may win."""
    static = source.result.static
    if is_quantized(source.model.graph) or static is None:
        return [Start(plain)]
    if device.info.capabilities.is_bare_metal:
        return [Start(replace(plain, quantize="int8", quantize_ops="all"))]
    accelerator = resolve_backend(device, plain.runtime, plain.backend).accelerator
    is_onnx = ConversionOptions.for_runtime(plain.runtime).to != "tflite"
    is_slow = dict.fromkeys(wishes.modes, False) or _modes(static, accelerator, is_onnx)
    found = [Start(plain)] if "none" in is_slow else []
    modes = [mode for mode in is_slow if mode != "none"]
    for mode in modes:
        least_bytes = (static.parameters or 0) * _WEIGHT_BITS[mode] / 8
        is_wanted = not is_slow[mode] or wishes.goal == "size" or wishes.max_bytes
        # The smallest is tried even if it is too large, to show how near one can come.
        is_smallest = mode == min(modes, key=_WEIGHT_BITS.__getitem__)
        if is_wanted and (is_smallest or least_bytes <= (wishes.max_bytes or least_bytes)):
            for scheme in _schemes(mode, accelerator, device.info) if is_onnx else [None]:
                candidate = replace(plain, quantize=mode, scheme=scheme)
                found.append(Start(candidate, least_bytes, is_slow[mode]))
    return found


def _modes(static: Static, accelerator: str, is_onnx: bool) -> dict[str, bool]:
    """Return the modes that suit a back end, each with whether it is slow there.

    A CPU computes fp16 in float32, and onnxruntime's dynamic convolutions are slow.
    """
    macs = sum(layer.macs or 0 for layer in static.layers) or 1
    dense = sum(layer.macs or 0 for layer in static.layers if layer.op.lower() in _DENSE) / macs
    found = {"none": False, "int8": False}
    if accelerator == "cpu":
        found["dynamic"] = is_onnx and dense < 0.2
    if accelerator == "cpu" and dense > 0.2:
        found["int4"] = macs > _MEMORY_BOUND * (static.parameters or 0)
    return found | {"int16x8": accelerator != "qnn", "fp16": accelerator in _ON_CPU}


def _schemes(mode: str, accelerator: str, info: DeviceInfo) -> list[str | None]:
    machine = platform.machine() if info.capabilities.is_host else info.abi or ""
    is_arm = machine.lower().startswith(("arm", "aarch"))
    if mode == "int8" and accelerator == "xnnpack":
        return ["s8s8"]
    if mode == "int8" and accelerator == "cpu" and is_arm:
        return ["s8s8", None]
    return ["u8s8"] if mode == "dynamic" else [None]

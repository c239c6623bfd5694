"""Run a model for its outputs, with the runners that time it, and compare two outputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import BinaryIO

import numpy as np

from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.record import OutputDifference
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import RequestedBackend, ResolvedBackend
from profiler_cli.devices.protocol import InputFile, ModelWithInputs, RunReport
from profiler_cli.devices.scenarios import OutputsScenario
from profiler_cli.graph.ir.model import Model
from profiler_cli.measure.inputs.random import Array
from profiler_cli.measure.inputs.user_arrays import numpy_type
from profiler_cli.measure.inputs.workload import InputGenerationError, make_workload, write_input
from profiler_cli.measure.timing.batch_search import memory_limit
from profiler_cli.measure.timing.executor import Deployment, DeviceExecutor


def difference(name: str, reference: Array, other: Array) -> OutputDifference:
    """Compare two tensors of one shape. A NaN or an infinity that both have counts as equal."""
    if reference.dtype.kind in "OSU":
        return OutputDifference(name, 0.0 if (reference == other).all() else None, None, None)
    items = zip(*(np.atleast_2d(side) for side in (reference, other)), strict=True)
    cosines = [found for pair in items if (found := cosine(*pair)) is not None]
    wide = np.complex128 if "c" in reference.dtype.kind + other.dtype.kind else np.float64
    reference, other = reference.astype(wide), other.astype(wide)
    top1 = None
    if reference.size and reference.ndim and reference.shape[-1] > 1:
        is_used = reference.any(-1) | other.any(-1)  # a row of padding has been set to zero
        agrees = np.asarray(reference.argmax(-1) == other.argmax(-1))
        top1 = float((agrees[is_used] if is_used.any() else agrees).mean())
    finite = np.isfinite(reference) & np.isfinite(other)
    if not np.array_equal(reference[~finite], other[~finite], equal_nan=True):
        return OutputDifference(name, None, None, top1)
    errors = np.abs(reference[finite] - other[finite])
    signal, noise = np.linalg.norm(reference[finite]), np.linalg.norm(errors)
    snr_db = 20 * math.log10(signal / noise) if 0 < signal < math.inf and noise else None
    peak = float(np.abs(reference[finite]).max(initial=0))
    mean_cosine = fmean(cosines) if cosines else None
    return OutputDifference(name, float(errors.max(initial=0)), snr_db, top1, peak, mean_cosine)


def cosine(reference: Array, other: Array) -> float | None:
    """Return the cosine between two outputs of one item. A single value or an index has none."""
    if reference.size < 2 or reference.dtype.kind != "f" or other.dtype.kind != "f":
        return None
    finite = np.isfinite(reference) & np.isfinite(other)
    first, second = (side[finite].astype(np.float64) for side in (reference, other))
    lengths = float(np.linalg.norm(first) * np.linalg.norm(second))
    if not 0 < lengths < math.inf:
        return float(np.array_equal(first, second))
    return float(np.clip(first @ second / lengths, -1, 1))


def relative_error(found: OutputDifference, tolerance: float = 0) -> float:
    """Return the largest error, less a `tolerance`, as a fraction of the reference's peak."""
    if found.max_error is None:
        return math.inf
    excess = max(found.max_error - tolerance, 0.0)
    return excess and (excess / found.peak if found.peak else math.inf)


def agrees(found: OutputDifference, min_snr_db: float) -> bool:
    """Tell whether two tensors are the same, or differ by no more than rounding."""
    return found.max_error == 0 or (found.snr_db or -math.inf) >= min_snr_db


class RunError(DeviceError):
    """A runner ended without its outputs."""

    def __init__(self, report: RunReport) -> None:
        super().__init__(report.error)
        self.status, self.report = report.status, report


def read_inputs(workload: ModelWithInputs) -> list[Array]:
    """Return a workload's inputs."""
    return [_read(entry.path, entry.dtype, entry.shape) for entry in workload.input_files]


def generated_inputs(model: Model, arrays: Mapping[str, Array], seed: int) -> list[Array]:
    """Return the given arrays, and seeded ones for the other inputs."""
    with scratch_folder() as scratch:
        try:
            return read_inputs(make_workload(model, arrays, seed, scratch))
        except InputGenerationError as error:
            raise InputError(str(error)) from error


def run_samples(
    model: Model,
    samples: Iterable[Sequence[Array]],
    executor: DeviceExecutor,
    fuses_signed: bool = False,
    uses_reference_kernels: bool = False,
) -> list[list[Array]]:
    """Return a model's outputs for each sample, or raise RunError."""
    with scratch_folder() as scratch:
        workload = replace(
            make_workload(model, {}, 0, scratch),
            fuses_signed=fuses_signed,
            uses_reference_kernels=uses_reference_kernels,
        )
        backend = executor.device.place(workload.runtime, RequestedBackend())
        return [run_once(executor, workload, backend, sample) for sample in samples]


def run_once(
    executor: DeviceExecutor,
    workload: ModelWithInputs,
    backend: ResolvedBackend,
    inputs: Sequence[Array],
) -> list[Array]:
    """Run a workload on other inputs than its own. Return the outputs, or raise DeviceError."""
    with scratch_folder() as folder:
        input_files = []
        for entry, array in zip(workload.input_files, inputs, strict=True):
            path = folder / entry.path.name
            input_files.append(InputFile(entry.name, entry.dtype, array.shape, path, chosen=True))
            write_input(input_files[-1], iter([array]))
        deployment = Deployment(replace(workload, input_files=tuple(input_files)), backend)
        with executor.lock():  # the free memory is meaningful only once nothing else runs
            limit = memory_limit(executor.device, None)
            scenario = OutputsScenario(folder=folder, max_memory_bytes=limit)
            report = executor.run(deployment, scenario)
        if report.status != "ok":
            raise RunError(report)
        if not report.outputs:
            raise DeviceError(f"{executor.device.info.name} returns no outputs.")
        return read_outputs(report, folder)


def read_outputs(report: RunReport, folder: Path) -> list[Array]:
    """Return the outputs that a runner wrote for an OutputsScenario."""
    return [
        _read(folder / f"output_{index}.bin", dtype, shape)
        for index, (dtype, shape) in enumerate(report.outputs)
    ]


def read_tensor(file: BinaryIO, dtype: str, shape: tuple[int, ...]) -> Array:
    """Read the next tensor of a file in the runners' format."""
    count = math.prod(shape)
    if dtype != "string":
        return np.fromfile(file, numpy_type(dtype), count).reshape(shape)
    strings = [file.read(int.from_bytes(file.read(4), "little")) for _ in range(count)]
    return np.array(strings, dtype=object).reshape(shape)


def _read(path: Path, dtype: str, shape: tuple[int, ...]) -> Array:
    with path.open("rb") as file:
        return read_tensor(file, dtype, shape)

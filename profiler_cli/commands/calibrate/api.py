"""`calibrate`: time synthetic networks on a device, fit its rates, and write its device file.

The fit is to the times of whole networks. So it needs no profiler, which some runtimes lack and
which slows them all, and it includes what happens between kernels.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from typing import Any, Unpack

import yaml

from profiler_cli.analysis.estimate.calibration import Calibration, accelerator_processor
from profiler_cli.analysis.hardware.datasheet import sheet_yaml
from profiler_cli.analysis.hardware.device_files import (
    FORMAT_VERSION,
    DeviceFile,
    Hardware,
    find_device_file,
)
from profiler_cli.commands.calibrate.sampler import (
    MIN_NETWORKS,
    CalibrationRun,
    CalibrationTarget,
    initial_limits,
)
from profiler_cli.commands.pipeline.request import Request, parse_connection, parse_request
from profiler_cli.core.atomic_write import check_writable, write_atomically
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.file_guard import guard_files
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.commands import CalibrateArgs
from profiler_cli.core.options.option import checked
from profiler_cli.core.paths import CONFIGS, PathLike, expand_home
from profiler_cli.core.progress import OnProgress, Progress, Reporter
from profiler_cli.core.record import Calibrated, Record
from profiler_cli.core.runtimes import DEFAULT_RUNTIMES, RUNTIMES
from profiler_cli.core.text import as_text
from profiler_cli.core.validation import device_names, switch
from profiler_cli.core.version import __version__
from profiler_cli.devices.driver import (
    ConnectionOptions,
    Device,
    UnsupportedOptionError,
    require_times,
    resolve_backend,
)
from profiler_cli.devices.local.machine import memory_bytes
from profiler_cli.devices.registry import find_device
from profiler_cli.graph.ir.model import Format
from profiler_cli.measure.timing.executor import DeviceExecutor

_FEW_NETWORKS = 60
_LARGE_ERROR = 0.15
#: The formats and types in which synthetic networks can be written.
_VARIANTS: tuple[tuple[Format, str], ...] = (
    ("onnx", "float32"),
    ("tflite", "float32"),
    ("tflite", "int8"),
)
_FITTING_FRACTION = 0.02
_DEFAULT_LIMIT_S = 240


def device_file(
    name: str,
    like: DeviceFile | None,
    memory_bytes: int | None,
    runs: Sequence[CalibrationRun],
    calibrations: Sequence[Calibration],
) -> str:
    """Return the device file's text. To be safe to share, it names no program or address."""
    content: dict[str, object] = {"format_version": FORMAT_VERSION, "name": name}
    processor = accelerator_processor(calibrations[0].accelerator)
    if like:
        content["like"] = like.name
    elif memory_bytes:
        content["hardware"] = {"ram": f"{memory_bytes >> 10} KiB"}
    if not (like and any(sheet.processor == processor for sheet in like.sheets)):
        content["performance"] = _best_rates(processor, runs)
    content["calibration"] = [each.to_yaml() for each in calibrations]
    heading = (
        f"# Made by mprof {__version__} on {datetime.now(UTC):%Y-%m-%d}, for mprof estimate.\n"
    )
    return heading + yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=120)


def _summary(calibration: Calibration, run: CalibrationRun, path: str) -> Calibrated:
    """Return a calibration as the record has it."""
    return Calibrated(
        file=path,
        device=run.device_name,
        runtime=calibration.runtime,
        format=calibration.format,
        dtype=calibration.dtype,
        accelerator=calibration.accelerator,
        threads=calibration.threads,
        source=calibration.source,
        networks=calibration.networks,
        median_error=calibration.error.median,
        p90_error=calibration.error.p90,
        warnings=tuple(_caveats(calibration, run)),
    )


def _caveats(calibration: Calibration, run: CalibrationRun) -> Iterator[str]:
    what = f"{calibration.dtype} {calibration.format} on {calibration.runtime}"
    if calibration.networks < _FEW_NETWORKS:
        yield f"Only {calibration.networks} networks ran for {what}. Raise --time-limit."
    elif calibration.error.median > _LARGE_ERROR:
        yield f"The error for {what} is large. Close other programs, or raise --time-limit."
    if run.split:
        yield f"The rates for {what} include the CPU, which ran parts of {run.split} networks."


def _best_rates(processor: str, runs: Sequence[CalibrationRun]) -> dict[str, object]:
    """Return a data sheet of the best that any network reached on the most threads."""
    threads = max(run.target.threads for run in runs)
    rates: dict[str, float] = {}
    bandwidths, launches_s = [], []
    for run in (each for each in runs if each.target.threads == threads):
        dtype = run.target.dtype
        for timing in run.timings:
            kernels, seconds = [each.kernel for each in timing.counts], timing.ms / 1000
            flops = sum(kernel.flops or 0 for kernel in kernels)
            rates[dtype] = max(rates.get(dtype, 0), flops / seconds)
            moved = sum((k.bytes_read or 0) + (k.bytes_written or 0) for k in kernels)
            # Small networks show a cache's bandwidth, and the largest the memory's.
            bandwidths.append((timing.counts[0].footprint_bytes, moved / seconds))
            launches_s.append(seconds / len(kernels))
    largest = sorted(bandwidths)[-max(1, len(bandwidths) // 10) :]
    return sheet_yaml(processor, rates, max(rate for _, rate in largest), min(launches_s), threads)


@dataclass(frozen=True, slots=True)
class Calibrator:
    """Divides a time limit among runtimes and types: by default, all that the device has."""

    runtimes: Sequence[str]
    dtypes: Sequence[str]
    request: Request
    limit_s: float
    connection: ConnectionOptions
    on_progress: OnProgress

    def run(self, name: str, path: Path) -> tuple[Calibrated, ...]:
        """Write what could be fitted. Raise DeviceError if nothing could, or the device failed."""
        entry = find_device_file(name)
        check_writable(path)
        runs, hardware = list[CalibrationRun](), Hardware()
        try:
            with waiting_at_most(self.connection.wait_s):
                device = find_device(name, self.connection)
                if entry and entry.hardware and not device.info.capabilities.is_host:
                    hardware = entry.hardware
                with contextlib.closing(device):
                    runs = self._runs(device, hardware)
                    problem = self._take_turns(runs)
            if problem:
                raise DeviceError(f"{problem} {_keep_partial(runs, entry, hardware, path)}")
            done = _write(runs, entry, hardware, path)
        except KeyboardInterrupt as interrupt:
            raise KeyboardInterrupt(_keep_partial(runs, entry, hardware, path)) from interrupt
        if not done:
            raise DeviceError(runs[0].shortfall)
        first, *rest = done
        missing = filter(None, (run.shortfall for run in runs))
        return replace(first, warnings=(*first.warnings, *missing)), *rest

    def _runs(self, device: Device, hardware: Hardware) -> list[CalibrationRun]:
        require_times(device.info, "calibrate")
        targets, rejections = [], []
        dtypes = self.dtypes or device.info.capabilities.dtypes
        for runtime in self.runtimes or DEFAULT_RUNTIMES:
            try:
                backend = resolve_backend(device, runtime, self.request.backends[0])
            except UnsupportedOptionError as error:
                rejections.append(error)
                continue
            formats = RUNTIMES[runtime].formats
            variants = [(f, dtype) for f, dtype in _VARIANTS if f in formats and dtype in dtypes]
            grid = product(variants, self.request.threads or [backend.default_threads])
            for variant, threads in grid:
                targets.append(CalibrationTarget(runtime, *variant, backend, threads))
        if rejections and (self.runtimes or not targets):
            raise rejections[0]
        if not targets:
            raise InputError("int8 is calibrated only for TFLite. Add --runtime litert.")
        executor, seed = DeviceExecutor(device, self.connection), self.request.method.seed
        room = device.free_memory_bytes() or hardware.ram_bytes, hardware.flash_bytes
        return [
            CalibrationRun(executor, each, initial_limits(each, *room), seed) for each in targets
        ]

    def _take_turns(self, runs: Sequence[CalibrationRun]) -> str | None:
        """Alternate the runs, so that drift affects all alike. Return any error that ended them."""
        spent_s = [0.0] * len(runs)
        while (fraction := sum(spent_s) / self.limit_s) < 1 - _FITTING_FRACTION:
            active = [index for index, run in enumerate(runs) if not run.always_fails]
            if not active:
                break
            index = min(active, key=spent_s.__getitem__)
            self.on_progress(f"Timing synthetic networks on {runs[index].device_name}", fraction)
            try:
                with runs[index].executor.lock():  # waiting for it is not counted
                    start_s = time.monotonic()
                    runs[index].step()
                    spent_s[index] += time.monotonic() - start_s
            except DeviceError as error:
                return str(error)
        return None


def _keep_partial(
    runs: Sequence[CalibrationRun], entry: DeviceFile | None, hardware: Hardware, path: Path
) -> str:
    """Fit what a calibration had timed when it was cut short, and say what became of it."""
    # The fit gets another name, since the file may hold an earlier, complete calibration.
    kept = path.with_suffix(f".partial{path.suffix}")
    if done := _write(runs, entry, hardware, kept):
        lost = f" ({len(done)} of {len(runs)} settings)" if len(done) < len(runs) else ""
        return f"{path} was not written. What was timed so far{lost} is fitted in {kept}."
    max_timed = max((len(run.timings) for run in runs), default=0)
    return (
        f"Nothing was written: a fit takes {MIN_NETWORKS} networks for one setting, and "
        f"{max_timed} had run."
    )


def _write(
    runs: Sequence[CalibrationRun], entry: DeviceFile | None, hardware: Hardware, path: Path
) -> list[Calibrated]:
    """Fit the runs that have timed enough networks. If there are none, write nothing."""
    ready = [run for run in runs if not run.shortfall]
    if not ready:
        return []
    calibrations, name = [run.fitted() for run in ready], ready[0].device_name
    ram_bytes = memory_bytes() if name == "cpu" else hardware.ram_bytes
    text = device_file(name, _built_in_behind(entry), ram_bytes, ready, calibrations)
    write_atomically(path, text)
    pairs = zip(calibrations, ready, strict=True)
    return [_summary(calibration, run, as_text(str(path))) for calibration, run in pairs]


def _built_in_behind(entry: DeviceFile | None) -> DeviceFile | None:
    """Return the built-in device file that an entry is based on, so that `like` can name it."""
    if entry and Path(entry.path).is_relative_to(CONFIGS):
        return entry
    return find_device_file(entry.like) if entry and entry.like else None


def calibrate(
    destination: PathLike,
    *,
    force: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[CalibrateArgs],
) -> Record:
    """Time synthetic networks on a device, and write the device file that `estimate` takes.

    Args:
        destination: The `.yaml` file to write.
        force: Replace a YAML file that mprof did not write.

    Returns:
        A record with no results, and `calibrations`.

    Raises:
        InputError: An option does not suit the device, or the file cannot be written.
        DeviceError: The device is missing, or too few networks ran on it.
    """
    given: dict[str, Any] = {**checked(options, CalibrateArgs)}
    path, (name, *more) = expand_home(destination), device_names(given.get("device", "cpu"))
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"-o {path} is not a device file's name. End it with .yaml.")
    request, reporter = parse_request(given), Reporter(on_progress)
    if more or len(request.backends) > 1:
        raise InputError("calibrate takes one device and one accelerator. Run it for each.")
    calibrator = Calibrator(
        runtimes=given.get("runtime", ()),
        dtypes=given.get("precision", ()),
        request=request,
        limit_s=given.get("time_limit_s", _DEFAULT_LIMIT_S),
        connection=parse_connection(given, reporter.notify),
        on_progress=reporter.advance,
    )
    with guard_files(switch("force", force)):
        return Record(results=(), calibrations=calibrator.run(name, path))

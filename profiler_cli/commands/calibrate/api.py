"""`calibrate`: fit a device's rates to its own timings."""

from collections.abc import Callable, Sequence
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import guard_files
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Progress, Reporter
from profiler_cli.core.record import Record
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.core.validation import choices, device_names, duration, switches

_CALIBRATION_S = 240


def calibrate(
    destination: PathLike,
    *,
    device: PathLike = "cpu",
    time_limit_s: float | None = None,
    runtime: str | Sequence[str] | None = None,
    precision: str | Sequence[str] | None = None,
    threads: int | Sequence[int] | None = None,
    accelerator: str | None = None,
    cores: str | None = None,
    allow_software_gpu: bool = False,
    seed: int = 0,
    wait_s: float | None = None,
    trust: bool = False,
    yes: bool = False,
    force: bool = False,
    on_progress: Callable[[Progress], None] | None = None,
) -> Record:
    """Time synthetic networks on a device, and write the device file that `estimate` takes.

    Args:
        destination: The `.yaml` file to write.
        force: Replace a YAML file that mprof did not write.
        device: As for `profile`, and so are the arguments from `threads` to `yes`.
        time_limit_s: The time for all runtimes, types and thread counts. The default is 4 minutes.
        runtime: A name as for `inspect`, or a list. The default is `onnxruntime` and `litert`.
        precision: `float32` or `int8`, or a list. The default is both, and int8 on a board.

    Returns:
        A record with no results, and `calibrations`.

    Raises:
        InputError: An option does not suit the device, or the file cannot be written.
        DeviceError: The device is missing, or too few networks ran on it.
    """
    from profiler_cli.commands.calibrate.run import Calibrator
    from profiler_cli.commands.pipeline import request as arguments

    path, (name, *more) = Path(destination).expanduser(), device_names(device)
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"-o {path} is no name for a device file. End it with .yaml.")
    switches(force=force)
    with guard_files(force):
        settings = arguments.parse_request(
            threads=threads, accelerator=accelerator, cores=cores, seed=seed,
            allow_software_gpu=allow_software_gpu,
        )  # fmt: skip
        if more or len(settings.backends) > 1:
            raise InputError("calibrate takes one device and one accelerator. Run it for each.")
        reporter = Reporter(on_progress)
        calibrator = Calibrator(
            runtimes=choices("--runtime", runtime, RUNTIMES),
            dtypes=choices("--precision", precision, ("float32", "int8")),
            settings=settings,
            limit_s=duration("--time-limit", time_limit_s) or _CALIBRATION_S,
            access=arguments.access_of(trust, wait_s, reporter.notify, yes),
            on_progress=reporter.advance,
        )
        return Record(results=(), calibrations=calibrator.run(name, path))

"""Choose the source of an estimate: one of the device file's data sheets, or its calibrations."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from profiler_cli.analysis.estimate.calibration import (
    Calibration,
    accelerator_processor,
    read_calibrations,
)
from profiler_cli.analysis.hardware.datasheet import DataSheet
from profiler_cli.analysis.hardware.device_files import DeviceFile, device_files, find_device_file
from profiler_cli.analysis.hardware.ethos_u import ETHOS_U_NAMES
from profiler_cli.commands.estimate.cycle_model import has_cycle_model
from profiler_cli.commands.pipeline.loaded_model import LoadedModel
from profiler_cli.core.errors import InputError, listing, suggestion
from profiler_cli.core.text import as_text
from profiler_cli.core.units import is_ssh_name
from profiler_cli.core.validation import is_all_boards
from profiler_cli.devices.local.driver import is_local_name


@dataclass(frozen=True, slots=True)
class NamedDeviceFile:
    """A device file, and the name by which the user gave it."""

    given: str
    entry: DeviceFile
    calibrations: Sequence[Calibration]
    #: What results call it: its own name, unless another file has that too.
    name: str
    #: Whether it is a physical board in a list that has `boards`.
    is_candidate: bool = False


@dataclass(frozen=True, slots=True)
class EstimateSource:
    """The calibrations that one estimate uses, or else the data sheet."""

    accelerator: str
    threads: int | None
    sheet: DataSheet | None
    #: One for each type, all with one thread count.
    calibrations: Sequence[Calibration] = ()
    notes: tuple[str, ...] = ()
    #: Whether the calibrations are those of another runtime or type.
    is_borrowed: bool = False


def load_device_files(names: Sequence[str]) -> list[NamedDeviceFile]:
    """Return what is known of each device, or raise InputError."""
    devices = [_describe(name) for name in dict.fromkeys(names) if not is_all_boards(name)]
    if any(map(is_all_boards, names)):
        named = {(each.entry.path, each.entry.name) for each in devices}
        devices += (
            NamedDeviceFile(entry.name, entry, _calibrations(entry), entry.name)
            for entry in _physical_boards()
            if entry.has_board_memories and (entry.path, entry.name) not in named
        )
        devices = [replace(d, is_candidate=_is_candidate(d.entry)) for d in devices]
    counts = Counter(device.name for device in devices)
    return [replace(d, name=as_text(d.given)) if counts[d.name] > 1 else d for d in devices]


def unsized_board_warnings() -> list[str]:
    """Name the boards that `boards` must leave out."""
    return [
        f'{entry.name} is left out. Give "ram" and "flash" under "hardware" in {entry.path}.'
        for entry in _physical_boards()
        if not entry.has_board_memories
    ]


def _physical_boards() -> list[DeviceFile]:
    return [entry for entry in device_files() if entry.is_physical_board]


def _is_candidate(entry: DeviceFile) -> bool:
    return entry.is_physical_board and entry.has_board_memories


def _calibrations(entry: DeviceFile | None) -> Sequence[Calibration]:
    return read_calibrations(entry.calibration) if entry and entry.calibration else []


def _describe(name: str) -> NamedDeviceFile:
    entry = find_device_file(name)
    calibrations = _calibrations(entry)
    if entry and (entry.sheets or has_cycle_model(entry) or calibrations or entry.ethos_u):
        return NamedDeviceFile(name, entry, calibrations, entry.name)
    calibrate = f'"mprof calibrate --device {name} -o FILE.yaml"'
    if entry or is_local_name(name) or is_ssh_name(name):
        raise InputError(f"{name} has no data sheet. Run {calibrate}, and give that file.")
    if name.lower().startswith("ethos"):  # the nearest name may be quite another NPU
        raise InputError(f'No Ethos-U is named "{name}". Use one of {", ".join(ETHOS_U_NAMES)}.')
    known = [
        each.name for each in device_files() if each.sheets or each.calibration or each.ethos_u
    ]
    raise InputError(f'No device file is named "{name}". {suggestion(name, known)}')


def choose_source(
    device: NamedDeviceFile,
    loaded: LoadedModel,
    dtype: str,
    accelerator: str | None,
    threads: int | None,
    by_sheet: bool,
) -> EstimateSource:
    """Prefer a calibration of the runtime and type, unless `by_sheet`, or raise InputError."""
    name, sheets = device.name, device.entry.sheets
    offered = [*(c.accelerator for c in device.calibrations), *(s.processor for s in sheets)]
    if not offered and accelerator in (None, "cpu"):  # a board with only a cycle model
        return EstimateSource("cpu", 1, None)
    offered = offered or ["cpu"]
    wanted = accelerator or offered[0]
    on_processor = [
        c
        for c in device.calibrations
        if wanted in (c.accelerator, accelerator_processor(c.accelerator))
    ]
    sheet = next((each for each in sheets if each.processor == accelerator_processor(wanted)), None)
    if not on_processor and (sheet is None or wanted != sheet.processor):
        raise InputError(
            f"{name} has no data for {wanted}. It has {listing(dict.fromkeys(offered))}."
        )
    matching = [
        c for c in on_processor if (c.runtime, c.format) == (loaded.runtime, loaded.model.format)
    ]
    if any(each.dtype == dtype for each in matching) and not by_sheet:
        matching = [c for c in matching if c.accelerator == matching[0].accelerator]
        return _calibrated(name, matching, sheet, threads)
    done = listing(dict.fromkeys(f"{c.dtype} {c.format} on {c.runtime}" for c in on_processor))
    lack = f"{name} is calibrated only for {done}"
    floats = [c for c in on_processor if c.dtype == "float32"]
    if loaded.decoder and floats and not by_sheet:
        # Decoding waits for main memory. A calibration has timed that, and its peaks are a cache's.
        first = max(floats, key=lambda c: c.format == "onnx")
        alike = [
            c for c in floats if (c.runtime, c.accelerator) == (first.runtime, first.accelerator)
        ]
        found = _calibrated(name, alike, sheet, threads)
        note = f"{lack}, so this estimate uses the rates of float32 on {first.runtime}."
        return replace(found, notes=(note, *found.notes), is_borrowed=True)
    if sheet is None:
        raise InputError(f"{lack}, and has no data sheet.")
    cause = "--precision and --training use no calibration" if by_sheet else lack
    notes = (f"{cause}, so this estimate uses the peak rates.",) if on_processor else ()
    return EstimateSource(
        sheet.processor, sheet.cores and (threads or sheet.default_threads), sheet, (), notes
    )


def _calibrated(
    name: str, calibrations: Sequence[Calibration], sheet: DataSheet | None, threads: int | None
) -> EstimateSource:
    accelerator, counts = calibrations[0].accelerator, [each.threads for each in calibrations]
    if threads is None or accelerator_processor(accelerator) != "cpu":
        threads = counts[0]
    nearest = min(counts, key=lambda count: abs(count - threads))
    chosen = [each for each in calibrations if each.threads == nearest]
    if nearest == threads:
        return EstimateSource(accelerator, threads, sheet, chosen)
    only = f"{name} is calibrated at --threads {','.join(map(str, sorted(set(counts))))}"
    if sheet is None or threads > (sheet.cores or 0):
        raise InputError(f'{only}. Run "mprof calibrate" with --threads {threads}.')
    notes = (f"{only}, and is scaled by its cores.",)
    return EstimateSource(accelerator, threads, sheet, chosen, notes)

"""Device files: the user's, and those that ship with mprof."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

from profiler_cli.analysis.hardware.board import KEYS, Board, read_board
from profiler_cli.analysis.hardware.datasheet import (
    CLOCK,
    CORES,
    Cores,
    DataSheet,
    UncertainValue,
    gives_cpu_peak,
    read_sheets,
)
from profiler_cli.analysis.hardware.ethos_u import EthosUSystem, read_ethos_u
from profiler_cli.analysis.hardware.ram_regions import (
    RamRegion,
    contiguous_bytes,
    largest_contiguous_bytes,
    read_regions,
)
from profiler_cli.core.errors import InputError, listing, suggestion
from profiler_cli.core.paths import CONFIGS, config_folder, expand_home
from profiler_cli.core.units import parse_address, parse_bytes, parse_destination, parse_whole
from profiler_cli.core.yaml_reader import YamlNode, read_yaml

FORMAT_VERSION = 1
_LIBRARIES = ("onnxruntime", "litert", "qnn")
_PROGRAMS = (
    "benchmark_model",
    "label_image",
    "onnxruntime_perf_test",
    "llama_bench",
    "llama_perplexity",
)
_PHONE_KEYS = ("model", "serial", "address", "libraries", "programs")
_ESTIMATE_KEYS = ("performance", "calibration")
_FIELDS = ("kind", "ssh", *_PHONE_KEYS, "hardware", "like", "ethos_u", *_ESTIMATE_KEYS, *KEYS)
#: Each of these decides the device's kind. If an empty one were dropped, a phone would be left.
_KEYS_OF_A_KIND = ("ssh", "ethos_u")
#: The kind of a device that can be estimated, and that nothing can run on.
DESCRIBED = "described"
#: The kind of a machine that is reached over SSH.
LINUX = "linux"
_KINDS = ("android", LINUX, "mcu", DESCRIBED)
_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True, slots=True)
class CoreGroup:
    """Cores of one design and clock."""

    core: str
    count: int
    clock_hz: int


def _designs(groups: Sequence[CoreGroup]) -> list[str]:
    """Return the clusters' cores in one spelling and one order."""
    return sorted(core_key(group.core) for group in groups)


def _reclocked(
    sheet: DataSheet, old: Sequence[CoreGroup], new: Sequence[CoreGroup], is_mcu: bool
) -> DataSheet:
    """Scale a CPU's sheet from its own clusters, the fastest first, to others of those designs.

    Only on a microcontroller does the memory run on the core's clock. There a model runs on one
    core, however many the chip has.
    """
    if sheet.processor != "cpu":
        return sheet
    if is_mcu:
        old, new = [replace(old[0], count=1)], [replace(new[0], count=1)]
    speeds = [cluster.speed for cluster in sheet.clusters for _ in range(cluster.count)]
    speed_per_hz, first_core = {}, 0
    for group in old:
        speed_per_hz[core_key(group.core)] = speeds[first_core] / group.clock_hz
        first_core += group.count
    clusters = [Cores(g.count, speed_per_hz[core_key(g.core)] * g.clock_hz) for g in new]
    clusters.sort(key=lambda cluster: -cluster.speed)
    gain = sum(cluster.count * cluster.speed for cluster in clusters) / sum(speeds)
    fastest = clusters[0].speed
    return replace(
        sheet,
        peaks={
            dtype: {family: rate * gain for family, rate in rates.items()}
            for dtype, rates in sheet.peaks.items()
        },
        clusters=tuple(Cores(cluster.count, cluster.speed / fastest) for cluster in clusters),
        bandwidth_bytes_per_s=sheet.bandwidth_bytes_per_s * (fastest if is_mcu else 1),
        launch_s=UncertainValue(*(seconds / fastest for seconds in astuple(sheet.launch_s))),
    )


def core_key(core: str) -> str:
    """Return a key that is equal for `Cortex-M4`, `Arm Cortex M4` and `cortex-m4f`."""
    return re.sub(r"[\s_-]+", "", core).casefold().removeprefix("arm").removesuffix("f")


@dataclass(frozen=True, slots=True)
class Hardware:
    """A device's published values."""

    soc: str | None = None
    clusters: tuple[CoreGroup, ...] = ()
    gpu: str | None = None
    #: With `ram_regions`, only the contiguous RAM that a program is linked into.
    ram_bytes: int | None = None
    #: Where each value comes from, by its key in the file.
    sources: Mapping[str, str] = field(default_factory=dict)
    flash_bytes: int | None = None
    ram_regions: tuple[RamRegion, ...] = ()


@dataclass(frozen=True, slots=True)
class DeviceFile:
    """One device's entry."""

    name: str
    path: str
    #: Each of these three that is given narrows down which attached phone is meant.
    models: tuple[str, ...] = ()
    serial: str | None = None
    address: str | None = None
    #: Local copies of libraries and programs: the file itself, then what it needs beside it.
    copies: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    hardware: Hardware | None = None
    #: `android`, `linux`, `mcu` or `described`.
    kind: str = "android"
    board: Board | None = None
    #: The built-in entry that this entry extends.
    like: str | None = None
    #: Each processor's data sheet. The first is the default.
    sheets: tuple[DataSheet, ...] = ()
    #: What `mprof calibrate` wrote, for the estimator to read. No other entry inherits it.
    calibration: YamlNode | None = None
    #: The core's clock under the `setup` that it takes from a built-in board, if it takes one.
    setup_clock_hz: int | None = None
    #: Whether the user has written `performance`, which then outranks a board's cycle model.
    has_own_sheet: bool = False
    #: The NPU that Vela compiles for, in place of a data sheet.
    ethos_u: EthosUSystem | None = None
    #: A Linux machine's destination for `ssh`.
    ssh: str | None = None

    @property
    def is_board(self) -> bool:
        """Whether the entry describes a microcontroller board."""
        return self.kind == "mcu"

    @property
    def is_physical_board(self) -> bool:
        """Whether the entry describes a board that is not emulated."""
        return self.is_board and not (self.board and self.board.qemu)

    @property
    def has_board_memories(self) -> bool:
        """Whether the entry describes a board, and gives the sizes of its RAM and flash."""
        hardware = self.hardware
        return bool(self.is_board and hardware and hardware.ram_bytes and hardware.flash_bytes)

    @property
    def is_spec_only(self) -> bool:
        """Whether the entry only serves estimates, and gives no way to reach a device."""
        return self.kind == DESCRIBED


def name_key(name: str) -> str:
    """Return a key that is equal for `pixel6`, `Pixel 6` and `PIXEL_6`."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def is_file_name(name: str) -> bool:
    """Return whether a name is the path of a device file, and not a device's name."""
    return name.lower().endswith(_SUFFIXES)


def find_device_file(name: str) -> DeviceFile | None:
    """Return the entry that has a name, or the only one in the file at that path."""
    if is_file_name(name):
        entries = _read(expand_home(name))
        if len(entries) != 1:
            raise InputError(f"{name} describes {len(entries)} devices, and --device takes one.")
        return entries[0]
    own = (each for each in user_files() if name_key(each.name) == name_key(name))
    return next(own, None) or _built_in(name_key(name))


def find_board_file(name: str) -> DeviceFile:
    """Return a microcontroller's entry, or raise InputError."""
    entry = find_device_file(name)
    if entry is None or entry.kind != "mcu":
        boards = [each.name for each in device_files() if each.kind == "mcu"]
        cause = f'No board is named "{name}"'
        if entry:
            what = {DESCRIBED: "only a data sheet", LINUX: "a Linux machine"}.get(entry.kind)
            cause = f'"{name}" is {what or "a phone"}, and not a board'
        raise InputError(f"{cause}. {suggestion(name, boards)}")
    return entry


def device_files() -> list[DeviceFile]:
    """List every entry. Of two with one name, the one that is found first wins."""
    entries: dict[str, DeviceFile] = {}
    for entry in (*user_files(), *filter(None, map(_built_in, _built_in_paths()))):
        entries.setdefault(name_key(entry.name), entry)
    return list(entries.values())


def user_files() -> list[DeviceFile]:
    """List the user's own entries, in the order in which they outrank each other."""
    homes = (Path(), config_folder())
    paths = [home / f"mprof{suffix}" for home in homes for suffix in _SUFFIXES]
    paths += sorted(p for p in config_folder().glob("devices/[!.]*") if p.suffix in _SUFFIXES)
    return [entry for path in paths if path.is_file() for entry in _read(path)]


@functools.cache
def _built_in_paths() -> dict[str, Path]:
    """List the built-in files. Each is named after its one device, so it is read only on demand."""
    paths = sorted(CONFIGS.glob("devices/*.yaml"), key=lambda path: path.stem)
    return {name_key(path.stem): path for path in paths}


@functools.cache
def _built_in(key: str) -> DeviceFile | None:
    path = _built_in_paths().get(key)
    return _read(path, has_base=False)[0] if path else None


def _base(entry: DeviceFile, is_reachable: bool) -> DeviceFile | None:
    """Return the built-in entry that a user's is `like`, or has the name of."""
    base = _built_in(name_key(entry.like or entry.name))
    if base is None and entry.like:
        names = [path.stem for path in _built_in_paths().values()]
        cause = f'{entry.name} is like "{entry.like}", which is not built in'
        raise InputError(f"{entry.path}: {cause}. {suggestion(entry.like, names)}")
    if entry.ssh:
        is_board = base and base.kind == "mcu"
        if is_board and entry.like:
            cause = f'{entry.name} has "ssh", but "{entry.like}" is a microcontroller'
            raise InputError(f"{entry.path}: {cause}.")
        return None if is_board else base
    # A phone may have been given a name that a board has too, and either one a GPU's name.
    is_phone = entry.kind == "android" and (entry.models or entry.serial or entry.address)
    if base and base.kind == DESCRIBED:
        return None if is_reachable and not entry.like else base
    return None if base and base.kind == "mcu" and is_phone else base


def _over(entry: DeviceFile, base: DeviceFile) -> DeviceFile:
    """Let a user's entry add to a built-in one."""
    hardware = entry.hardware or base.hardware
    if base.kind == "mcu" and entry.hardware and base.hardware:
        hardware = _hardware_over(entry.hardware, base.hardware)
    if entry.ssh:
        return replace(entry, hardware=hardware)
    board = base.board and (entry.board or Board()).over(base.board)
    models = entry.models or base.models
    entry = replace(entry, models=models, hardware=hardware, kind=base.kind, board=board)
    if board and base.board and base.hardware and board.setup is base.board.setup:
        return replace(entry, setup_clock_hz=base.hardware.clusters[0].clock_hz)
    return entry


def _hardware_over(own: Hardware, base: Hardware) -> Hardware:
    """Let a user's values for a board replace a built-in one's. A size replaces all the regions."""
    ram = own if own.ram_bytes else base
    return Hardware(
        soc=own.soc or base.soc,
        clusters=own.clusters or base.clusters,
        gpu=own.gpu or base.gpu,
        ram_bytes=ram.ram_bytes,
        sources=own.sources or base.sources,
        flash_bytes=own.flash_bytes or base.flash_bytes,
        ram_regions=ram.ram_regions,
    )


def _with_linked_ram(entry: DeviceFile) -> DeviceFile:
    """Narrow a board's regions of RAM to those that follow on from its memory map's address."""
    hardware, memory_map = entry.hardware, entry.board and entry.board.memory_map
    if not (hardware and hardware.ram_regions and memory_map):
        return entry
    if not (ram_bytes := contiguous_bytes(hardware.ram_regions, memory_map.ram)):
        starts = listing(f"{each.name} at {each.address:#010x}" for each in hardware.ram_regions)
        raise InputError(
            f'{entry.path}: "memory_map" puts the RAM at {memory_map.ram:#010x}, which is in none '
            f"of its regions. Use one of these: {starts}."
        )
    return replace(entry, hardware=replace(hardware, ram_bytes=ram_bytes))


def _read(path: Path, has_base: bool = True) -> list[DeviceFile]:
    """Read a file of several devices under `devices`, or of one at its top level."""
    keys = "format_version", "devices", "name", *_FIELDS
    fields = read_yaml(path).fields(keys, even_if_empty=_KEYS_OF_A_KIND)
    version = fields.pop("format_version", None)
    if version and version.parsed(parse_whole) > FORMAT_VERSION:
        version.reject(f"this mprof reads format versions up to {FORMAT_VERSION}. Upgrade mprof.")
    several = fields.pop("devices", None)
    if several is None:
        name = fields["name"].text() if "name" in fields else path.stem
        return [_entry(name, path, fields, has_base)] if fields else []
    for key, value in fields.items():
        value.reject(f'"{key}" belongs to one of the devices. Indent it under that one\'s name.')
    return [
        _entry(name, path, value.fields(_FIELDS, even_if_empty=_KEYS_OF_A_KIND), has_base)
        for name, value in several.named().items()
    ]


def _entry(name: str, path: Path, fields: Mapping[str, YamlNode], has_base: bool) -> DeviceFile:
    entry = _as_written(name, path, fields)
    built_in = _built_in(name_key(entry.like or name)) if has_base else None
    inherited = built_in.ethos_u if built_in else None
    if inherited or "ethos_u" in fields:
        return _ethos_u_entry(entry, fields, inherited)
    is_phone = "kind" in fields or not fields.keys().isdisjoint(_PHONE_KEYS)
    is_reachable = entry.kind == "mcu" or (entry.kind == "android" and is_phone)
    base = _base(entry, is_reachable) if has_base else None
    if base and not (base.kind == DESCRIBED and is_reachable):
        entry = _over(entry, base)
    elif not (is_reachable or entry.ssh) and not fields.keys().isdisjoint(_ESTIMATE_KEYS):
        entry = replace(entry, kind=DESCRIBED)
    sheets = _sheets(entry, base, fields.get("performance"))
    entry = replace(entry, has_own_sheet=has_base and "performance" in fields)
    return replace(_with_linked_ram(entry), sheets=sheets, calibration=fields.get("calibration"))


def _ethos_u_entry(
    entry: DeviceFile, fields: Mapping[str, YamlNode], inherited: EthosUSystem | None
) -> DeviceFile:
    for key, value in fields.items():
        is_described = key == "kind" and entry.kind == DESCRIBED
        if key not in ("name", "like", "hardware", "ethos_u") and not is_described:
            value.reject(f'An Ethos-U is only estimated, by Vela, so it takes no "{key}".')
    if entry.like and not inherited:
        fields["like"].reject(f'"{entry.like}" is not an Ethos-U. Name one, as in ethos-u55-128.')
    if entry.hardware and entry.hardware.clusters:
        fields["hardware"].reject(
            'The CPU is taken as a Cortex-M55. Give "cpu_clock" under "ethos_u".'
        )
    system = read_ethos_u(fields["ethos_u"], inherited) if "ethos_u" in fields else inherited
    return replace(entry, kind=DESCRIBED, board=None, ethos_u=system)


def _sheets(
    entry: DeviceFile, base: DeviceFile | None, own: YamlNode | None
) -> tuple[DataSheet, ...]:
    """Return the built-in entry's data sheets at this entry's clocks, under its own values."""
    sheets = base.sheets if base else ()
    clusters = entry.hardware.clusters if entry.hardware else ()
    inherited = base.hardware.clusters if base and base.hardware else ()
    if clusters and inherited and clusters != inherited:
        if _designs(clusters) == _designs(inherited):
            sheets = tuple(
                _reclocked(each, inherited, clusters, entry.kind == "mcu") for each in sheets
            )
        elif not (own and gives_cpu_peak(own)):  # nothing says how fast these cores are
            return ()
    return read_sheets(own, sheets) if own else sheets


def _as_written(name: str, path: Path, fields: Mapping[str, YamlNode]) -> DeviceFile:
    kind = fields["kind"].text().lower() if "kind" in fields else None
    if kind not in (None, *_KINDS):
        fields["kind"].reject(f'"{kind}" is not a kind of device. {suggestion(kind or "", _KINDS)}')
    hardware = _hardware(fields["hardware"]) if "hardware" in fields else None
    board = read_board(fields)
    is_board = board != Board() or (hardware and hardware.flash_bytes)
    kind = kind or (LINUX if "ssh" in fields else "mcu" if is_board else "android")
    if kind == LINUX:
        if "ssh" not in fields or fields["ssh"].is_empty:
            place = fields.get("ssh") or fields["kind"]
            place.reject('a Linux machine needs "ssh" with a value, as in "ssh: pi@pi.local".')
        for key in (key for key in fields if key in ("model", "serial", "address", *KEYS)):
            fields[key].reject(f'"{key}" does not apply to a machine that is reached by "ssh".')
    elif "ssh" in fields:
        fields["ssh"].reject(f'"ssh" is for the kind {LINUX}, and not {kind}.')
    copies = {
        tool.replace("llama_", "llama-"): tuple(str(item.file()) for item in files.items())
        for key, tools in (("libraries", _LIBRARIES), ("programs", _PROGRAMS))
        if key in fields
        for tool, files in fields[key].fields(tools).items()
    }
    return DeviceFile(
        name=name,
        path=str(path),
        models=tuple(item.text() for item in fields["model"].items()) if "model" in fields else (),
        serial=fields["serial"].text() if "serial" in fields else None,
        address=fields["address"].parsed(parse_address) if "address" in fields else None,
        copies={tool: files for tool, files in copies.items() if files},
        hardware=hardware,
        kind=kind,
        board=board if kind == "mcu" else None,
        like=fields["like"].text() if "like" in fields else None,
        ssh=fields["ssh"].parsed(parse_destination) if "ssh" in fields else None,
    )


def _hardware(value: YamlNode) -> Hardware:
    keys = ("soc", "clusters", "gpu", "ram", "flash")
    fields = value.fields((*keys, "sources"))
    sources = fields["sources"].fields((*keys, *KEYS)) if "sources" in fields else {}
    groups = fields["clusters"].items() if "clusters" in fields else []
    ram_bytes, ram_regions = _ram(fields["ram"]) if "ram" in fields else (None, ())
    return Hardware(
        soc=fields["soc"].text() if "soc" in fields else None,
        clusters=tuple(map(_core_group, groups)),
        gpu=fields["gpu"].text() if "gpu" in fields else None,
        ram_bytes=ram_bytes,
        sources={key: source.text() for key, source in sources.items()},
        flash_bytes=fields["flash"].parsed(parse_bytes) if "flash" in fields else None,
        ram_regions=ram_regions,
    )


def _ram(value: YamlNode) -> tuple[int, tuple[RamRegion, ...]]:
    """Read a size, or a list of regions."""
    if not value.is_mapping and value.items() == [value]:
        return value.parsed(parse_bytes), ()
    regions = read_regions(value)
    return largest_contiguous_bytes(regions), regions


def _core_group(value: YamlNode) -> CoreGroup:
    fields = value.fields(("core", "count", "clock"))
    if len(fields) < 3:
        value.reject("a cluster needs a core, a count and a clock.")
    count, clock_hz = CORES.read("count", fields["count"]), CLOCK.read("clock", fields["clock"])
    return CoreGroup(fields["core"].text(), count, clock_hz)

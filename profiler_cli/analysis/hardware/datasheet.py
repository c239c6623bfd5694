"""The key `performance` of a device file, and the quantities that it is made of.

Each quantity has limits that any real device passes, and that catch a slip in a unit.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from profiler_cli.core import units
from profiler_cli.core.errors import listing, suggestion
from profiler_cli.core.yaml_reader import YamlNode

#: How far either way a value is trusted when the file gives it no range.
SPREAD = 1.5
PROCESSORS = ("cpu", "gpu", "npu")
DTYPES = ("float64", "float32", "bfloat16", "float16", "int8", "uint8", "int16")
ALGORITHMS = ("direct", "gemm", "winograd")
#: The operator families that matrix units serve. A file names them together as `products`.
PRODUCTS = ("convolution", "matrix", "attention", "recurrent")
FAMILIES = (
    *PRODUCTS,
    "depthwise",
    "pooling",
    "normalisation",
    "reduction",
    "elementwise",
    "sampling",
    "movement",
)
_SHORT_NAMES = {"fp64": "float64", "fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
#: What every processor must have, each with an example for the message that asks for it.
_REQUIRED = {
    "peak": "{float32: 15 TFLOP/s}",
    "bandwidth": "900 GB/s",
    "launch": "5 us",
    "compute_share": "50%",
    "memory_share": "70%",
}
_KEYS = (*_REQUIRED, "memory", "convolutions", "cores")
_Number = TypeVar("_Number", int, float)


@dataclass(frozen=True, slots=True)
class UncertainValue:
    """A value, and how far it may be off."""

    low: float
    expected: float
    high: float

    @property
    def relative(self) -> "UncertainValue":
        """The same range, as multiples of the expected value."""
        return UncertainValue(self.low / self.expected, 1, self.high / self.expected)


@dataclass(frozen=True, slots=True)
class Quantity(Generic[_Number]):
    """A kind of value, with its parser and its limits."""

    parse: Callable[[str], _Number]
    minimum: str
    maximum: str

    def read(self, key: str, value: YamlNode) -> _Number:
        """Return a value, or reject it with its key and its line."""
        if value.is_mapping or value.items() != [value]:
            value.reject(f"{key}: a single value is expected here.")
        text = value.text()
        try:
            size = self.parse(text.removeprefix("-"))
        except ValueError as error:
            value.reject(f"{key}: {error}")
        if text.startswith("-") or size != self.clamp(size):
            value.reject(f"{key}: {text} cannot be right. Give {self.minimum} to {self.maximum}.")
        return size

    def read_range(self, key: str, value: YamlNode) -> UncertainValue:
        """Return one value with the usual spread, or three as `low`, `expected` and `high`."""
        if not value.is_mapping:
            return self.around(self.read(key, value))
        names = ("low", "expected", "high")
        fields = value.fields(names)
        if len(fields) < len(names):
            value.reject(f"{key}: give low, expected and high, or else a single value.")
        low, expected, high = (self.read(f"{key}.{name}", fields[name]) for name in names)
        if not low <= expected <= high:
            value.reject(f"{key}: expected must lie between low and high.")
        return UncertainValue(low, expected, high)

    def around(self, number: float) -> UncertainValue:
        """Give a value the usual spread."""
        return UncertainValue(number / SPREAD, number, self.clamp(number * SPREAD))

    def clamp(self, number: float) -> float:
        """Return the nearest value within the limits."""
        return min(max(number, self.parse(self.minimum)), self.parse(self.maximum))


RATE = Quantity(units.parse_rate, "10 kFLOP/s", "500 PFLOP/s")
BANDWIDTH = Quantity(units.parse_bandwidth, "10 kB/s", "500 TB/s")
LAUNCH = Quantity(units.parse_seconds, "0 us", "500 ms")
MEMORY = Quantity(units.parse_bytes, "1 KiB", "65536 GiB")
FRACTION = Quantity(units.parse_percent, "0.1%", "100%")
CORES = Quantity(units.parse_whole, "1", "4096")
CLOCK = Quantity(units.parse_hertz, "1 kHz", "100 GHz")


@dataclass(frozen=True, slots=True)
class Cores:
    """Equal cores of a CPU."""

    count: int
    #: One core's speed, as a fraction of the fastest core's.
    speed: float = 1.0


@dataclass(frozen=True, slots=True)
class DataSheet:
    """One processor's values."""

    #: `cpu`, `gpu` or `npu`, as `--accelerator` names it.
    processor: str
    #: Operations a second on all cores, by data type and then by family, `products` or `other`.
    peaks: Mapping[str, Mapping[str, float]]
    bandwidth_bytes_per_s: float
    launch_s: UncertainValue
    #: The fractions of the peak rate and of the bandwidth that kernels reach.
    compute_share: UncertainValue
    memory_share: UncertainValue
    #: The processor's own memory, or None if it shares the device's RAM.
    memory_bytes: int | None = None
    convolutions: tuple[str, ...] = ("direct",)
    #: Fastest first. Empty on a GPU or an NPU.
    clusters: tuple[Cores, ...] = ()
    #: Where each value comes from, by its key in the file.
    sources: Mapping[str, str] = field(default_factory=dict)

    @property
    def cores(self) -> int | None:
        """The cores that its peak rates are for, on a CPU."""
        return sum(cluster.count for cluster in self.clusters) or None

    @property
    def default_threads(self) -> int | None:
        """What `profile` would take: all but the little cores, or 4 at most of equal ones."""
        if not self.cores:
            return None
        slowest = self.clusters[-1].speed
        fast = sum(cluster.count for cluster in self.clusters if cluster.speed > slowest)
        return fast or min(self.cores, units.MAX_DEFAULT_THREADS)

    def peak(self, dtype: str, family: str, threads: int | None = None) -> float:
        """Return the operations a second on so many threads, which take the fastest cores."""
        rates = self.peaks[dtype]
        group = rates.get("products") if family in PRODUCTS else None
        rate = rates.get(family) or group or rates["other"]
        speeds = [cluster.speed for cluster in self.clusters for _ in range(cluster.count)]
        if not speeds:
            return rate
        return rate * sum(speeds[: threads or self.default_threads]) / sum(speeds)


def read_sheets(value: YamlNode, bases: Sequence[DataSheet] = ()) -> tuple[DataSheet, ...]:
    """Read each processor's values, over those of a built-in entry. The first is the default."""
    sheets = {sheet.processor: sheet for sheet in bases}
    if misplaced := [key for key in value.named() if key.lower() in _KEYS]:
        value.reject(f'"{misplaced[0]}" belongs to a processor. Indent it under cpu, gpu or npu.')
    for processor, given in value.fields(PROCESSORS).items():
        sheets[processor] = _sheet(processor, given, sheets.get(processor))
    if not sheets:
        value.reject("performance has no values. Indent them under cpu, gpu or npu.")
    return tuple(sheets.values())


def gives_cpu_peak(value: YamlNode) -> bool:
    """Return whether a file's `performance` has the CPU's peak rates."""
    cpu = value.fields(PROCESSORS).get("cpu")
    return cpu is not None and "peak" in cpu.fields((*_KEYS, "sources"))


def sheet_yaml(
    processor: str,
    rates: Mapping[str, float],
    bandwidth_bytes_per_s: float,
    launch_s: float,
    cores: int | None,
) -> dict[str, object]:
    """Return the `performance` of a device file for the best values that were measured."""
    # Few kernels reach the best rate that any of them did.
    reached = {"low": "35%", "expected": "70%", "high": "100%"}
    given: dict[str, object] = {
        "peak": {
            dtype: units.format_rate(RATE.clamp(rate), "OP" if dtype == "int8" else "FLOP")
            for dtype, rate in rates.items()
        },
        "bandwidth": units.format_rate(BANDWIDTH.clamp(bandwidth_bytes_per_s), "B"),
        "launch": f"{LAUNCH.clamp(launch_s) * 1e6:.2f} us",
        "compute_share": dict(reached),
        "memory_share": dict(reached),
    }
    if processor == "cpu":
        given["cores"] = cores or 1
    sources = dict.fromkeys(("peak", "bandwidth", "launch"), "measured by mprof calibrate")
    sources |= dict.fromkeys(("compute_share", "memory_share"), "assumed")
    return {processor: given | {"sources": sources}}


def _sheet(processor: str, value: YamlNode, base: DataSheet | None) -> DataSheet:
    fields = value.fields((*_KEYS, "sources"))
    required = _REQUIRED | ({"cores": "4"} if processor == "cpu" else {})
    missing = [key for key in required if key not in fields]
    if missing and base is None:
        examples = ", ".join(f'"{key}: {required[key]}"' for key in missing)
        value.reject(f"{processor} lacks {listing(missing)}. Add, for example, {examples}.")
    if "cores" in fields and processor != "cpu":
        fields["cores"].reject("cores: only a cpu can have this key. Remove it.")
    given = _read_values(fields)
    cited = fields["sources"].fields(_KEYS) if "sources" in fields else {}
    sources = {key: source.text() for key, source in cited.items()}
    # A whole set of values, such as a measured one, is not mixed with a data sheet's.
    if base is None or not missing:
        return DataSheet(processor, **given, sources=sources)
    given["peaks"] = {**base.peaks, **given.get("peaks", {})}
    kept = {key: source for key, source in base.sources.items() if key not in fields}
    return replace(base, **given, sources=kept | sources)


def _read_values(fields: Mapping[str, YamlNode]) -> dict[str, Any]:
    """Read the values that are given, under the names that a DataSheet has for them."""
    readers = {
        "peak": ("peaks", _peaks),
        "bandwidth": ("bandwidth_bytes_per_s", BANDWIDTH.read),
        "launch": ("launch_s", LAUNCH.read_range),
        "compute_share": ("compute_share", FRACTION.read_range),
        "memory_share": ("memory_share", FRACTION.read_range),
        "memory": ("memory_bytes", MEMORY.read),
        "convolutions": ("convolutions", _algorithms),
        "cores": ("clusters", _clusters),
    }
    return {name: read(key, fields[key]) for key, (name, read) in readers.items() if key in fields}


def _peaks(key: str, value: YamlNode) -> dict[str, dict[str, float]]:
    by_dtype = value.fields(DTYPES, _SHORT_NAMES) if value.is_mapping else {}
    if not by_dtype:
        value.reject(f"{key}: give a rate for each data type, as in {_REQUIRED[key]}.")
    return {dtype: _rates(f"{key}.{dtype}", rates) for dtype, rates in by_dtype.items()}


def _rates(key: str, value: YamlNode) -> dict[str, float]:
    if not value.is_mapping:
        return {"other": RATE.read(key, value)}
    by_family = value.fields(("products", "other", *FAMILIES), {"normalization": "normalisation"})
    if "other" not in by_family:
        value.reject(f'{key} lacks "other", the rate of the families that it does not name.')
    return {family: RATE.read(f"{key}.{family}", rate) for family, rate in by_family.items()}


def _algorithms(key: str, value: YamlNode) -> tuple[str, ...]:
    names = [name for item in value.items() for name in item.text().lower().split(",")]
    names = [name.strip() for name in names]
    for name in names:
        if name not in ALGORITHMS:
            value.reject(f'{key}: "{name}" is not an algorithm. {suggestion(name, ALGORITHMS)}')
    if not {"direct", "gemm"}.intersection(names):
        value.reject(f"{key}: add direct or gemm, since Winograd suits only some convolutions.")
    return tuple(name for name in ALGORITHMS if name in names)


def _clusters(key: str, value: YamlNode) -> tuple[Cores, ...]:
    if not value.items():
        value.reject(f"{key}: give the number of cores.")
    clusters = [_cores(key, item) for item in value.items()]
    return tuple(sorted(clusters, key=lambda cluster: -cluster.speed))


def _cores(key: str, value: YamlNode) -> Cores:
    if not value.is_mapping:
        return Cores(CORES.read(key, value))
    fields = value.fields(("count", "speed"))
    if len(fields) < 2:
        value.reject(f"{key}: each cluster needs both values, as in {{count: 2, speed: 40%}}.")
    count = CORES.read(f"{key}.count", fields["count"])
    return Cores(count, FRACTION.read(f"{key}.speed", fields["speed"]))

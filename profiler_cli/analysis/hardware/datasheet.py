"""The key `performance` of a device file: what a data sheet says of each processor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from profiler_cli.analysis.hardware.quantities import (
    BANDWIDTH,
    CORES,
    LAUNCH,
    MEMORY,
    RATE,
    SHARE,
    UncertainValue,
)
from profiler_cli.core.errors import listing, suggestion
from profiler_cli.core.units import MOST_DEFAULT_THREADS, format_rate
from profiler_cli.core.yaml_reader import YamlNode

PROCESSORS = ("cpu", "gpu", "npu")
DTYPES = ("float64", "float32", "bfloat16", "float16", "int8")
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
_FIGURES = (*_REQUIRED, "memory", "convolutions", "cores")


@dataclass(frozen=True, slots=True)
class Cores:
    """Equal cores of a CPU."""

    count: int
    #: That of one of them, beside the fastest core's.
    speed: float = 1.0


@dataclass(frozen=True, slots=True)
class DataSheet:
    """One processor's figures."""

    #: `cpu`, `gpu` or `npu`, as `--accelerator` names it.
    processor: str
    #: Operations a second on all cores, by data type and then by family, `products` or `other`.
    peaks: Mapping[str, Mapping[str, float]]
    bandwidth_bytes_per_s: float
    launch_s: UncertainValue
    #: The parts of the peak rate and of the bandwidth that kernels reach.
    compute_share: UncertainValue
    memory_share: UncertainValue
    #: Its own memory. None where it shares the device's RAM.
    memory_bytes: int | None = None
    convolutions: tuple[str, ...] = ("direct",)
    #: Fastest first. Empty on a GPU or an NPU.
    clusters: tuple[Cores, ...] = ()
    #: Where each figure comes from, by its key in the file.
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
        return fast or min(self.cores, MOST_DEFAULT_THREADS)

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
    """Read each processor's figures, over those of a built-in entry. The first is the default."""
    sheets = {sheet.processor: sheet for sheet in bases}
    if misplaced := [key for key in value.named() if key.lower() in _FIGURES]:
        value.refuse(f'"{misplaced[0]}" belongs to a processor. Indent it under cpu, gpu or npu.')
    for processor, figures in value.fields(PROCESSORS).items():
        sheets[processor] = _sheet(processor, figures, sheets.get(processor))
    if not sheets:
        value.refuse("performance has no figures. Indent them under cpu, gpu or npu.")
    return tuple(sheets.values())


def gives_cpu_peak(value: YamlNode) -> bool:
    """Tell whether a file's `performance` has the CPU's peak rates."""
    cpu = value.fields(PROCESSORS).get("cpu")
    return cpu is not None and "peak" in cpu.fields((*_FIGURES, "sources"))


def sheet_yaml(
    processor: str,
    rates: Mapping[str, float],
    bandwidth_bytes_per_s: float,
    launch_s: float,
    cores: int | None,
) -> dict[str, object]:
    """Return the `performance` of a device file for the best figures that were measured."""
    # Few kernels reach the best rate that any of them did.
    reached = {"low": "35%", "expected": "70%", "high": "100%"}
    figures: dict[str, object] = {
        "peak": {
            dtype: format_rate(RATE.clamp(rate), "OP" if dtype == "int8" else "FLOP")
            for dtype, rate in rates.items()
        },
        "bandwidth": format_rate(BANDWIDTH.clamp(bandwidth_bytes_per_s), "B"),
        "launch": f"{LAUNCH.clamp(launch_s) * 1e6:.2f} us",
        "compute_share": dict(reached),
        "memory_share": dict(reached),
    }
    if processor == "cpu":
        figures["cores"] = cores or 1
    sources = dict.fromkeys(("peak", "bandwidth", "launch"), "measured by mprof calibrate")
    sources |= dict.fromkeys(("compute_share", "memory_share"), "assumed")
    return {processor: figures | {"sources": sources}}


def _sheet(processor: str, value: YamlNode, base: DataSheet | None) -> DataSheet:
    fields = value.fields((*_FIGURES, "sources"))
    required = _REQUIRED | ({"cores": "4"} if processor == "cpu" else {})
    missing = [key for key in required if key not in fields]
    if missing and base is None:
        examples = ", ".join(f'"{key}: {required[key]}"' for key in missing)
        value.refuse(f"{processor} lacks {listing(missing)}. Add, for example, {examples}.")
    if "cores" in fields and processor != "cpu":
        fields["cores"].refuse("cores: only a cpu has threads to share out. Remove it.")
    figures = _figures(fields)
    cited = fields["sources"].fields(_FIGURES) if "sources" in fields else {}
    sources = {key: source.text() for key, source in cited.items()}
    # A whole set of figures, such as a measured one, is not mixed with a data sheet's.
    if base is None or not missing:
        return DataSheet(processor, **figures, sources=sources)
    figures["peaks"] = {**base.peaks, **figures.get("peaks", {})}
    kept = {key: source for key, source in base.sources.items() if key not in fields}
    return replace(base, **figures, sources=kept | sources)


def _figures(fields: Mapping[str, YamlNode]) -> dict[str, Any]:
    """Read the figures that are given, under the names that a Sheet has for them."""
    readers = {
        "peak": ("peaks", _peaks),
        "bandwidth": ("bandwidth_bytes_per_s", BANDWIDTH.read),
        "launch": ("launch_s", LAUNCH.read_range),
        "compute_share": ("compute_share", SHARE.read_range),
        "memory_share": ("memory_share", SHARE.read_range),
        "memory": ("memory_bytes", MEMORY.read),
        "convolutions": ("convolutions", _algorithms),
        "cores": ("clusters", _clusters),
    }
    return {name: read(key, fields[key]) for key, (name, read) in readers.items() if key in fields}


def _peaks(key: str, value: YamlNode) -> dict[str, dict[str, float]]:
    by_dtype = value.fields(DTYPES, _SHORT_NAMES) if value.is_mapping else {}
    if not by_dtype:
        value.refuse(f"{key}: give a rate for each data type, as in {_REQUIRED[key]}.")
    return {dtype: _rates(f"{key}.{dtype}", rates) for dtype, rates in by_dtype.items()}


def _rates(key: str, value: YamlNode) -> dict[str, float]:
    if not value.is_mapping:
        return {"other": RATE.read(key, value)}
    by_family = value.fields(("products", "other", *FAMILIES), {"normalization": "normalisation"})
    if "other" not in by_family:
        value.refuse(f'{key} lacks "other", the rate of the families that it does not name.')
    return {family: RATE.read(f"{key}.{family}", rate) for family, rate in by_family.items()}


def _algorithms(key: str, value: YamlNode) -> tuple[str, ...]:
    names = [name for item in value.items() for name in item.text().lower().split(",")]
    names = [name.strip() for name in names]
    for name in names:
        if name not in ALGORITHMS:
            value.refuse(f'{key}: "{name}" is no algorithm. {suggestion(name, ALGORITHMS)}')
    if not {"direct", "gemm"}.intersection(names):
        value.refuse(f"{key}: add direct or gemm, since Winograd suits only some convolutions.")
    return tuple(name for name in ALGORITHMS if name in names)


def _clusters(key: str, value: YamlNode) -> tuple[Cores, ...]:
    if not value.items():
        value.refuse(f"{key}: give their number.")
    clusters = [_cores(key, item) for item in value.items()]
    return tuple(sorted(clusters, key=lambda cluster: -cluster.speed))


def _cores(key: str, value: YamlNode) -> Cores:
    if not value.is_mapping:
        return Cores(int(CORES.read(key, value)))
    fields = value.fields(("count", "speed"))
    if len(fields) < 2:
        value.refuse(f"{key}: each cluster needs both figures, as in {{count: 2, speed: 40%}}.")
    count = int(CORES.read(f"{key}.count", fields["count"]))
    return Cores(count, SHARE.read(f"{key}.speed", fields["speed"]))

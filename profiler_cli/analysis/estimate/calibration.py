"""Rates that were fitted to a device's own timings: the key `calibration`, and its predictions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from profiler_cli.analysis.estimate.kernels import Kernel
from profiler_cli.analysis.estimate.roofline import Prediction, from_sheet
from profiler_cli.analysis.estimate.terms import KINDS, SHARED, Caches, Counts, count_terms
from profiler_cli.analysis.hardware.datasheet import DataSheet
from profiler_cli.core.errors import suggestion
from profiler_cli.core.record import Source
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.core.units import (
    format_cores,
    parse_bytes,
    parse_cores,
    parse_percent,
    parse_whole,
)
from profiler_cli.core.yaml_reader import YamlNode

#: No device takes a minute for a call, or a millisecond for one element.
_MAX_NS = {"call": 60e9, "inference": 60e9, "row": 1e9}
_MAX_NS_PER_ELEMENT = 1e6
_TEXTS = ("runtime", "format", "type", "accelerator", "source")
_PROCESSORS = {
    **dict.fromkeys(("cpu", "xnnpack"), "cpu"),
    **dict.fromkeys(("gpu", "cuda", "tensorrt", "directml", "coreml", "webgpu"), "gpu"),
    **dict.fromkeys(("npu", "nnapi", "qnn"), "npu"),
}
_CHOICES = {
    "runtime": tuple(RUNTIMES),
    "format": ("onnx", "tflite"),
    "type": ("float32", "int8"),
    "accelerator": tuple(_PROCESSORS),
    "source": ("measured", "emulated"),
}
#: How far beyond the timed sizes a rate still holds, and how far off it may be when it does not.
_MARGIN = 4
_EXTRAPOLATION_ERROR = 2


@dataclass(frozen=True, slots=True)
class HoldoutAccuracy:
    """How far predictions were from networks that were held out of the fit, as fractions."""

    median: float
    p90: float


@dataclass(frozen=True, slots=True)
class KindRates:
    """What one kind of kernel takes."""

    ns: Mapping[str, float]
    #: The smallest and the largest `Counts.work` that was timed.
    work: tuple[float, float]
    #: The 90th percentile of the error, on the networks that were mostly of this kind.
    error: float


@dataclass(frozen=True, slots=True)
class Calibration:
    """The rates of one runtime, for one format and type, at one setting."""

    runtime: str
    format: str
    dtype: str
    accelerator: str
    source: Source
    #: The `--device` that was calibrated.
    device: str | None
    threads: int
    #: The cores that a phone's runner was pinned to.
    cores: tuple[int, ...] | None
    version: str | None
    processor: str | None
    networks: int
    error: HoldoutAccuracy
    caches: Caches
    shared_ns: Mapping[str, float]
    kinds: Mapping[str, KindRates]
    #: In an emulator, what turns time back into the count that it came from.
    instructions_per_ms: float | None = None

    def terms_ms(self, counts: Counts, kind: str) -> dict[str, float]:
        """Return what each term adds to a kernel's time, when it is taken to be of some kind."""
        rates, amounts = {**self.shared_ns, **self.kinds[kind].ns}, counts.with_caches(self.caches)
        return {term: rate * amounts[term] / 1e6 for term, rate in rates.items()}

    def to_yaml(self) -> dict[str, object]:
        """Return what `read_calibrations` reads back."""
        plain = {
            "device": self.device,
            "runtime": self.runtime,
            "version": self.version,
            "processor": self.processor,
            "format": self.format,
            "type": self.dtype,
            "accelerator": self.accelerator,
            "threads": self.threads,
            "cores": self.cores and format_cores(self.cores),
            "source": self.source,
            "instructions_per_ms": self.instructions_per_ms,
            "networks": self.networks,
            "held_out_error": {key: _percent(value) for key, value in asdict(self.error).items()},
            "caches": {
                "weights": f"{self.caches.weights_bytes >> 10} KiB",
                "activations": f"{self.caches.activations_bytes >> 10} KiB",
            },
            "ns": _rounded(self.shared_ns),
            "kinds": {
                name: {
                    "ns": _rounded(kind.ns),
                    "work": [math.floor(kind.work[0]), math.ceil(kind.work[1])],
                    "error": _percent(kind.error),
                }
                for name, kind in self.kinds.items()
            },
        }
        return {key: value for key, value in plain.items() if value is not None}


def accelerator_processor(accelerator: str) -> str:
    """Return the processor, `cpu`, `gpu` or `npu`, whose data sheet applies to an accelerator."""
    return _PROCESSORS.get(accelerator, accelerator)


def read_calibrations(value: YamlNode) -> list[Calibration]:
    """Read a list of calibrations, or raise InputError with the line at fault."""
    return [_calibration(item) for item in value.items()]


def _calibration(value: YamlNode) -> Calibration:
    measured = ("threads", "networks", "held_out_error", "caches", "ns", "kinds")
    optional = ("device", "cores", "version", "processor", "instructions_per_ms")
    fields = _required(value, (*_TEXTS, *measured), optional)
    words = {key: fields[key].text().lower() for key in _TEXTS}
    for key, known in _CHOICES.items():
        if (word := words[key]) not in known:
            fields[key].reject(f'{key}: "{word}" is not known. {suggestion(word, known)}')
    errors = _required(fields["held_out_error"], ("median", "p90"))
    caches = _required(fields["caches"], ("weights", "activations"))
    kinds = {name: _kind(name, each) for name, each in fields["kinds"].fields(KINDS).items()}
    if not any(any(kind.ns.values()) for kind in kinds.values()):
        fields["kinds"].reject('"kinds" has no rate above 0. Run "mprof calibrate" again.')
    rate = fields.get("instructions_per_ms")
    return Calibration(
        runtime=words["runtime"],
        format=words["format"],
        dtype=words["type"],
        accelerator=words["accelerator"],
        source="emulated" if words["source"] == "emulated" else "measured",
        device=fields["device"].text() if "device" in fields else None,
        threads=int(_number("threads", fields["threads"], 1, 1024)),
        version=fields["version"].text() if "version" in fields else None,
        processor=fields["processor"].text() if "processor" in fields else None,
        cores=tuple(fields["cores"].parsed(parse_cores)) if "cores" in fields else None,
        networks=fields["networks"].parsed(parse_whole),
        error=HoldoutAccuracy(*(errors[key].parsed(parse_percent) for key in ("median", "p90"))),
        caches=Caches(*(caches[key].parsed(parse_bytes) for key in ("weights", "activations"))),
        shared_ns=_rates(fields["ns"], SHARED),
        kinds=kinds,
        instructions_per_ms=_number("instructions_per_ms", rate, 1, 1e9) if rate else None,
    )


def _kind(name: str, value: YamlNode) -> KindRates:
    fields = _required(value, ("ns", "work", "error"))
    work = [_number("work", each, 0, 1e18) for each in fields["work"].items()]
    if len(work) != 2 or work[0] > work[1]:
        fields["work"].reject('"work" takes a minimum and a maximum, as in [1000, 5000000].')
    rates = _rates(fields["ns"], KINDS[name])
    return KindRates(rates, (work[0], work[1]), fields["error"].parsed(parse_percent))


def _rates(value: YamlNode, terms: tuple[str, ...]) -> dict[str, float]:
    given = _required(value, terms).items()
    return {key: _number(key, v, 0, _MAX_NS.get(key, _MAX_NS_PER_ELEMENT)) for key, v in given}


def _required(
    value: YamlNode, needed: tuple[str, ...], optional: tuple[str, ...] = ()
) -> dict[str, YamlNode]:
    fields = value.fields((*needed, *optional))
    if missing := next((key for key in needed if key not in fields), None):
        value.reject(f'"{missing}" is missing here. Put it back, or run "mprof calibrate" again.')
    return fields


def _number(key: str, value: YamlNode, low: float, high: float) -> float:
    try:
        number = float(value.text())
    except ValueError:
        number = math.nan
    if not low <= number <= high:
        value.reject(f'"{key}" must be a number from {low:,g} to {high:,g}, not {value.text()}.')
    return number


def _rounded(rates: Mapping[str, float]) -> dict[str, float]:
    return {term: float(f"{rate:.4g}") for term, rate in rates.items()}


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.1f}%"


def from_calibrations(
    kernels: Sequence[Kernel],
    calibrations: Sequence[Calibration],
    sheet: DataSheet | None,
    threads: int,
    is_borrowed: bool = False,
) -> Prediction:
    """Apply rates that share a thread count. For another count, the sheet says how time scales.

    With `is_borrowed`, the rates are another runtime's or type's, and no kernel is like theirs.
    """
    rows = from_sheet(kernels, sheet, threads).rows
    as_calibrated = list(rows)
    if calibrations[0].threads != threads:
        as_calibrated = from_sheet(kernels, sheet, calibrations[0].threads).rows
    places = {id(kernel): place for place, kernel in enumerate(kernels)}
    for counts in count_terms(kernels):
        place = places[id(counts.kernel)]
        row, (ms, error, is_outside) = rows[place], _calibrated(counts, calibrations)
        is_outside |= is_borrowed
        if before_ms := as_calibrated[place].expected_ms:
            ms *= (row.expected_ms or 0) / before_ms
        spread = (1 + error) * (_EXTRAPOLATION_ERROR if is_outside else 1)
        rows[place] = replace(
            row,
            expected_ms=ms,
            low_ms=ms / spread,
            high_ms=ms * spread,
            # The roofline knows no caches, so a calibrated time can be the shorter.
            ideal_ms=row.ideal_ms and min(row.ideal_ms, ms),
            algorithm=None,
            extrapolated=is_outside,
        )
    return Prediction(rows, [])


def _calibrated(counts: Counts, calibrations: Sequence[Calibration]) -> tuple[float, float, bool]:
    """Return a kernel's time, its likely error, and whether nothing like it was timed."""
    dtype = counts.kernel.dtype
    chosen = max(calibrations, key=lambda each: (counts.kind in each.kinds, each.dtype == dtype))
    kind = counts.kind if counts.kind in chosen.kinds else _nearest_kind(counts, chosen)
    rates = chosen.kinds[kind]
    ms = sum(chosen.terms_ms(counts, kind).values())
    # A small kernel takes the time of its call, which is known.
    is_alike = counts.is_typical and (kind, chosen.dtype) == (counts.kind, dtype)
    return ms, rates.error, not is_alike or counts.work > _MARGIN * rates.work[1]


def _nearest_kind(counts: Counts, calibration: Calibration) -> str:
    likely = ("matrix", "convolution") if counts.amounts["mac"] else ("elementwise", "copy")
    alike = (k for k in calibration.kinds if ("mac" in KINDS[k]) == bool(counts.amounts["mac"]))
    return next(k for k in (*likely, *alike, *calibration.kinds) if k in calibration.kinds)

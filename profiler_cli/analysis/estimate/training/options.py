"""The options of `estimate --training`, and the algorithms that exchange gradients."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Unpack

from profiler_cli.analysis.hardware.datasheet import BANDWIDTH, FRACTION
from profiler_cli.core.errors import InputError, listing, nearest
from profiler_cli.core.options.commands import TrainingArgs
from profiler_cli.core.options.option import options_in
from profiler_cli.core.units import parse_bandwidth, parse_count, parse_percent
from profiler_cli.core.validation import choice

#: What one worker's link carries each way, in bytes a second.
NETWORKS = {
    "ethernet": parse_bandwidth("10 Gbit/s"),
    "infiniband": parse_bandwidth("100 Gbit/s"),  # EDR
    "pcie": parse_bandwidth("15.75 GB/s"),  # 3.0: 16 lanes x 8 Gbit/s x 128/130
    "nvlink": parse_bandwidth("150 GB/s"),  # a V100's six links of 25 GB/s
}
_ROWS = options_in(TrainingArgs)
_MAX_WORKERS = 1_000_000
_MAX_SAMPLES = 10**15
#: Assumed: protocols and the additions themselves take the rest.
_NETWORK_EFFICIENCY = 0.75


def _one_to_all(workers: int) -> float:
    """One worker takes in every other's gradients, and sends each the sum."""
    return 2 * (workers - 1)


def _tree(workers: int) -> float:
    """Pairs add up level by level, and the sum goes back down."""
    return 2 * math.ceil(math.log2(workers))


def _butterfly(workers: int) -> float:
    """Workers swap in pairs at each level. Those beyond a power of two send first, receive last."""
    levels = workers.bit_length() - 1
    return levels if workers == 2**levels else levels + 2


def _ring(workers: int) -> float:
    """Each worker passes a part to its neighbour, in one round to add and one to distribute."""
    return 2 * (workers - 1) / workers


#: How many times the gradients' size crosses a link, one after another.
EXCHANGES: dict[str, Callable[[int], float]] = {
    "one-to-all": _one_to_all,
    "tree": _tree,
    "butterfly": _butterfly,
    "ring": _ring,
}


def exchange_ms(exchange: str, workers: int, gradient_bytes: int, bytes_per_s: float) -> float:
    """Return the time of one exchange, on links that really carry so much."""
    return 1000 * EXCHANGES[exchange](workers) * gradient_bytes / bytes_per_s


@dataclass(frozen=True, slots=True)
class Optimizer:
    """What an update needs for each parameter."""

    name: str
    #: Values that it keeps from step to step.
    states: int
    flops: int


OPTIMIZERS = {
    each.name: each
    for each in (Optimizer("sgd", 0, 2), Optimizer("momentum", 1, 4), Optimizer("adam", 2, 12))
}


@dataclass(frozen=True, slots=True)
class Interconnect:
    """The network between the devices."""

    name: str
    peak_bytes_per_s: float
    #: The fraction of the peak rate that is reached.
    efficiency: float

    @property
    def bytes_per_s(self) -> float:
        """The rate that is reached in practice."""
        return self.peak_bytes_per_s * self.efficiency


@dataclass(frozen=True, slots=True)
class TrainingOptions:
    """The options of `--training`."""

    optimizer: Optimizer
    samples: int | None
    compute_share: float | None
    #: Empty when scaling was not asked about.
    workers: tuple[int, ...]
    scaling: str
    exchanges: tuple[str, ...]
    network: Interconnect
    #: Layers and the device that they go to. A later pair outranks an earlier one.
    assignments: tuple[tuple[str, str], ...]


def parse_training_options(**options: Unpack[TrainingArgs]) -> TrainingOptions | None:
    """Check the options together, or raise InputError."""
    get = options.get
    if re.search(r"\d,0\d", " ".join(map(str, _items(get("workers"))))):
        raise InputError("--workers takes a list, as in 512,1024. Leave out thousands separators.")
    counts, assignments = _words(get("workers")), _assignments(get("assign"))
    words = _words(get("exchange"))
    given = dict(
        options, workers=counts or None, exchange=words or None, assign=assignments or None
    )
    if not get("training"):
        _reject_without("--training", given, (n for n in _ROWS if n != "training"))
        return None
    if not counts:
        _reject_without("--workers, as in --workers 1,2,4,8", given, ("scaling", "exchange"))
    if not counts and not assignments:
        needed = "--workers, as in --workers 1,2,4,8, or --assign"
        _reject_without(needed, given, ("network", "network_share"))
    exchanges, samples = [_choice("--exchange", word, EXCHANGES) for word in words], get("samples")
    efficiency = _fraction("--network-share", get("network_share")) or _NETWORK_EFFICIENCY
    return TrainingOptions(
        optimizer=OPTIMIZERS[_choice("--optimizer", get("optimizer") or "momentum", OPTIMIZERS)],
        samples=None if samples is None else _count("--samples", samples, _MAX_SAMPLES),
        compute_share=_fraction("--compute-share", get("compute_share")),
        workers=tuple(sorted({_count("--workers", each, _MAX_WORKERS) for each in counts})),
        scaling=_choice("--scaling", get("scaling") or "weak", ("strong", "weak")),
        exchanges=tuple(dict.fromkeys(exchanges or EXCHANGES)),
        network=_interconnect(get("network") or "pcie", efficiency),
        assignments=assignments,
    )


def _reject_without(needed: str, given: Mapping[str, object], names: Iterable[str]) -> None:
    for flag in (_ROWS[name].flag for name in names if given.get(name) is not None):
        raise InputError(f"{flag} has no effect alone. Add {needed}.", option=flag)


def _items(given: object) -> list[object]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(given)
    return [] if given is None else [given]


def _words(given: object) -> list[str]:
    return [word for item in _items(given) for word in re.split(r"[,\s]+", str(item).strip(", "))]


def _choice(flag: str, given: object, known: Collection[str]) -> str:
    return choice(flag, str(given).replace("_", "-"), known)


def _parsed(flag: str, parse: Callable[[str], float], given: object) -> float:
    try:
        return parse(str(given))
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from error


def _count(flag: str, given: object, maximum: int) -> int:
    count = int(_parsed(flag, parse_count, given))
    is_fraction = re.fullmatch(r"\d*\.\d*[1-9]\d*", str(given).strip())
    if is_fraction or not 1 <= count <= maximum:
        raise InputError(f"{flag} must be a whole number from 1 to {maximum:,}, not {given}.")
    return count


def _fraction(flag: str, given: object) -> float | None:
    if given is None:
        return None
    fraction = float(given) if isinstance(given, Real) else _parsed(flag, parse_percent, given)
    if fraction != FRACTION.clamp(fraction):
        raise InputError(
            f"{flag} must be from {FRACTION.minimum} to {FRACTION.maximum}, not {fraction:.1%}."
        )
    return fraction


def _interconnect(network: object, fraction: float) -> Interconnect:
    text = str(network).strip()
    if text.lower() in NETWORKS:
        return Interconnect(text.lower(), NETWORKS[text.lower()], fraction)
    if not re.match(r"[-.\d]", text):
        meant = nearest(text, NETWORKS)
        advice = f'Did you mean "{meant}"?' if meant else f"Use {listing(NETWORKS)}, or a rate."
        raise InputError(f'--network "{text}" is unknown. {advice}')
    rate = _parsed("--network", parse_bandwidth, text)
    if rate != BANDWIDTH.clamp(rate):
        limits = f"{BANDWIDTH.minimum} to {BANDWIDTH.maximum}"
        raise InputError(f"--network must be from {limits}, not {text}.")
    return Interconnect(text, rate, fraction)


def _assignments(given: object) -> tuple[tuple[str, str], ...]:
    if isinstance(given, Mapping):
        given = [f"{layers}={device}" for layers, device in given.items()]
    parts = [str(item).rpartition("=") for item in _items(given)]
    if not all(layers.strip() and device.strip() for layers, _, device in parts):
        raise InputError("--assign takes LAYERS=DEVICE, as in 'fc*=v100' or conv4..fc8=v100:1.")
    return tuple((layers.strip(), device.strip()) for layers, _, device in parts)

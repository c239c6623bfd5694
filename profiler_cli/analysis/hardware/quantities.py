"""The single figures of a device file, each held to what hardware can have."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from profiler_cli.core.units import (
    parse_bandwidth,
    parse_bytes,
    parse_hertz,
    parse_percent,
    parse_rate,
    parse_seconds,
    parse_whole,
)
from profiler_cli.core.yaml_reader import YamlNode

if TYPE_CHECKING:
    pass

#: How far either way a figure is trusted when the file gives it no range.
SPREAD = 1.5


@dataclass(frozen=True, slots=True)
class UncertainValue:
    """A figure, and how far it may be off."""

    low: float
    expected: float
    high: float


@dataclass(frozen=True, slots=True)
class Quantity:
    """A kind of figure. Its limits catch a slip in a unit, and let any real device pass."""

    parse: Callable[[str], float]
    least: str
    most: str

    def read(self, key: str, value: YamlNode) -> float:
        """Return a figure, or refuse it with its key and its line."""
        if value.is_mapping or value.items() != [value]:
            value.refuse(f"{key}: a single figure is expected here.")
        text = value.text()
        try:
            size = self.parse(text.removeprefix("-"))
        except ValueError as error:
            value.refuse(f"{key}: {error}")
        if text.startswith("-") or size != self.clamp(size):
            value.refuse(f"{key}: {text} cannot be right. Give {self.least} to {self.most}.")
        return size

    def read_range(self, key: str, value: YamlNode) -> UncertainValue:
        """Return one figure with the usual spread, or three as `low`, `expected` and `high`."""
        if not value.is_mapping:
            return self.around(self.read(key, value))
        names = ("low", "expected", "high")
        fields = value.fields(names)
        if len(fields) < len(names):
            value.refuse(f"{key}: give low, expected and high, or else a single figure.")
        low, expected, high = (self.read(f"{key}.{name}", fields[name]) for name in names)
        if not low <= expected <= high:
            value.refuse(f"{key}: expected must lie between low and high.")
        return UncertainValue(low, expected, high)

    def around(self, figure: float) -> UncertainValue:
        """Give a figure the usual spread."""
        return UncertainValue(figure / SPREAD, figure, self.clamp(figure * SPREAD))

    def clamp(self, figure: float) -> float:
        """Return the nearest figure within the limits."""
        return min(max(figure, self.parse(self.least)), self.parse(self.most))


RATE = Quantity(parse_rate, "10 kFLOP/s", "500 PFLOP/s")
BANDWIDTH = Quantity(parse_bandwidth, "10 kB/s", "500 TB/s")
LAUNCH = Quantity(parse_seconds, "0 us", "500 ms")
MEMORY = Quantity(parse_bytes, "1 KiB", "65536 GiB")
SHARE = Quantity(parse_percent, "0.1%", "100%")
CORES = Quantity(parse_whole, "1", "4096")
CLOCK = Quantity(parse_hertz, "1 kHz", "100 GHz")

"""A board's RAM as several regions, and how much of it one array can span."""

from collections.abc import Sequence
from dataclasses import dataclass

from profiler_cli.core.units import parse_bytes, parse_word
from profiler_cli.core.yaml_reader import YamlNode

_EXAMPLE = "{name: SRAM1, address: 0x20000000, size: 128 KiB}"
_MAX_REGIONS = 64


@dataclass(frozen=True, slots=True)
class RamRegion:
    """One block of RAM."""

    name: str
    address: int
    size_bytes: int

    @property
    def end(self) -> int:
        """The first address after the region."""
        return self.address + self.size_bytes


def read_regions(value: YamlNode) -> tuple[RamRegion, ...]:
    """Read a list of regions, and sort it by address."""
    if not 0 < len(value.items()) <= _MAX_REGIONS:
        value.reject(f"give the RAM's size, or 1 to {_MAX_REGIONS} regions such as {_EXAMPLE}.")
    regions: list[RamRegion] = []
    for item in value.items():
        region = _region(item)
        for other in regions:
            if region.address < other.end and other.address < region.end:
                item.reject(f"{region.name} overlaps {other.name}. Check the addresses and sizes.")
        regions.append(region)
    return tuple(sorted(regions, key=lambda region: region.address))


def contiguous_bytes(regions: Sequence[RamRegion], start: int) -> int:
    """Return the RAM from an address to the first gap. `regions` must be sorted by address."""
    end = start
    for region in regions:
        if region.address <= end < region.end:
            end = region.end
    return end - start


def largest_contiguous_bytes(regions: Sequence[RamRegion]) -> int:
    """Return the most RAM that has no gap."""
    return max(contiguous_bytes(regions, region.address) for region in regions)


def _region(value: YamlNode) -> RamRegion:
    fields = value.fields(("name", "address", "size")) if value.is_mapping else {}
    if len(fields) < 3:
        value.reject(f"a region of RAM needs a name, an address and a size, as in {_EXAMPLE}.")
    address, size_bytes = fields["address"].parsed(parse_word), fields["size"].parsed(parse_bytes)
    if not 0 < size_bytes <= 2**32 - address:
        fields["size"].reject("a region must have a size, and end within 32 bits.")
    return RamRegion(fields["name"].text(), address, size_bytes)

"""The key `flash_timing` of a device file: how long a microcontroller waits for its flash."""

from collections.abc import Mapping
from dataclasses import dataclass

from profiler_cli.analysis.hardware.datasheet import Quantity
from profiler_cli.core.units import parse_bytes, parse_switch, parse_whole, parse_word
from profiler_cli.core.yaml_reader import YamlNode

_WAIT_STATES = Quantity(parse_whole, "0", "10000")
_LINE = Quantity(parse_bytes, "4 B", "256 B")
_CACHE = Quantity(parse_bytes, "4 B", "1 MiB")
_WAYS = Quantity(parse_whole, "1", "256")
_BIT = Quantity(parse_whole, "0", "31")
_CACHES = ("cache", "code_cache", "data_cache")
_SWITCH_KEYS = ("register", "bit", "on_at_reset")


@dataclass(frozen=True, slots=True)
class FlashSwitch:
    """The bit with which firmware turns a cache or the prefetching on."""

    register: int
    bit: int
    is_on_at_reset: bool


@dataclass(frozen=True, slots=True)
class FlashCache:
    """A cache of the flash's lines. With no switch, it is always on."""

    size_bytes: int
    ways: int
    #: It may be several of the flash's lines, each of which is filled when it is read.
    line_bytes: int
    switch: FlashSwitch | None


@dataclass(frozen=True, slots=True)
class FlashTiming:
    """A flash's wait states, and what hides them. The default is a memory with none."""

    #: The core's cycles that reading a line adds, and reading the one after the last.
    wait_states: int = 0
    sequential_wait_states: int = 0
    line_bytes: int = 4
    code_cache: FlashCache | None = None
    data_cache: FlashCache | None = None
    #: Whether data goes through the code's cache, and is prefetched as code is.
    is_unified: bool = False
    has_prefetch: bool = False
    prefetch_switch: FlashSwitch | None = None

    @property
    def switches(self) -> list[FlashSwitch]:
        """Every switch that the flash has."""
        caches = filter(None, (self.code_cache, self.data_cache))
        return list(filter(None, (self.prefetch_switch, *(cache.switch for cache in caches))))


def read_flash_timing(value: YamlNode) -> FlashTiming:
    """Read the key `flash_timing`."""
    fields = value.fields(("wait_states", "sequential_wait_states", "line", "prefetch", *_CACHES))
    if "wait_states" not in fields:
        value.reject('"flash_timing" needs "wait_states", which may be 0.')
    if not (wait_states := _WAIT_STATES.read("wait_states", fields["wait_states"])):
        return FlashTiming()
    if "line" not in fields:
        value.reject('"flash_timing" needs "line", the bytes that one read gives, as in 8 B.')
    if (line_bytes := _LINE.read("line", fields["line"])).bit_count() != 1:
        fields["line"].reject("line: the size must be a power of two.")
    caches = {key: _cache(fields[key], line_bytes) for key in _CACHES if key in fields}
    if "cache" in caches and len(caches) > 1:
        value.reject('give either one "cache", or a "code_cache" and a "data_cache".')
    sequential = fields.get("sequential_wait_states", fields["wait_states"])
    prefetch = fields.get("prefetch")
    switch = (
        _switch(prefetch, prefetch.fields(_SWITCH_KEYS))
        if prefetch and prefetch.is_mapping
        else None
    )
    return FlashTiming(
        wait_states,
        _WAIT_STATES.read("sequential_wait_states", sequential),
        line_bytes,
        caches.get("cache") or caches.get("code_cache"),
        caches.get("data_cache"),
        is_unified="cache" in caches,
        has_prefetch=bool(prefetch and (prefetch.is_mapping or prefetch.parsed(parse_switch))),
        prefetch_switch=switch,
    )


def _cache(value: YamlNode, line_bytes: int) -> FlashCache:
    fields = value.fields(("size", "ways", "line", *_SWITCH_KEYS)) if value.is_mapping else {}
    if not fields.keys() >= {"size", "ways"}:
        value.reject("a cache needs a size and its ways, as in {size: 1 KiB, ways: 4}.")
    size_bytes, ways = _CACHE.read("size", fields["size"]), _WAYS.read("ways", fields["ways"])
    if "line" in fields:
        parts, rest = divmod(_LINE.read("line", fields["line"]), line_bytes)
        if rest or parts not in (1, 2, 4, 8, 16, 32):
            fields["line"].reject(f"line: give 1, 2, 4, 8, 16 or 32 times {line_bytes} bytes.")
        line_bytes *= parts
    sets, left_over = divmod(size_bytes, ways * line_bytes)
    if left_over or sets.bit_count() != 1:
        value.reject(f"the size must be a power of two times {ways} ways of {line_bytes} bytes.")
    return FlashCache(size_bytes, ways, line_bytes, _switch(value, fields))


def _switch(value: YamlNode, fields: Mapping[str, YamlNode]) -> FlashSwitch | None:
    if fields.keys().isdisjoint(_SWITCH_KEYS):
        return None
    if not fields.keys() >= {"register", "bit"}:
        value.reject("give both the register and the bit that turn it on.")
    is_on = "on_at_reset" in fields and fields["on_at_reset"].parsed(parse_switch)
    register = fields["register"].parsed(parse_word)
    return FlashSwitch(register, _BIT.read("bit", fields["bit"]), is_on)

"""Quantities as people type them and read them."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal

#: The ways in which a model may want its pixels scaled.
PIXELS = ("0..1", "0..255", "-1..1", "imagenet")
_SECONDS_IN: dict[str, float] = {
    "ns": 1e-9,
    "us": 1e-6,
    "µs": 1e-6,
    "μs": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
}
_BYTES_IN = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTES_IN |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_HERTZ_IN = {"hz": 1, "khz": 10**3, "mhz": 10**6, "ghz": 10**9}
_COUNTS_IN = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_PREFIXES = _COUNTS_IN | {"p": 10**15}
_OPERATIONS_IN = {
    prefix + unit + per_second: factor * operations
    for prefix, factor in _PREFIXES.items()
    for unit, operations in (("flop", 1), ("op", 1), ("mac", 2))
    for per_second in ("s", "/s", "s/s")
}
_BYTES_A_SECOND_IN: dict[str, float] = {
    prefix + unit + per_second: factor * size
    for prefix, factor in (_PREFIXES | {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}).items()
    for unit, size in (("b", 1), ("bit", 1 / 8))
    for per_second in ("/s", "ps")
}
_QUANTITY = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d\d?)?)\s*([^\d\s.]*)")
_DESTINATION = re.compile(
    r"(?:(?i:ssh)://)?(?P<user>\w[\w.+@-]*@)?"
    r"(?P<host>\w[\w.+-]*|\[[\da-fA-F:][\w:.%]*\]|(?=[^:]*:[^:]*:)[\da-fA-F:]+(?:%\w+)?)"
    r"(?::(?P<port>\d{1,5}))?/?",
    re.ASCII,
)
_ADDRESS = re.compile(r"(?P<host>[\w.-]+|\[[\w:.%]+\])(:(?P<port>\d{1,5}))?", re.ASCII)
_ADB_PORT = 5555
#: No quantity needs more characters, and this many digits still fit a float.
_MAX_LENGTH = 100
#: The limit on the default thread count, where all cores are equal.
MAX_DEFAULT_THREADS = 4
#: The most fresh processes for one result.
MAX_PROCESSES = 10_000


def parse_whole(text: str) -> int:
    """Read a count."""
    if not is_whole(text):
        raise ValueError(f'"{text}" is not a whole number.')
    return int(text.strip())


def is_whole(text: str) -> bool:
    """Return whether text is a count, and short enough for `int` to read."""
    return text.strip().isdecimal() and len(text.strip()) <= _MAX_LENGTH


def parse_switch(text: str) -> bool:
    """Read yes or no."""
    word = text.strip().lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError(f'"{text}" is neither true nor false.')
    return word in ("true", "yes", "on", "1")


def parse_word(text: str) -> int:
    """Read an address, or a register's value."""
    if not re.fullmatch(r"0x[\da-f]{1,8}|0|[1-9]\d{0,8}", plain := text.lower().replace("_", "")):
        raise ValueError(f'"{text}" is not a 32-bit number. Write it as in 0x20000000.')
    return int(plain, 0)


def parse_number(text: str) -> float:
    """Read a number such as `0.001` or `1e-3`."""
    return _quantity(text, {"": 1}, "a number. Write it as 0.001 or 1e-3")


def parse_seconds(text: str, default_unit: str | None = None) -> float:
    """Read a duration such as `33ms` or `1.5 s`. A bare number needs a default unit."""
    units = _SECONDS_IN | ({"": _SECONDS_IN[default_unit]} if default_unit else {})
    return _quantity(text, units, "a duration. Write it with its unit: 33ms, 2s or 5m")


def parse_milliseconds(text: str) -> float:
    """Read a duration, which must have its unit."""
    return round(parse_seconds(text) * 1000, 9)


def parse_wait(text: str) -> float:
    """Read a duration, which is in seconds unless it has a unit."""
    return parse_seconds(text, default_unit="s")


def parse_batch(text: str) -> int | str:
    """Read a batch size, or the word `max`."""
    if not (is_whole(text) or text.strip().lower() == "max"):
        raise ValueError(f'"{text}" is neither a whole number nor "max".')
    return parse_whole(text) if is_whole(text) else "max"


def parse_bytes(text: str) -> int:
    """Read a size. `KiB` and `MiB` are binary, and `kB` and `MB` decimal, in any letter case."""
    return round(_quantity(text, _BYTES_IN, "a size. Write it as 256KiB or 5MB"))


def parse_count(text: str) -> int:
    """Read a count such as `300M`, `3e8` or `300,000,000`. `K`, `M` and `G` are decimal."""
    kind = "a count. Write it as 300M or 1500000"
    return round(_quantity(text, _COUNTS_IN, kind, _ungrouped(text)))


def parse_rate(text: str) -> float:
    """Read operations a second, as in `125 TFLOP/s` or `4 TOPS`. A MAC is two operations."""
    kind = "a rate. Write it with its unit, as in 125 TFLOP/s or 4 TOPS"
    return _quantity(text, _OPERATIONS_IN, kind, _ungrouped(text))


def parse_bandwidth(text: str) -> float:
    """Read bytes a second. `GB/s` is in bytes, and `Gbit/s`, `Gb/s` and `Gbps` are in bits."""
    if re.search(r"[kmgt]b/s|[KMGT]BPS", text):
        raise ValueError(f'"{text}" could be bits or bytes. Write Gbit/s or GB/s.')
    spelt_out = re.sub(r"b(?=/s|ps)", "bit", _ungrouped(text))
    kind = "a bandwidth. Write it with its unit, as in 900 GB/s or 10 Gbit/s"
    return _quantity(text, _BYTES_A_SECOND_IN, kind, spelt_out)


def _ungrouped(text: str) -> str:
    return re.sub(r"(?<=\d)[,_](?=\d{3}(\D|$))", "", text)


def parse_percent(text: str) -> float:
    """Read a percentage as a fraction. It needs its sign, since 0.5 could mean either."""
    return _quantity(text, {"%": 0.01}, "a percentage. Write it with its sign, as in 5%")


def parse_hertz(text: str) -> int:
    """Read a clock rate."""
    return round(_quantity(text, _HERTZ_IN, "a clock rate. Write it with its unit, as in 2.8 GHz"))


def parse_sample_rate(text: str) -> int:
    """Read a sample rate, which is in Hz unless it has a unit."""
    units = _HERTZ_IN | {"": 1, "k": 1000}
    return round(_quantity(text, units, "a sample rate. Write it as 22050 or 16kHz"))


def _quantity(text: str, units: Mapping[str, float], kind: str, tidied: str = "") -> float:
    plain = (tidied or text).strip().lower()
    match = _QUANTITY.fullmatch(plain) if len(plain) <= _MAX_LENGTH else None
    if not match or match[2] not in units:
        raise ValueError(f'"{text}" is not {kind}.')
    # In decimal, so that 4.1 MB is 4,100,000 bytes and 20 ms is 0.02 s, to the last bit.
    return float(min(Decimal(match[1]) * Decimal(str(units[match[2]])), Decimal("1e100")))


def parse_address(text: str) -> str:
    """Read a phone's network address as `HOST:PORT`, with ADB's usual port if none is given."""
    match = _ADDRESS.fullmatch(text.strip().removeprefix("adb:"))
    if not match or not 0 < int(match["port"] or _ADB_PORT) < 65536:
        raise ValueError(f'"{text}" is not an address. Write HOST:PORT, as in 192.168.1.20:5555.')
    return f"{match['host']}:{int(match['port'] or _ADB_PORT)}"


def is_ssh_name(name: str) -> bool:
    """Tell whether a `--device` name has the form `ssh:DESTINATION`."""
    return name.strip().lower().startswith("ssh:")


def split_lab_name(name: str) -> tuple[str, str]:
    """Split `DEVICE@WORKER`. The `@` of an SSH destination names no worker."""
    device, _, worker = (name, "", "") if is_ssh_name(name) else name.partition("@")
    return device, worker


def parse_destination(text: str) -> str:
    """Read a destination for `ssh`. It holds nothing that ssh or a shell would take for more."""
    # A whole URI may be given, as may the command that a user would type.
    plain = re.sub(r"(?i)^(ssh:(?!//)|ssh\s)\s*", "", text.strip())
    match = _DESTINATION.fullmatch(plain)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise ValueError(
            f'"{text}" is not an SSH destination. Write USER@HOST, USER@HOST:PORT or a name from '
            "~/.ssh/config, and put any options in that file."
        )
    login = f"{match['user'] or ''}{match['host']}"
    return f"ssh://{login}:{match['port']}" if match["port"] else re.sub(r"[][]", "", login)


def parse_cores(text: str) -> list[int]:
    """Read core numbers as Linux writes them: `0-3,6` or `4 5`."""
    cores: set[int] = set()
    closed_up = "-".join(part.strip() for part in text.strip(", ").split("-"))
    for part in dict.fromkeys(re.split(r"[,\s]+", closed_up)):
        match = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError(f'"{text}" is not a list of cores. Write it as 0-3 or 4,6.')
        cores.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(cores)


def format_cores(cores: Sequence[int]) -> str:
    """Write core numbers as `--cores` takes them."""
    every = set(cores)
    firsts = sorted(core for core in every if core - 1 not in every)
    lasts = sorted(core for core in every if core + 1 not in every)
    return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))


def format_duration(seconds: float) -> str:
    """Write a span of time roughly."""
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_hertz(rate_hz: int) -> str:
    """Write a clock rate."""
    return _scaled(rate_hz, 1000, (" Hz", " kHz", " MHz", " GHz"))


def format_rate(per_s: float, unit: str) -> str:
    """Write so many of a unit a second, as in `125 TFLOP/s` or `900 GB/s`."""
    return _scaled(round(per_s), 1000, [f" {prefix}{unit}/s" for prefix in ("", *"kMGTP")])


def parse_shape(text: str) -> tuple[int, ...]:
    """Read a shape written as `1x3x224x224` or `[1, 3, 224, 224]`."""
    parts = re.split(r"[x,\N{MULTIPLICATION SIGN}]", text.lower().strip(" []()").rstrip(","))
    if not all(map(is_whole, parts)):
        raise ValueError(f'"{text}" is not a shape. Write whole numbers, as in 1x3x224x224.')
    return tuple(map(parse_whole, parts))


def is_batch_name(name: str) -> bool:
    """Return whether a dimension has a batch's name, as `N` is, or a generated one: `unk__6`."""
    made_up = r"\W*|-1|(s|u|unk_*|dim_?|.*dynamic\D*)\d+"
    return bool(re.fullmatch(rf"(?i).*batch.*|n|b|bs|bsz|none|dynamic|{made_up}", name))


def format_shape(shape: Sequence[int | str | None] | None) -> str:
    """Write a shape as `--shape` takes it, with `?` for what is unknown."""
    if shape is None:
        return "?"
    parts = (f"<{dim}>" if isinstance(dim, str) else "?" if dim is None else dim for dim in shape)
    return "x".join(map(str, parts)) or "scalar"


def format_bytes(count: int) -> str:
    """Write a size in binary units, to three digits or more."""
    return _scaled(count, 1024, (" B", " KiB", " MiB", " GiB", " TiB"))


def format_count(count: int) -> str:
    """Write a count with a decimal suffix, to three digits or more."""
    return _scaled(count, 1000, ("", " K", " M", " G", " T", " P"))


#: What follows the number, for each unit of speed.
SPEED_SUFFIXES = {"ms": " ms", "per_s": " items/s", "tokens_per_s": " tokens/s"}


def format_number(value: float) -> str:
    """Write a number to three significant figures or more, never with an exponent."""
    rounded = f"{value:.2e}"
    decimals = max(0, 2 - int(rounded.partition("e")[2])) if value and math.isfinite(value) else 0
    return f"{value:,.{decimals}f}"


def _scaled(count: int, base: int, units: Sequence[str]) -> str:
    if count < base:
        return f"{count}{units[0]}"
    power = 1
    while power < len(units) - 1 and count / base**power >= base - 0.5:
        power += 1
    return format_number(count / base**power) + units[power]

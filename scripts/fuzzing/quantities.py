"""Quantities as people type them, and as mprof then writes them."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from profiler_cli.core import units

MUTATIONS = 1000
_WRITERS: dict[Callable[[str], Any], Callable[[Any], object]] = {
    units.parse_whole: units.format_count,
    units.parse_number: units.format_number,
    units.parse_seconds: units.format_duration,
    units.parse_milliseconds: units.format_number,
    units.parse_wait: units.format_duration,
    units.parse_batch: str,
    units.parse_bytes: units.format_bytes,
    units.parse_count: units.format_count,
    units.parse_rate: partial(units.format_rate, unit="FLOP"),
    units.parse_bandwidth: partial(units.format_rate, unit="B"),
    units.parse_percent: units.format_number,
    units.parse_hertz: units.format_hertz,
    units.parse_address: units.parse_address,
    units.parse_cores: units.format_cores,
    units.parse_shape: units.format_shape,
}


def seeds() -> Iterator[bytes]:
    """Yield a quantity of each kind."""
    texts = "8;1e-3;33ms;1.5 s;max;256KiB;300,000,000;125 TFLOP/s;10 Gbit/s;5%;2.8 GHz;0-3,6"
    yield from f"{texts};[::1]:5555;1x3x224x224;[1, 3]".encode().split(b";")


def read(data: bytes, folder: Path) -> None:
    """Read it as each kind. A refusal is a ValueError that quotes the text."""
    text = data.decode(errors="replace")
    for parse, write in _WRITERS.items():
        try:
            value = parse(text)
        except ValueError as error:
            if not str(error).startswith(f'"{text}"'):
                raise
        else:
            assert not isinstance(value, float) or math.isfinite(value)
            write(value)

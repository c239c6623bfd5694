"""Values as the text of a cell. An unknown value is a question mark, never 0."""

from collections.abc import Callable, Sequence

from profiler_cli.core.record import Static, TensorInfo
from profiler_cli.core.units import format_bytes, format_count, format_number, format_shape

UNKNOWN = "?"
#: An interval whose ends are further apart than this factor says nothing.
_MAX_SPAN = 10_000


class Rounded(str):
    """A rounded text that keeps its exact value, so that cells that read alike still sort."""

    __slots__ = ("value",)
    value: float


def _rounded(text: str, value: float) -> Rounded:
    cell = Rounded(text)
    cell.value = value
    return cell


def exact(value: float | None) -> str:
    """Write every digit."""
    return UNKNOWN if value is None else f"{value:,}"


def count(value: float | None) -> str:
    """Write a count with a suffix, as in `2.66 M`."""
    return UNKNOWN if value is None else _rounded(format_count(round(value)), value)


def size(value: float | None) -> str:
    """Write a size in binary units, as in `1.20 MiB`."""
    return UNKNOWN if value is None else _rounded(format_bytes(round(value)), value)


def size_and_bytes(value: int | None) -> str:
    """Write a size, and again in bytes, as a linker script wants it."""
    return size(value) + (f" ({value:,} bytes)" if value and value >= 1024 else "")


def number(value: float | None) -> str:
    """Write a measured or derived number."""
    return UNKNOWN if value is None else _rounded(format_number(value), value)


def span(ends: Sequence[float | None] | None) -> str:
    """Write an interval or a range."""
    return " to ".join(map(number, ends)) if ends else UNKNOWN


def ratio(value: float | None) -> str:
    """Write one value over another."""
    return f"{value:,.3f}" if value is not None and value >= 0.1 else number(value)


def ratio_span(ends: Sequence[float] | None, write: Callable[[float], str] = ratio) -> str:
    """Write a ratio's interval. From two processes that disagree, an end could have 40 digits."""
    if not ends:
        return UNKNOWN
    low, high = ends
    return "too wide" if high > low * _MAX_SPAN else f"{write(low)} to {write(high)}"


def margin(value: float, interval: tuple[float, float] | None) -> str:
    """Write half the width of an interval, as a percentage of its value."""
    return f"±{(interval[1] - interval[0]) / 2 / value:.1%}" if interval and value else UNKNOWN


def percent(part: int | None, whole: int | None) -> str:
    """Write a part of a total as a percentage."""
    if part is None or not whole:
        return UNKNOWN
    return _rounded(f"{part / whole:.1%}", 100 * part / whole)


def shapes(tensors: Sequence[TensorInfo]) -> str:
    """Write the shapes of some tensors."""
    return ", ".join(format_shape(tensor.shape) for tensor in tensors)


def dtypes(tensors: Sequence[TensorInfo]) -> str:
    """Write the distinct types of some tensors."""
    return ", ".join(dict.fromkeys(tensor.dtype or UNKNOWN for tensor in tensors))


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, as in `1 layer` or `2 processes`."""
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def mark(static: Static | None) -> str:
    """Return ` (partial)` or the like for totals that are not exact, and else nothing."""
    return "" if static is None or static.exact else f" ({static.totals.replace('_', ' ')})"


def total(values: Sequence[int | None]) -> int | None:
    """Return the sum, which is unknown if any term is."""
    return None if None in values else sum(filter(None, values))

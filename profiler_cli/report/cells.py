"""Figures as the text of a cell. An unknown figure is a question mark, never 0."""

from collections.abc import Sequence

from profiler_cli.core.record import Static, TensorInfo
from profiler_cli.core.units import format_bytes, format_count, format_number, format_shape

UNKNOWN = "?"


class Rounded(str):
    """A figure's text that keeps its value, since many sizes read as "1.20 MiB" and yet sort."""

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
    """Write a count in short."""
    return UNKNOWN if value is None else _rounded(format_count(round(value)), value)


def size(value: float | None) -> str:
    """Write a size in bytes."""
    return UNKNOWN if value is None else _rounded(format_bytes(round(value)), value)


def figure(value: float | None) -> str:
    """Write a measured or derived number."""
    return UNKNOWN if value is None else _rounded(format_number(value), value)


def share(part: int | None, whole: int | None) -> str:
    """Write a part of a total."""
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
    """Write so many of a thing."""
    return f"{count:,} {noun}{('es' if noun.endswith('s') else 's') * (count != 1)}"


def mark(static: Static | None) -> str:
    """Say how a total falls short of being exact, if it does."""
    return "" if static is None or static.exact else f" ({static.totals.replace('_', ' ')})"

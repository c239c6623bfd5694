"""How the values of flags are read."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

_ON_BY_DEFAULT = ("transfer", "energy")

_Value = TypeVar("_Value")
_Callback = Callable[[click.Context, click.Parameter, Any], Any]


def parsed(parse: Callable[[Any], Any]) -> _Callback:
    """Make a callback of a parser whose ValueError says what is wrong."""

    def callback(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
        try:
            return None if value is None else parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    return callback


def by_name(pairs: list[tuple[str, _Value]]) -> dict[str, _Value]:
    """Make a mapping, or raise ValueError if one name has two values."""
    found: dict[str, _Value] = {}
    for name, value in pairs:
        if found.setdefault(name, value) != value:
            raise ValueError(f'"{name}" is given twice.' if name else "Write NAME= before each.")
    return found


def by_input(parse: Callable[[str], object]) -> _Callback:
    """Make the callback of a flag that is repeated as INPUT=VALUE. The name may be left out."""

    def gather(texts: tuple[str, ...]) -> dict[str, object]:
        parts = [text.rpartition("=") for text in texts]
        return by_name([(name.strip(), parse(value)) for name, _, value in parts])

    return parsed(gather)


def listed(texts: tuple[str, ...]) -> list[str]:
    """Split the values of a repeated flag at their commas."""
    return [part for text in texts for part in text.strip(", ").split(",")]


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Drop the flags that were left out, so that the API's own defaults apply."""
    return {
        name: value
        for name, value in options.items()
        if value or type(value) in (int, float) or (value is False and name in _ON_BY_DEFAULT)
    }

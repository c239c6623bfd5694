"""Check one option's value, as the API or a config gives it. A message names the flag."""

import math
import os
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING

from profiler_cli.core.errors import InputError, suggestion
from profiler_cli.core.paths import PathLike

if TYPE_CHECKING:
    pass

Texts = str | Sequence[str] | None
_LARGEST_SIZE = 2**31 - 1


def whole(
    flag: str, value: object, least: int = 1, most: int = _LARGEST_SIZE, *, what: str = ""
) -> int:
    """Check a count. `what` names it in the message, where the flag alone would not."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(
            f"{what or flag} must be a whole number from {least:,} to {most:,}, not {value!r}.",
            option=flag,
        )
    return int(value)


def duration(flag: str, value: float | None) -> float | None:
    """Check a span of time."""
    if value is not None and not isinstance(value, Real):
        raise InputError(f"{flag} takes a number, and not {value!r}.", option=flag)
    if value is not None and not 0 < value < math.inf:
        raise InputError(f"{flag} must be more than 0, not {value:g}.", option=flag)
    return value and round(value, 9)


def tolerance_of(tolerance: float | None) -> float | None:
    """Check a share of an output's peak."""
    if not isinstance(tolerance or 0, Real) or not 0 <= (tolerance or 0) < math.inf:
        raise InputError(
            f"--tolerance must be 0 or more, as in 1e-3, not {tolerance!r}.", option="--tolerance"
        )
    return tolerance


def choice(flag: str, text: object, known: Collection[str]) -> str:
    """Check one of a few words, in any letter case."""
    word = str(text).strip().lower()
    if word not in known:
        raise InputError(f'{flag} does not take "{text}". {suggestion(word, known)}', option=flag)
    return word


def choices(flag: str, given: Texts, known: Collection[str]) -> list[str]:
    """Check several, given as a list or with commas, and return each once."""
    return list(dict.fromkeys(choice(flag, word, known) for word in listed(given)))


def listed(given: Texts) -> list[str]:
    """Split one text, or several, at the commas."""
    texts = [given] if isinstance(given, str) else given or ()
    return [part.strip() for text in texts for part in str(text).split(",") if part.strip()]


def switches(**values: object) -> None:
    """Refuse a text that says no. Python takes it for true, so `trust="false"` would trust."""
    for name, value in values.items():
        if isinstance(value, str) and value.strip().lower() in ("0", "false", "no", "off"):
            raise InputError(f"{name} takes True or False, and not the text {value!r}.")


def model_names(model: PathLike | Sequence[PathLike]) -> list[str]:
    """Check the names of some models."""
    names = _as_texts(model)
    if not names or not all(names):
        raise InputError("A model's name is empty. Name a file, or try example:mobilenet.")
    return names


def device_names(device: PathLike | Sequence[PathLike]) -> list[str]:
    """Check the names of some devices."""
    names = _as_texts(device)
    if not names:
        raise InputError('The list of devices is empty. Name one, such as "cpu".')
    return names


def _as_texts(given: PathLike | Sequence[PathLike]) -> list[str]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    items = list(items) if given is not None else []
    if not all(isinstance(item, (str, os.PathLike)) for item in items):
        raise InputError(
            "A model or a device is given by its name. For a model in memory, save it, or name "
            'the function that builds it: "package.module:function".'
        )
    return [os.fspath(item) for item in items]

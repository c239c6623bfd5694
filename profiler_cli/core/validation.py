"""Check one option's value, as the API or a config gives it. A message names the flag."""

import math
import os
import re
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from profiler_cli.core.errors import InputError, suggestion
from profiler_cli.core.paths import PathLike
from profiler_cli.core.text import as_text

Texts = str | Sequence[str] | None
MAX_COUNT = 2**31 - 1


def whole(
    flag: str, value: object, minimum: int = 1, maximum: int = MAX_COUNT, unit: str = ""
) -> int:
    """Check a whole number."""
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        kind = f"a whole number of {unit}" if unit else "a whole number"
        raise InputError(
            f"{flag} must be {kind} from {minimum:,} to {maximum:,}, not {value!r}.",
            option=flag.split()[0],  # a flag may come with the name of a dimension
        )
    return int(value)


def counts(flag: str, given: Any, minimum: int = 1, maximum: int = MAX_COUNT) -> list[int]:
    """Check one whole number or several, and return each once."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    items = given if is_list and getattr(given, "ndim", None) != 0 else [given]
    return list(dict.fromkeys(whole(flag, item, minimum, maximum) for item in items))


def number(flag: str, value: Any, maximum: float = math.inf) -> float:
    """Check a finite number that is not negative."""
    if not (isinstance(value, Real) and 0 <= float(value) <= maximum and math.isfinite(value)):
        bounds = "of 0 or more" if maximum == math.inf else f"from 0 to {maximum:g}"
        raise InputError(f"{flag} must be a number {bounds}, not {value!r}.", option=flag)
    return float(value)


def fraction(flag: str, value: Any) -> float:
    """Check a fraction that is more than 0 and less than 1."""
    if not 0 < number(flag, value) < 1:
        raise InputError(f"{flag} must be between 0% and 100%, not {100 * value:g}%.", option=flag)
    return float(value)


def text(flag: str, value: object) -> str:
    """Check a text of the user's own, which is kept as it is."""
    if not isinstance(value, str):
        raise InputError(f"{flag} takes text, and not {value!r:.60}.", option=flag)
    return as_text(value)


def duration(flag: str, value: float, may_be_zero: bool = False) -> float:
    """Check a span of time."""
    if not isinstance(value, Real):
        raise InputError(f"{flag} takes a number, and not {value!r}.", option=flag)
    if not (0 < value < math.inf or (may_be_zero and value == 0)):
        raise InputError(f"{flag} must be more than 0, not {value:g}.", option=flag)
    return round(float(value), 9)


def words(flag: str, given: Any) -> list[str]:
    """Check one text or a list of them, and return each once, in lower case."""
    texts = given if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise InputError(f"{flag} takes text, as on the command line, not {given!r}.", option=flag)
    return list(dict.fromkeys(text.strip().lower() for text in texts))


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


def literal_pattern(name: str) -> str:
    """Return a glob for one name that `listed` leaves whole."""
    return name if listed(name) == [name] else re.sub(r"[,\s\[*]", "?", name)


def switch(name: str, value: object) -> bool:
    """Reject a text that says no. Python takes it for true, so `trust="false"` would trust."""
    if isinstance(value, str) and value.strip().lower() in ("0", "false", "no", "off"):
        raise InputError(f"{name} takes True or False, and not the text {value!r}.")
    return bool(value)


def mapping(name: str, given: Any) -> Any:
    """Check a mapping from names to values. An empty list counts as an empty mapping."""
    if isinstance(given, (list, tuple, str)) and not given:
        return {}
    if not hasattr(given, "items"):
        raise InputError(f"{name} maps names to values, and is not {given!r:.60}.")
    return given


def model_names(model: PathLike | Sequence[PathLike]) -> list[str]:
    """Check the names of some models."""
    names = _as_texts(model)
    if not names or not all(names):
        raise InputError("A model's name is empty. Name a file, or try example:mobilenet.")
    return names


def is_all_boards(name: str) -> bool:
    """Return whether a device's name is the word for every known board."""
    return name.strip().lower() == "boards"


def device_names(device: PathLike | Sequence[PathLike], takes_boards: bool = False) -> list[str]:
    """Check the names of some devices."""
    names = _as_texts(device)
    if not takes_boards and any(map(is_all_boards, names)):
        raise InputError(
            'Only "mprof estimate" and "mprof profile --emulate" take --device boards. Run one of '
            "them to choose a board, and name the board here.",
            option="--device",
        )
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

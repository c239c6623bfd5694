"""`Option`, which is one row of the table of options, and the types of value that it takes."""

import ast
import inspect
import math
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar, cast

from profiler_cli.core import units, validation

_Group = TypeVar("_Group", bound=type)
_Args = TypeVar("_Args", bound=Mapping[str, object])
_ROWS: dict[type, dict[str, "Option"]] = {}


class ValueType(NamedTuple):
    """How one value is read from text, and how it is checked however it was given."""

    #: Raises ValueError.
    parse: Callable[[str], object] = str
    #: Takes the flag and the value. Returns the value in its normal form, or raises InputError.
    check: Callable[[str, Any], object] = lambda flag, value: value
    #: Its type, or types, in the JSON Schema of a sweep config.
    json_type: str | tuple[str, ...] = "string"
    #: Whether it is a path. In a sweep config, a path is relative to the config's folder.
    is_path: bool = False


class FieldSource(NamedTuple):
    """A class's field in the source. Python keeps neither its docstring nor its type's spelling."""

    annotation: ast.expr
    docstring: str


@dataclass(eq=False, slots=True)
class Option:
    """One option. Its field gives the name and the Python type, and its docstring the help."""

    type: ValueType
    metavar: str | None = None
    _: KW_ONLY
    #: By default the name without its unit: `timeout_s` is `--timeout`, and the key `timeout`.
    flag: str = ""
    #: Whether the flag may be repeated, and whether commas also separate its values.
    repeats: bool = False
    commas: bool = False
    #: Whether it maps the names of inputs or dimensions to values. The flag takes NAME=VALUE.
    by_name: bool = False
    #: Whether it is a sweep key, where a list makes an axis. None takes the group's setting.
    axis: bool | None = None
    #: Whether `compare` repeats a record's value, which `method` holds under the same name.
    replay: bool | None = None
    #: `option_group` sets these.
    name: str = field(init=False, default="")
    heading: str = field(init=False)
    group: Any = field(init=False)

    @property
    def key(self) -> str:
        """The name without its unit."""
        return re.sub(r"_(s|ms|bytes)$", "", self.name)

    @property
    def help(self) -> str:
        """The docstring of the option's field, on one line."""
        return " ".join(self.source.docstring.split())

    @property
    def source(self) -> FieldSource:
        """The option's field, as the source declares it."""
        return field_sources(self.group.__module__)[self.group.__name__][self.name]

    def check(self, value: Any) -> object:
        """Return a keyword's value in its normal form, or raise InputError."""
        if self.by_name:
            return validation.mapping(self.name, value)
        if isinstance(value, Iterator) and (self.repeats or self.commas):
            value = list(value)  # a command may read the values more than once
        return self.type.check(self.name if self.type is SWITCH else self.flag, value)


def option_group(
    heading: str = "Options", axis: bool = False, replay: bool = False
) -> Callable[[_Group], _Group]:
    """Complete the rows that a TypedDict declares. `--help` lists them under the heading."""

    def complete(group: _Group) -> _Group:
        rows = {name: hint.__metadata__[0] for name, hint in group.__annotations__.items()}
        for base in getattr(group, "__orig_bases__", ()):  # Python 3.14 makes inherited rows anew
            rows |= _ROWS.get(base, {})
        _ROWS[group] = rows
        for name, row in rows.items():
            if not row.name:  # any other row comes from a group that is complete
                row.name, row.heading, row.group = name, heading, group
                row.flag = row.flag or f"--{row.key.replace('_', '-')}"
                row.axis = axis if row.axis is None else row.axis
                row.replay = replay if row.replay is None else row.replay
        return group

    return complete


def options_in(group: type) -> dict[str, Option]:
    """Return the rows of a TypedDict, by keyword."""
    return _ROWS[group]


@cache
def field_sources(module: str) -> dict[str, dict[str, FieldSource]]:
    """Read the fields that have a docstring from a module's source, by class and by name."""
    return {
        group.name: {
            ast.unparse(each.target): FieldSource(each.annotation, ast.literal_eval(after.value))
            for each, after in pairwise(group.body)
            if isinstance(each, ast.AnnAssign) and isinstance(after, ast.Expr)
        }
        for group in ast.parse(inspect.getsource(sys.modules[module])).body
        if isinstance(group, ast.ClassDef)
    }


def checked(options: _Args, group: type) -> _Args:
    """Check each keyword against its row, and drop those that are None."""
    rows, result = options_in(group), {}
    for name, value in options.items():
        if name not in rows:
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        if value is not None:
            result[name] = rows[name].check(value)
    return cast(_Args, result)


def pick(options: Mapping[str, Any], *groups: type) -> dict[str, Any]:
    """Return the options that belong to any of the groups."""
    return {k: v for k, v in options.items() if any(k in options_in(group) for group in groups)}


def count(minimum: int = 1, maximum: int = validation.MAX_COUNT) -> ValueType:
    """Return the type of a whole number."""
    check = partial(validation.whole, minimum=minimum, maximum=maximum)
    return ValueType(units.parse_whole, check, "integer")


def size(minimum: int = 1, maximum: int = 2**50) -> ValueType:
    """Return the type of a size in bytes."""
    check = partial(validation.whole, minimum=minimum, maximum=maximum, unit="bytes")
    return ValueType(units.parse_bytes, check, ("string", "number"))


def number(maximum: float = math.inf) -> ValueType:
    """Return the type of a number that is not negative."""
    return ValueType(units.parse_number, partial(validation.number, maximum=maximum), "number")


def one_of(known: Collection[str]) -> ValueType:
    """Return the type of one word, in any letter case."""
    return ValueType(str.lower, partial(validation.choice, known=known))


def some_of(known: Collection[str]) -> ValueType:
    """Return the type of several words, as a list or with commas."""
    return ValueType(str.lower, partial(validation.choices, known=known))


TEXT = ValueType()
COUNT = count()
WORDS = ValueType(str.lower, validation.words)
SWITCH = ValueType(units.parse_switch, validation.switch, "boolean")
PATH = ValueType(is_path=True)
PERCENT = ValueType(units.parse_percent, validation.number)
MILLISECONDS = ValueType(units.parse_milliseconds, validation.duration)
SECONDS = ValueType(units.parse_wait, validation.duration, ("string", "number"))
SECONDS_OR_ZERO = SECONDS._replace(check=partial(validation.duration, may_be_zero=True))

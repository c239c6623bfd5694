"""Make click's flags from the table of options."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from profiler_cli.cli.help import Decorator, together, under
from profiler_cli.core.errors import MprofError
from profiler_cli.core.options.option import SWITCH, Option, options_in
from profiler_cli.core.paths import expand_home
from profiler_cli.core.scheduler_address import Scheduler
from profiler_cli.core.units import parse_batch, parse_whole
from profiler_cli.graph.examples import EXAMPLES, PREFIX

_Value = TypeVar("_Value")
_Command = Callable[..., None]
_Texts = tuple[str, ...]
_NUMBERS: dict[object, type] = {"integer": int, "number": float}
#: The help for commands that take one size of each. They still parse a list, so that the error
#: can name the flag.
ONE_SIZE = {
    "batch": {"metavar": "N", "help": "Set the batch size, in a rewritten copy if it is fixed."},
    "dims": {"metavar": "NAME=N", "help": "Set a named dynamic dimension."},
}


def flags(group: type, omit: Collection[str] = (), **changes: dict[str, Any]) -> Decorator:
    """Add a flag for each row of a group. `changes` overrules click's settings, by keyword."""
    rows = (row for name, row in options_in(group).items() if name not in omit)
    return together(*(flag(row, **changes.get(row.name, {})) for row in rows))


def flag(row: Option, **changes: Any) -> Decorator:
    """Add one row's flag. A flag that is not given reaches the command as None."""
    if row.name == "scheduler":
        address = under(row.heading, row)(row.flag, "address", metavar=row.metavar)
        return together(address, tls_flags)
    settings: dict[str, Any] = {"metavar": row.metavar, "shell_complete": _COMPLETERS.get(row.name)}
    if row.type is SWITCH:
        settings |= {"flag_value": not row.flag.startswith("--no-"), "default": None}
    elif row.repeats or row.commas or row.by_name:
        read = _READERS.get(row.name) or functools.partial(_read_repeated, row)
        settings |= {"multiple": True, "callback": parsed(read)}
    elif row.type.json_type in _NUMBERS:
        settings["type"] = _NUMBERS[row.type.json_type]
    else:
        settings["callback"] = parsed(row.type.parse)
        if row.type.parse in (str, str.lower):  # an unset variable in a script leaves the default
            settings["callback"] = parsed(lambda text: text or None)
        if row.type.is_path:
            settings["type"] = click.Path(readable=False)
    names = ["-y", row.flag] if row.name == "yes" else [row.flag]
    return under(row.heading, row)(*names, row.name, **settings | changes)


def parsed(parse: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    """Make a callback of a parser whose ValueError says what is wrong."""

    def callback(ctx: click.Context, param: click.Parameter, value: Any) -> Any:
        try:
            return None if value in (None, ()) else parse(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from error

    return callback


def model_argument(name: str, metavar: str, **settings: Any) -> Decorator:
    """Add an argument that names one model or more."""
    return click.argument(name, metavar=metavar, shell_complete=_complete_model, **settings)


def host_name(text: str) -> str:
    """Check the name of a lab's machine, or raise ValueError."""
    if not re.fullmatch(r"[\w.-]+", text) or len(text.encode()) > 64:
        raise ValueError("Use up to 64 letters, digits, dots and dashes.")
    return text


def tls_flags(command: _Command) -> _Command:
    """Add Dask's flags for TLS, and pass them on with the `address` as one `scheduler`."""

    @functools.wraps(command)
    def with_scheduler(*context: click.Context, address: str | None, **rest: Any) -> None:
        tls = {name: rest.pop(name) for name in ("tls_ca_file", "tls_cert", "tls_key", "insecure")}
        if address is None and (stray := next(filter(tls.get, tls), None)):
            raise click.UsageError(f"--{stray.replace('_', '-')} is for a lab. Add --scheduler.")
        command(*context, scheduler=None if address is None else Scheduler(address, **tls), **rest)

    def file_option(flag: str, help_text: str) -> Decorator:
        return under("Lab")(flag, metavar="FILE", type=click.Path(readable=False), help=help_text)

    return together(
        file_option("--tls-ca-file", "The certificate of an authority that you run yourself."),
        file_option(
            "--tls-cert", "This machine's certificate. Default: the one in mprof's config folder."
        ),
        file_option("--tls-key", "Its key, if that is in another file."),
        under("Lab")(
            "--insecure",
            is_flag=True,
            help="Use tcp:// with no authentication. Whoever can connect can then run any code.",
        ),
    )(with_scheduler)


def _read_repeated(row: Option, texts: _Texts) -> object:
    if row.by_name:  # the name may be left out, for a model's only input
        parts = (text.rpartition("=") for text in texts)
        return _by_name((name, row.type.parse(value.strip())) for name, _, value in parts)
    return [row.type.parse(part) for part in _split(texts)] if row.commas else texts


def _split(texts: _Texts) -> list[str]:
    return [part for text in texts for part in text.strip(", ").split(",")]


def _by_name(pairs: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    found: dict[str, _Value] = {}
    for name, value in pairs:
        name = name.strip()
        if found.setdefault(name, value) != value:
            raise ValueError(f'"{name}" is given twice.' if name else "Write NAME= before each.")
    return found


def _sizes(texts: _Texts) -> list[str]:
    for text in texts:
        if re.search(r"\d,0\d\d", text):
            raise ValueError(f'a comma in "{text}" would start another size. Leave it out.')
    return _split(texts)


def _batch(texts: _Texts) -> list[int | str] | str | None:
    sizes = list(dict.fromkeys(map(parse_batch, _sizes(texts))))
    if "max" in sizes and len(sizes) > 1:
        raise ValueError('"max" searches all sizes. Give it alone.')
    return "max" if "max" in sizes else sizes or None


def _dims(texts: _Texts) -> dict[str, list[int]]:
    parts = [text.rpartition("=") for text in texts]
    if not all(name.strip() and "=" not in name for name, _, _ in parts):
        raise ValueError("Write NAME=N, as in sequence_length=128, with a --dim for each name.")
    return _by_name([(name, list(map(parse_whole, _sizes((n,))))) for name, _, n in parts])


def _inputs(texts: _Texts) -> dict[str, Path]:
    parts = [("", "", t) if "=" not in t or Path(t).is_file() else t.partition("=") for t in texts]
    # A shell leaves the tilde in NAME=~/file alone.
    return _by_name([(name, expand_home(file)) for name, _, file in parts])


def _complete_model(ctx: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
    """Offer files, and the built-in examples."""
    examples = [PREFIX + name for name in EXAMPLES if (PREFIX + name).startswith(start)]
    if examples and start.startswith(PREFIX[:-1]):
        return [CompletionItem(example) for example in examples]
    return [CompletionItem(start, type="file")]


def _provider_options(texts: _Texts) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    if not all(key.strip() and equals for key, equals, _ in parts):
        raise ValueError("Write KEY=VALUE, as in use_tf32=0.")
    return _by_name([(key, value.strip()) for key, _, value in parts])


def _complete_device(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    """Offer the names in device files."""
    from profiler_cli.analysis.hardware.device_files import device_files

    names = ["cpu", "gpu", "android"]
    with contextlib.suppress(MprofError):
        names += (entry.name for entry in device_files())
    return [name for name in names if name.startswith(start)]


def _devices(texts: _Texts) -> _Texts:
    """Split at commas, but keep the path of a device file whole."""
    parts = ([text] if os.path.lexists(text) else _split((text,)) for text in texts)
    return tuple(name for names in parts for name in names)


_READERS: dict[str, Callable[[_Texts], object]] = {
    "batch": _batch,
    "dims": _dims,
    "inputs": _inputs,
    "provider_options": _provider_options,
    "device": _devices,
}
_COMPLETERS = {"device": _complete_device, "reference": _complete_model}

"""The models, and the flags that choose their shapes and inputs."""

import re
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from profiler_cli.cli.flags.values import by_input, by_name, listed, parsed
from profiler_cli.cli.help import Decorator, together, under
from profiler_cli.core.units import parse_batch, parse_shape, parse_whole
from profiler_cli.graph.examples import EXAMPLES, PREFIX

_option = under("Shapes and inputs")


def _sizes(texts: tuple[str, ...]) -> list[str]:
    for text in texts:
        if re.search(r"\d,0\d\d", text):
            raise ValueError(f'a comma in "{text}" would start another size. Leave it out.')
    return listed(texts)


def _batch(texts: tuple[str, ...]) -> list[int | str] | str | None:
    sizes = list(dict.fromkeys(map(parse_batch, _sizes(texts))))
    if "max" in sizes and len(sizes) > 1:
        raise ValueError('"max" searches all sizes. Give it alone.')
    return "max" if "max" in sizes else sizes or None


def _dims(texts: tuple[str, ...]) -> dict[str, list[int]]:
    parts = [text.rpartition("=") for text in texts]
    if not all(name.strip() and "=" not in name for name, _, _ in parts):
        raise ValueError("Write NAME=N, as in sequence_length=128, with a --dim for each name.")
    return by_name([(name.strip(), list(map(parse_whole, _sizes((n,))))) for name, _, n in parts])


def _inputs(texts: tuple[str, ...]) -> dict[str, Path]:
    parts = [("", "", t) if "=" not in t or Path(t).is_file() else t.partition("=") for t in texts]
    # A shell leaves the tilde in NAME=~/file alone.
    return by_name([(name.strip(), Path(file).expanduser()) for name, _, file in parts])


def complete_model(ctx: click.Context, param: click.Parameter, start: str) -> list[CompletionItem]:
    """Offer files, and the built-in examples."""
    examples = [PREFIX + name for name in EXAMPLES if (PREFIX + name).startswith(start)]
    if examples and start.startswith(PREFIX[:-1]):
        return [CompletionItem(example) for example in examples]
    return [CompletionItem(start, type="file")]


def _size_options(takes_lists: bool) -> Decorator:
    """Every command reads a list, so that one which takes a single size can say so."""
    more, each = ("[,N...]", " Each size of a list is a result.") if takes_lists else ("", "")
    return together(
        _option(
            "--batch",
            multiple=True,
            metavar=f"N{more}",
            callback=parsed(_batch),
            help=f"Set the batch size, in a rewritten copy if it is fixed.{each} For profile, "
            '"max" finds the largest and the fastest.',
        ),
        _option(
            "--dim",
            "dims",
            multiple=True,
            metavar=f"NAME=N{more}",
            callback=parsed(_dims),
            help=f"Set a named dynamic dimension.{each}",
        ),
    )


_input_options = together(
    _option(
        "--shape",
        "shapes",
        multiple=True,
        metavar="INPUT=1x3x224x224",
        callback=by_input(parse_shape),
        help="Set an input's shape, in a rewritten copy if it is fixed. "
        "A model's only input needs no name.",
    ),
    _option(
        "--input",
        "inputs",
        multiple=True,
        metavar="INPUT=FILE.npy",
        callback=parsed(_inputs),
        help="Use real data, and its shape, for an input. An .npz file can give them all.",
    ),
    _option(
        "--signature",
        metavar="NAME",
        help="Choose one of a TFLite model's or a SavedModel's signatures.",
    ),
)
shape_options = together(_size_options(takes_lists=False), _input_options)
model_options = together(
    click.argument(
        "models", nargs=-1, required=True, metavar="MODEL...", shell_complete=complete_model
    ),
    _size_options(takes_lists=True),
    _input_options,
)

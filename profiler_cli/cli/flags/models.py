"""The models, and the flags that choose their shapes and inputs."""

from pathlib import Path

import click
from click.shell_completion import CompletionItem

from profiler_cli.cli.flags.values import by_input, by_name, parsed
from profiler_cli.cli.help import together, under
from profiler_cli.examples import EXAMPLES, PREFIX
from profiler_cli.units import parse_batch, parse_shape, parse_whole

_option = under("Shapes and inputs")


def _batch(text: str) -> int | str:
    try:
        return parse_batch(text)
    except ValueError as error:
        advice = ' For several batch sizes, see "mprof sweep --help".' * ("," in text)
        raise ValueError(f"{error}{advice}") from error


def _dims(texts: tuple[str, ...]) -> dict[str, int]:
    parts = [text.rpartition("=") for text in texts]
    if not all(name.strip() for name, _, _ in parts):
        raise ValueError("Write NAME=N, as in sequence_length=128.")
    return by_name([(name.strip(), parse_whole(size)) for name, _, size in parts])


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


shape_options = together(
    _option(
        "--batch",
        metavar="N",
        callback=parsed(_batch),
        help="Set the batch size, in a rewritten copy if it is fixed. For profile, "
        '"max" finds the largest and the fastest.',
    ),
    _option(
        "--dim",
        "dims",
        multiple=True,
        metavar="NAME=N",
        callback=parsed(_dims),
        help="Set a named dynamic dimension.",
    ),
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


model_options = together(
    click.argument(
        "models", nargs=-1, required=True, metavar="MODEL...", shell_complete=complete_model
    ),
    shape_options,
)

"""`mprof inspect`."""

import contextlib
from collections.abc import Container, Sequence
from functools import partial
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import flags, model_argument
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import report_options
from profiler_cli.cli.run import call
from profiler_cli.core.errors import InputError
from profiler_cli.core.options.commands import InspectArgs
from profiler_cli.core.paths import expand_home
from profiler_cli.core.source_kinds import GRAPH_SUFFIXES
from profiler_cli.graph.examples import PREFIX
from profiler_cli.transform.convert.detect import detect_kind, is_function

_WEIGHTS, _READ_WEIGHTS = "--weights", "--read-weights"
_TAKE_CHECKPOINTS = ("function", "torchscript", "pickle")


class _Command(Command):
    """Lets `--weights` stand alone, though with a file it names a PyTorch checkpoint."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = (p for p in self.params if isinstance(p, click.Option) and not p.is_flag)
        bare = _bare_weights(args, {flag for option in options for flag in option.opts})
        spelt = [_READ_WEIGHTS if n in bare else word for n, word in enumerate(args)]
        return super().parse_args(ctx, spelt)


def _bare_weights(args: Sequence[str], valued: Container[str]) -> set[int]:
    """Return the position of each `--weights` that no checkpoint follows."""
    flags: list[int] = []
    plain: dict[int, str] = {}
    words = enumerate(args)
    for position, word in words:
        if word == "--":
            plain.update(words)
        elif word == _WEIGHTS:
            flags.append(position)
        elif word in valued:
            next(words, None)
        elif not word.startswith("-"):
            plain[position] = word
    # In `--weights net:build --weights state.pt`, a word after the first flag is the model.
    models = [word for position, word in plain.items() if position - 1 not in flags]
    bare = set()
    for position in flags:
        after = plain.get(position + 1)
        later = [plain[n + 1] for n in flags if n > position and n + 1 in plain]
        if after is None or not _is_checkpoint(after, models + list(filter(is_function, later))):
            bare.add(position)
            models += filter(None, [after])
    return bare


def _is_checkpoint(word: str, models: Sequence[str]) -> bool:
    kind = _kind(word)
    if not models or kind not in (None, "pickle", "torchscript"):
        return False
    # A checkpoint with classes in it looks like a model. One with no model to take it is a mistake.
    return kind is None or any(_kind(model) in (None, *_TAKE_CHECKPOINTS) for model in models)


def _kind(word: str) -> str | None:
    """Return what kind of model a word names, as far as that can be told without reading it."""
    if word.startswith(PREFIX) or word.lower().endswith(GRAPH_SUFFIXES):
        return "graph"
    with contextlib.suppress(InputError, OSError, RuntimeError):
        path = expand_home(word)
        kind = detect_kind(path)
        if kind != "onnx":
            return kind
        # That is the kind of any binary file. ONNX itself starts with its `ir_version`.
        with path.open("rb") as file:
            return "graph" if file.read(1) == b"\x08" else None
    return None


@click.command(cls=_Command)
@model_argument("models", "MODEL...", nargs=-1, required=True)
@flags(InspectArgs, omit=["fresh"])
@report_options
def inspect(models: tuple[str, ...], output: Output, **options: Any) -> None:
    """Work out what a model costs, without running it.

    MODEL is an ONNX, TFLite or GGUF file, hf:OWNER/REPO, example:mobilenet, example:kws, or any
    source that "mprof convert" takes.

    \b
    Examples:
      mprof inspect example:mobilenet --by op
      mprof inspect example:kws --weights
      mprof inspect bert.onnx --dim sequence_length=128 --layers -o layers.csv
    """
    output.conclude(call(partial(profiler_cli.inspect, models), options))

"""The flags that say what a model is scored on."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from profiler_cli.cli.options import complete_model, option_group

_Command = TypeVar("_Command", bound=Callable[..., Any])


def quality_options(command: _Command) -> _Command:
    """Add the data, the metrics and the reference."""
    return option_group(
        click.option(
            "--data",
            metavar="PATH",
            type=click.Path(readable=False),
            help="Score on this: an .npz file, a folder of images by class, or COCO annotations.",
        ),
        click.option(
            "--metric",
            multiple=True,
            metavar="NAME",
            help="top1, top5, mse, mae, miou, ap, or package.module:function. Repeat it for "
            "more.  [default: top1 for classes, ap for COCO]",
        ),
        click.option(
            "--preprocess",
            metavar="FILE.yaml",
            type=click.Path(readable=False),
            help="How the data is resized and scaled, and how the outputs are read.",
        ),
        click.option("--limit", type=int, metavar="N", help="Score only so many items."),
        click.option(
            "--reference",
            metavar="MODEL",
            shell_complete=complete_model,
            help="Give the agreement with this model, and the signal-to-noise ratio.",
        ),
    )(command)

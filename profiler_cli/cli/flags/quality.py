"""The flags that say what a model is scored on."""

import click

from profiler_cli.cli.flags.models import complete_model
from profiler_cli.cli.help import together, under

_option = under("Quality")

quality_options = together(
    _option(
        "--data",
        metavar="PATH",
        type=click.Path(readable=False),
        help="Score on this: an .npz file, a folder of images by class, or COCO annotations.",
    ),
    _option(
        "--metric",
        multiple=True,
        metavar="NAME",
        help="top1, top5, mse, mae, miou, ap, or package.module:function. Repeat it for "
        "more.  [default: top1 for classes, ap for COCO]",
    ),
    _option(
        "--preprocess",
        metavar="FILE.yaml",
        type=click.Path(readable=False),
        help="How the data is resized and scaled, and how the outputs are read.",
    ),
    _option("--limit", type=int, metavar="N", help="Score so many items, spread over the set."),
    _option(
        "--reference",
        metavar="MODEL",
        shell_complete=complete_model,
        help="Give the agreement with this model, and the signal-to-noise ratio.",
    ),
)

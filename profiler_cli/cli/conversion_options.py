"""The flags that choose a model's form, and those that some sources need."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from profiler_cli.cli.options import by_input, option_group

_Command = TypeVar("_Command", bound=Callable[..., Any])


def form_options(command: _Command) -> _Command:
    """Add the flags with which a command converts on the way."""
    return option_group(
        click.option(
            "--runtime",
            multiple=True,
            metavar="onnxruntime,litert,openvino",
            help="Use each of these, converting as needed.  [default: the model's own]",
        ),
        click.option(
            "--quantize",
            multiple=True,
            metavar="none,fp16,dynamic,int8",
            help="Quantize in each of these ways.",
        ),
        source_options,
    )(command)


def source_options(command: _Command) -> _Command:
    """Add the flags that say how to load a source, calibrate it and judge the result."""
    return option_group(
        click.option(
            "--calibration",
            metavar="PATH",
            type=click.Path(readable=False),
            help="For int8: an .npz or .npy file, or a folder of those or of images.",
        ),
        click.option(
            "--pixels",
            metavar="0..1|0..255|-1..1|imagenet",
            help="How the model wants images scaled.  [default: 0..1]",
        ),
        click.option(
            "--tolerance",
            type=float,
            metavar="1e-4",
            help="Exit with 1 if a conversion's error is more than this share of an output's "
            "peak.  [default: 1e-4; none if it is quantized]",
        ),
        click.option(
            "--weights",
            metavar="FILE",
            type=click.Path(readable=False),
            help="A state_dict or a safetensors file, for package.module:function.",
        ),
        click.option(
            "--dtype",
            "dtypes",
            multiple=True,
            metavar="INPUT=int64",
            callback=by_input(str.strip),
            help="The type of a PyTorch model's input.  [default: float32]",
        ),
        click.option(
            "--inputs", "input_nodes", multiple=True, metavar="NODE,...", help="A frozen graph's."
        ),
        click.option(
            "--outputs", "output_nodes", multiple=True, metavar="NODE,...", help="A frozen graph's."
        ),
        python_option,
    )(command)


def python_option(command: _Command) -> _Command:
    """Add `--python`."""
    help_text = "The interpreter that has a PyTorch or Keras model's packages."
    return click.option("--python", metavar="PATH", help=help_text)(command)


def trust_option(command: _Command) -> _Command:
    """Add `--trust` to a command that uses no device."""
    help_text = "Load a model that runs code of its own, as a pickle does."
    return click.option("--trust", is_flag=True, help=help_text)(command)

"""The flags that choose a model's form, and those that some sources need."""

import click

from profiler_cli.cli.flags.values import by_input
from profiler_cli.cli.help import together, under

_option = under("Converting")

python_option = _option(
    "--python", metavar="PATH", help="The interpreter that has a PyTorch or Keras model's packages."
)
#: For a command that uses no device.
trust_option = _option(
    "--trust", is_flag=True, help="Load a model that runs code of its own, as a pickle does."
)
#: The flags that say how to load a source, calibrate it and judge the result.
source_options = together(
    _option(
        "--calibration",
        metavar="PATH|random",
        type=click.Path(readable=False),
        help="For int8: an .npz or .npy file, or a folder of those or of images. With random, "
        "the result is good for timing only.",
    ),
    _option(
        "--pixels",
        metavar="0..1|0..255|-1..1|imagenet",
        help="How the model wants images scaled.  [default: 0..1; convert has none]",
    ),
    _option(
        "--tolerance",
        type=float,
        metavar="1e-4",
        help="Exit with 1 if a conversion's error is more than this share of an output's "
        "peak.  [default: 1e-4, or 1e-2 at an SNR of 90 dB; --min-r2 if it is quantized]",
    ),
    _option(
        "--min-r2",
        type=float,
        metavar="0.5",
        help="Exit with 1 if the result keeps less of an output's variance. 0 keeps any "
        "result.  [default: 0.5 if it is quantized]",
    ),
    _option(
        "--weights",
        metavar="FILE",
        type=click.Path(readable=False),
        help="A state_dict or a safetensors file, for package.module:function.",
    ),
    _option(
        "--dtype",
        "dtypes",
        multiple=True,
        metavar="INPUT=int64",
        callback=by_input(str.strip),
        help="The type of a PyTorch model's input.  [default: float32]",
    ),
    _option(
        "--inputs",
        "input_nodes",
        multiple=True,
        metavar="NODE,...",
        help="Where a frozen graph starts.",
    ),
    _option("--outputs", "output_nodes", multiple=True, metavar="NODE,...", help="Where it ends."),
    python_option,
)


#: The flags with which a command converts on the way.
form_options = together(
    _option(
        "--runtime",
        multiple=True,
        metavar="onnxruntime,litert,openvino",
        help="Use each of these, converting as needed.  [default: the model's own]",
    ),
    _option(
        "--quantize",
        multiple=True,
        metavar="none,fp16,dynamic,int8",
        help="Quantize in each of these ways.",
    ),
    source_options,
)

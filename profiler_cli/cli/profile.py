"""`mprof profile`."""

from functools import partial
from typing import Any

import click

import profiler_cli
from profiler_cli.cli.flags import flags, model_argument
from profiler_cli.cli.help import Command
from profiler_cli.cli.output import Output
from profiler_cli.cli.output_flags import report_options, trace_option
from profiler_cli.cli.run import call_saving_each
from profiler_cli.core.options.shared import ProfileArgs


@click.command(cls=Command)
@model_argument("models", "MODEL...", nargs=-1, required=True)
@flags(ProfileArgs, omit=["fresh"])
@trace_option("Write each operator's time as a Chrome trace, for Perfetto. It implies --per-op.")
@report_options
def profile(models: tuple[str, ...], output: Output, **options: Any) -> None:
    """Work out what a model costs, and time it.

    MODEL is an ONNX, TFLite or GGUF file, hf:OWNER/REPO, example:mobilenet, example:kws, or any
    source that "mprof convert" takes.

    \b
    Examples:
      mprof profile example:mobilenet
      mprof profile model.onnx --device pixel6 --cores big
      mprof profile model.onnx --device gpu --device cpu
      mprof profile example:kws --device qemu-m4 --per-op
      mprof profile decoder.onnx model.gguf --prompt 512 --generate 128
      mprof profile model.onnx --trace trace.json
      mprof profile a.onnx b.tflite --threads 1,2 -o results.json
      mprof profile detector.onnx --input image=frame.npy --interval 33ms
      mprof profile model.keras --runtime onnxruntime,litert --quantize none,int8
      mprof profile model.onnx --batch max --max-memory 4GiB
      mprof profile model.onnx --budget latency=20ms --budget size=5MB
      mprof profile model.onnx --quantize none,int8 --data test.npz --budget 'top1>=0.9'
    """
    if output.trace:
        options["per_op"] = True
    call_saving_each(partial(profiler_cli.profile, models), options, output)

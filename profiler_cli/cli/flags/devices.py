"""The flags that name a device, and say how it is reached and how it runs a model."""

import contextlib
import os

import click

from profiler_cli.cli.flags.values import by_name, listed, parsed
from profiler_cli.cli.help import Decorator, together, under
from profiler_cli.core.errors import MprofError
from profiler_cli.core.units import parse_wait

_option = under("Device")


def complete_device(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    """Offer the names in device files."""
    from profiler_cli.analysis.hardware.device_files import device_files

    names = ["cpu", "gpu", "android"]
    with contextlib.suppress(MprofError):
        names += (entry.name for entry in device_files())
    return [name for name in names if name.startswith(start)]


def device_names(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Split at commas, as other flags do, but keep the path of a device file whole."""
    parts = ([text] if os.path.lexists(text) else listed((text,)) for text in texts)
    return tuple(name for names in parts for name in names)


def device_option(help_text: str, metavar: str = "NAME[,NAME...]") -> Decorator:
    """Add `--device`."""
    return _option(
        "--device",
        multiple=True,
        metavar=metavar,
        callback=parsed(device_names),
        shell_complete=complete_device,
        help=help_text,
    )


def _provider_options(texts: tuple[str, ...]) -> dict[str, str]:
    parts = [text.partition("=") for text in texts]
    if not all(key.strip() and equals for key, equals, _ in parts):
        raise ValueError("Write KEY=VALUE, as in use_tf32=0.")
    return by_name([(key.strip(), value.strip()) for key, _, value in parts])


def accelerator_option(help_text: str) -> Decorator:
    """Add `--accelerator`."""
    split = parsed(listed)
    return _option(
        "--accelerator", multiple=True, metavar="NAME[,NAME...]", callback=split, help=help_text
    )


software_option = _option(
    "--allow-software-gpu",
    is_flag=True,
    help="Take a software adapter if there is no other, and call its times emulated.",
)
#: The flags that say how a device may be reached.
patience_options = together(
    _option(
        "--wait",
        "wait_s",
        metavar="2m",
        callback=parsed(parse_wait),
        help="The longest wait for what another command is using, and for a phone to be "
        "authorised, to come back or to cool.  [default: no limit, 1m, 30s and 3m]",
    ),
    _option(
        "--trust",
        is_flag=True,
        help="Run the programs that a device file names, and a model's own code.",
    ),
    _option("-y", "--yes", is_flag=True, help="Flash a board without asking first."),
)


#: The flags that choose an accelerator, and how it runs a model.
accelerator_options = together(
    accelerator_option(
        "gpu, or for ONNX cuda, tensorrt, directml, coreml or webgpu. On a phone: "
        "xnnpack, nnapi or qnn for ONNX, and gpu for TFLite.  [default: the device's own]",
    ),
    _option(
        "--require-accelerator",
        is_flag=True,
        help="Fail when the accelerator leaves any node to the CPU.",
    ),
    _option(
        "--provider-option",
        "provider_options",
        multiple=True,
        metavar="KEY=VALUE",
        callback=parsed(_provider_options),
        help="Pass this to the provider, the delegate or OpenVINO. Repeatable.",
    ),
    _option(
        "--no-transfer",
        "transfer",
        flag_value=False,
        default=None,
        help="Keep the tensors on the GPU, as far as the runtime can.",
    ),
    _option("--delegate", metavar="LIBRARY", help="Run a TFLite model on an external delegate."),
    software_option,
)


#: The flags that choose how a device runs a model.
placement_options = together(
    accelerator_options,
    _option(
        "--cores",
        multiple=True,
        metavar="big|mid|little|0-3",
        help="Hold a phone's runner to these cores. Repeat it to compare.",
    ),
    _option(
        "--runner",
        multiple=True,
        metavar="NAME[,NAME...]",
        callback=parsed(listed),
        help="On a phone: benchmark_model, label_image or onnxruntime_perf_test.  [default: agent]",
    ),
    patience_options,
)

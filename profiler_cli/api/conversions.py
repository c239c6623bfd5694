"""Convert a model, or compile it to C."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from profiler_cli.api.progress import Progress, Reporter
from profiler_cli.api.records import PathLike
from profiler_cli.checks import choice, switches
from profiler_cli.errors import InputError
from profiler_cli.file_guard import guard_files
from profiler_cli.record import Record


@guard_files()
def convert(
    source: PathLike,
    output: PathLike,
    *,
    to: str | None = None,
    quantize: str | None = None,
    calibration: PathLike | None = None,
    pixels: str | None = None,
    tolerance: float | None = None,
    min_r2: float | None = None,
    weights: PathLike | None = None,
    dtypes: Mapping[str, str] | None = None,
    input_nodes: str | Sequence[str] | None = None,
    output_nodes: str | Sequence[str] | None = None,
    python: PathLike | None = None,
    trust: bool = False,
    fresh: bool = False,
    wait_s: float | None = None,
    batch: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, object] | None = None,
    signature: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Record:
    """Convert or quantize a model, and run it against its source.

    Args:
        source: A Keras file, a SavedModel, a frozen graph, a `.pt2` or TorchScript file,
            `package.module:function` for PyTorch, or an ONNX or TFLite file.
        output: The file to write. It is left alone if `conversion.proof.passed` is false.
        to: `onnx` or `tflite`. The default is what the output's extension says.
        quantize: `fp16`, `dynamic` or `int8`.
        calibration: For int8, an `.npz` or `.npy` file, or a folder of those or of images. The
            string `random` gives a model that is good for timing only.
        pixels: How the images are scaled: `0..1`, `0..255`, `-1..1` or `imagenet`.
        tolerance: The largest error, as a share of an output's peak. The default is 1e-4, or
            1e-2 at an SNR of 90 dB, and none for a quantized model.
        min_r2: The least fraction of each output's variance that the result must keep. The
            default is 0.5 for a quantized model with no `tolerance`.
        weights: A `state_dict` or a safetensors file, for a function.
        dtypes: The types of a PyTorch model's inputs, by name.
        input_nodes: Those of a frozen graph, as are `output_nodes`.
        python: The interpreter that has a PyTorch or Keras model's packages.
        trust: Load a source that runs code of its own.
        fresh: Pass over what the cache holds.
        wait_s: The longest wait for the CPU or the cache, while another command is using it.
        batch: As for `inspect`, and so are `dims`, `shapes` and `signature`.
        inputs: Real data for the proof, by input name.

    Returns:
        A record with one result, that of the new model.

    Raises:
        InputError: The source cannot be loaded or converted, or an option does not suit it.
        DeviceError: A converter cannot be fetched, crashed, or wrote a model that does not run.
    """
    from profiler_cli import arguments
    from profiler_cli.converted_file import write_converted
    from profiler_cli.locks import waiting_at_most
    from profiler_cli.report.files import check_writable

    path = Path(output).expanduser()
    if to is None and path.suffix.lower() not in (".onnx", ".tflite"):
        raise InputError(f"-o {output} names no format. Add --to onnx or --to tflite.")
    settings = arguments.settings_of(
        runtime=choice("--to", to or path.suffix[1:], ("onnx", "tflite")), quantize=quantize,
        calibration=calibration, pixels=pixels, tolerance=tolerance, weights=weights, dtypes=dtypes,
        input_nodes=input_nodes, output_nodes=output_nodes, python=python, trust=trust, fresh=fresh,
        batch=batch, dims=dims, shapes=shapes, inputs=inputs, signature=signature, min_r2=min_r2,
    )  # fmt: skip
    (name,) = arguments.model_names([source])
    check_writable(path, [Path(name).expanduser()])  # the source may lie in a bundle
    access = arguments.access_of(trust, wait_s, Reporter(on_progress).notify)
    with waiting_at_most(access.wait_s):
        return Record(results=(write_converted(name, path, settings, access.notify),))


def export(
    model: PathLike,
    folder: PathLike,
    *,
    device: PathLike | None = None,
    kernels: str | None = None,
    name: str = "model",
    runner_header: bool = False,
    force: bool = False,
    batch: int | None = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, object] | None = None,
    signature: str | None = None,
    on_progress: Callable[[Progress], None] | None = None,
) -> Record:
    """Compile an int8 TFLite model to the C that mprof times on a microcontroller.

    Args:
        model: The file, or `example:kws`.
        folder: Where the C goes. It is made if need be.
        device: A board, whose core picks the kernels. If the C does not fit its RAM or flash,
            nothing is written and one of the result's `budgets` fails.
        kernels: `portable`, the default, `dsp` or `helium`.
        name: What the files and the functions start with.
        runner_header: Also write `mprof_runner.h`.
        force: Replace C files that mprof did not write.
        batch: As for `inspect`, and so are `dims`, `shapes`, `inputs` and `signature`.

    Returns:
        A record with one result, which has `export`.

    Raises:
        InputError: The model has an operator or a type that cannot be compiled, or a dimension
            with no size.
    """
    from profiler_cli import arguments
    from profiler_cli.exporting import export_subject, order_of
    from profiler_cli.subjects import open_graph_subject

    switches(force=force)
    with guard_files(force):
        board = None if device is None else arguments.device_names([device])[0]
        order = order_of(Path(folder).expanduser(), board, kernels, name, runner_header)
        request = arguments.fixed_settings_of(batch, dims, shapes, inputs, signature).request
        (source,) = arguments.model_names([model])
        with open_graph_subject(source, request, Reporter(on_progress).notify) as subject:
            return Record(results=(export_subject(subject, order),))

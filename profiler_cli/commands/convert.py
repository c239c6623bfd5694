"""`convert`: convert a model, and write the result where the user wants it."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from profiler_cli.commands.pipeline.load import ModelSource, open_sources, reject_unmatched
from profiler_cli.commands.pipeline.request import Request, parse_request
from profiler_cli.core.atomic_write import check_writable, reject_report_name, write_atomically
from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import guard_files
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.commands import ConvertArgs
from profiler_cli.core.options.option import checked
from profiler_cli.core.paths import PathLike
from profiler_cli.core.progress import Notify, Progress, Reporter
from profiler_cli.core.record import Proof, Record, Result
from profiler_cli.core.text import as_text
from profiler_cli.core.units import PIXELS
from profiler_cli.core.validation import choice, model_names
from profiler_cli.graph.ir.model import Model
from profiler_cli.transform.convert.cache import files_in
from profiler_cli.transform.convert.detect import PRETRAINED
from profiler_cli.transform.convert.options import GRAPHS, ConversionOptions, reject_unused


def write_converted(name: str, output: Path, request: Request, notify: Notify) -> Result:
    """Write `output`, unless the result fails its verification."""
    variant, *others = request.variants
    if others or request.searches_batch:
        raise InputError("convert makes one file. Give it one format, quantization and batch.")
    with open_sources([name], notify) as (file,):
        _check(file, output, variant)
        with file.at(request.shape_request, variant) as loaded:
            reject_unmatched([loaded], request.shape_request)
            result, path = loaded.result, loaded.model.path
            assert result.conversion
            proof = result.conversion.proof
            if proof is None:  # an export, which its exporter has checked
                return _write_export(result, loaded.model, output)
            if proof.doubt and proof.passed is None:
                flag = "--min-r2" if proof.min_r2 else "--tolerance"
                limit = proof.min_r2 or proof.tolerance
                raise InputError(
                    f"{file.name}: the result cannot be verified, since {proof.doubt} Give real "
                    f"data with --input, or accept this proof with {flag} {limit}."
                )
            if proof.passed is not False:
                write_atomically(output, path.read_bytes())
                path = output
            else:
                kept = f"{output} was not written.{_advice(proof, variant)}"
                result = replace(result, warnings=(*result.warnings, kept))
            model = replace(result.model, path=as_text(str(path)), file_bytes=path.stat().st_size)
    return replace(result, model=model)


def _write_export(result: Result, model: Model, output: Path) -> Result:
    """Copy an export's one file, or to a name with no extension, its whole folder."""
    files = sorted(path for path in model.path.parent.iterdir() if path.is_file())
    if output.suffix and sum(".onnx" in file.name for file in files) > 1:
        raise InputError(
            f"{result.model.path} exports to several files. Write them to a folder, with "
            f"--to onnx -o {output.with_suffix('')}"
        )
    if output.suffix:
        write_atomically(output, model.path.read_bytes())
    else:
        with tempfile.TemporaryDirectory(prefix=".mprof-", dir=output.parent) as draft:
            shutil.copytree(model.path.parent, Path(draft, "export")).rename(output)
    return replace(result, model=replace(result.model, path=as_text(str(output))))


def _advice(proof: Proof, variant: ConversionOptions) -> str:
    if proof.error is None:
        return ""
    if proof.tolerance is not None and (proof.error or 0) > proof.tolerance:
        return " To keep the result, raise --tolerance."
    is_noise = proof.data == "generated"
    other = " Real data may do better: give it with --input." if is_noise else ""
    if variant.quantize == "int8":
        other = " Check the calibration data, or try --quantize dynamic."
    return f"{other} To keep the result, add --min-r2 0." if proof.min_r2 else ""


def _holds_images(path: Path) -> bool:
    from profiler_cli.measure.accuracy.images import SUFFIXES

    return any(file.suffix.lower() in SUFFIXES for file in files_in(path))


def _check(file: ModelSource, output: Path, variant: ConversionOptions) -> None:
    named = output.suffix.lower().removeprefix(".")
    if named in GRAPHS and named != variant.to:
        raise InputError(f"-o {output} does not go with --to {variant.to}. Change one of them.")
    reject_report_name(output)
    reject_unused(variant, [file.kind])
    if file.kind == PRETRAINED and not output.suffix and output.exists():
        raise InputError(f"-o {output} exists. Name a new folder for the export.")
    sources = file.source.files  # an .ort file cannot be a source, whatever the options
    if not variant.converts(file.kind):
        raise InputError(f"{file.name} is in that format already. Add --quantize, or change --to.")
    if variant.has_random_ranges and not variant.allows_random_ranges:
        raise InputError(
            "--quantize int8 needs real data to set its ranges. Add --calibration PATH, or "
            "--calibration random for a model that is only to be timed."
        )
    if variant.calibration and not variant.pixels and _holds_images(variant.calibration):
        raise InputError(
            f"--calibration {variant.calibration} holds images. Say how the model wants them "
            f"scaled, with --pixels {'|'.join(PIXELS)}."
        )
    given = filter(None, (variant.weights, variant.calibration, Path(file.name.rpartition(":")[0])))
    check_writable(output, [*sources, *given])


@guard_files()
def convert(
    source: PathLike,
    output: PathLike,
    *,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[ConvertArgs],
) -> Record:
    """Convert or quantize a model, and run it against its source.

    Args:
        source: A Keras file, a SavedModel, a frozen graph, a `.pt2` or TorchScript file,
            `package.module:function` for PyTorch, `hf:OWNER/REPO`, a folder of Transformers or timm
            weights, or an ONNX or TFLite file.
        output: The file to write. It is left alone if `conversion.proof.passed` is false.

    Returns:
        A record with one result, that of the new model.

    Raises:
        InputError: The source cannot be loaded or converted, or an option does not suit it.
        DeviceError: A converter cannot be fetched, crashed, or wrote a model that does not run.
    """
    options, path = checked(options, ConvertArgs), Path(output).expanduser()
    if "to" not in options and path.suffix.lower() not in (".onnx", ".tflite"):
        raise InputError(f"-o {output} names no format. Add --to onnx or --to tflite.")
    to = choice("--to", options.get("to") or path.suffix[1:], GRAPHS)
    request = parse_request({**options, "runtime": [to]}, is_one_call=True)
    (name,) = model_names([source])
    check_writable(path, [Path(name).expanduser()])  # the source may lie in a bundle
    with waiting_at_most(options.get("wait_s")):
        return Record(results=(write_converted(name, path, request, Reporter(on_progress).notify),))

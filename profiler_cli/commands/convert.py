"""`convert`: convert a model, and write the result where the user wants it."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from profiler_cli.commands.pipeline.load import load_graph_model, open_sources, reject_unmatched
from profiler_cli.commands.pipeline.loaded_model import about
from profiler_cli.commands.pipeline.model_source import ModelSource
from profiler_cli.commands.pipeline.request import Request, parse_request
from profiler_cli.commands.pipeline.sensitivity_pass import sensitivity_of
from profiler_cli.core.atomic_write import check_writable, reject_report_name, write_atomically
from profiler_cli.core.errors import InputError
from profiler_cli.core.file_guard import guard_files
from profiler_cli.core.locks import waiting_at_most
from profiler_cli.core.options.commands import ConvertArgs
from profiler_cli.core.options.option import checked
from profiler_cli.core.paths import PathLike, expand_home
from profiler_cli.core.progress import Notify, Progress, Reporter
from profiler_cli.core.record import LayerSensitivity, Proof, Record, Result
from profiler_cli.core.source_kinds import GRAPH_SUFFIXES, GRAPHS
from profiler_cli.core.text import as_text
from profiler_cli.core.units import PIXELS
from profiler_cli.core.validation import choice, model_names
from profiler_cli.graph.ir.model import Model
from profiler_cli.transform.convert.cache import files_in
from profiler_cli.transform.convert.detect import PRETRAINED
from profiler_cli.transform.convert.options import ConversionOptions, reject_unused


def write_converted(
    name: str,
    output: Path | None,
    request: Request,
    is_ranked: bool,
    notify: Notify,
) -> Result:
    """Write `output`, unless the result fails its verification."""
    (variant,) = request.variants
    with open_sources([name], notify) as (file,):
        _check(file, variant)
        if output:
            _check_output(file, output, variant)
        with file.at(request.shape_request, variant) as loaded:
            reject_unmatched([loaded], request.shape_request)
            result, path = loaded.result, loaded.model.path
            assert result.conversion
            proof = result.conversion.proof
            if is_ranked:
                result = _with_sensitivity(result, sensitivity_of(loaded, variant, notify), variant)
            if output is None:
                return result
            if proof is None:  # an export, which its exporter has checked
                return _write_export(result, loaded.model, output)
            if proof.doubt and proof.passed is None:
                flag = "--min-r2" if proof.min_r2 else "--tolerance"
                limit = proof.min_r2 or proof.tolerance
                raise InputError(
                    f"{file.name}: the result cannot be verified, since {proof.doubt} Give real "
                    f"data with --input, or accept this check with {flag} {limit}."
                )
            if proof.passed is not False:
                write_atomically(output, path.read_bytes())
                path = output
            else:
                kept = f"{output} was not written.{_advice(proof, variant, is_ranked)}"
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
    # An export keeps its dynamic dimensions, so their default sizes are of no concern.
    warnings = tuple(each for each in result.warnings if each not in model.resolution.warnings)
    info = replace(result.model, path=as_text(str(output)))
    return replace(result, model=info, warnings=warnings)


def _advice(proof: Proof, variant: ConversionOptions, is_ranked: bool) -> str:
    if proof.error is None:
        return ""
    if proof.tolerance is not None and (proof.error or 0) > proof.tolerance:
        return " To keep the result, raise --tolerance."
    is_noise = proof.data == "generated"
    other = " Real data may do better: give it with --input." if is_noise else ""
    if variant.is_static:
        other = " Check the calibration data."
    if variant.quantize and not is_ranked:
        other += " --sensitivity shows which layers do the harm."
    return f"{other} To keep the result, add --min-r2 0." if proof.min_r2 else ""


def _holds_images(path: Path) -> bool:
    from profiler_cli.measure.accuracy.images import SUFFIXES

    return any(file.suffix.lower() in SUFFIXES for file in files_in(path))


def _check(file: ModelSource, variant: ConversionOptions) -> None:
    reject_unused(variant, [file.kind])
    if not (file.source and variant.converts(file.kind)):  # an .ort file is no source at all
        raise InputError(f"{file.name} is in that format already. Add --quantize, or change --to.")
    if variant.scheme and variant.format_for(file.kind) != "onnx":
        raise InputError("--scheme is for ONNX. TFLite's int8 is always signed.", option="--scheme")
    if variant.has_random_ranges and not variant.allows_random_ranges:
        raise InputError(
            f"--quantize {variant.quantize} needs real data to set its ranges. Add --calibration "
            "PATH, or --calibration random for a model that is only to be timed."
        )
    _require_pixels(variant)


def _require_pixels(variant: ConversionOptions) -> None:
    if variant.calibration and not variant.pixels and _holds_images(variant.calibration):
        raise InputError(
            f"--calibration {variant.calibration} holds images. Say how the model wants them "
            f"scaled, with --pixels {'|'.join(PIXELS)}."
        )


def _check_output(file: ModelSource, output: Path, variant: ConversionOptions) -> None:
    named = output.suffix.lower().removeprefix(".")
    if named in GRAPHS and named != variant.to:
        raise InputError(f"-o {output} does not go with --to {variant.to}. Change one of them.")
    reject_report_name(output)
    if file.kind == PRETRAINED and not output.suffix and output.exists():
        raise InputError(f"-o {output} exists. Name a new folder for the export.")
    given = filter(None, (variant.weights, variant.calibration, Path(file.name.rpartition(":")[0])))
    check_writable(output, [*file.source.files, *given])


def _with_sensitivity(
    result: Result, layers: tuple[LayerSensitivity, ...], data: ConversionOptions
) -> Result:
    is_noise = not (data.calibration or data.arrays)
    warning = "The layers are ranked on generated inputs. Give real data with --calibration."
    warnings = (*result.warnings, warning) if is_noise else result.warnings
    return replace(result, warnings=warnings, sensitivity=layers)


def _explain(names: list[str], request: Request, notify: Notify) -> Result:
    """Return the result of a quantized file, with its layers ranked against its float source."""
    from profiler_cli.transform.convert.sensitivity import rank_layers

    shapes, (data,) = request.shape_request, request.variants
    _require_pixels(data)
    with (
        load_graph_model(names[0], shapes, notify) as source,
        load_graph_model(names[1], shapes, notify) as quantized,
        about(names[0]),
    ):
        layers = rank_layers(source.model, quantized.model.path, data, notify)
        return _with_sensitivity(quantized.with_saturation(), layers, data)


def _parse(options: Mapping[str, Any], runtime: str | None) -> Request:
    """Arrays for calibration also size the dimensions that nothing else does."""
    request = parse_request({**options, "runtime": [runtime] if runtime else []}, is_one_call=True)
    if request.variants[1:] or request.searches_batch:
        raise InputError("convert makes one file. Give it one format, quantization and batch.")
    path = request.variants[0].calibration
    if path is None or not path.is_file() or _holds_images(path):
        return request
    from profiler_cli.transform.convert.representative_data import item_shapes

    shapes = replace(request.shape_request, item_shapes=item_shapes(path))
    return replace(request, shape_requests=(shapes,))


@guard_files()
def convert(
    source: PathLike,
    output: PathLike | None = None,
    *,
    quantized: PathLike | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    **options: Unpack[ConvertArgs],
) -> Record:
    """Convert or quantize a model, and run it against its source.

    Args:
        source: A Keras file, a SavedModel, a frozen graph, a `.pt2` or TorchScript file,
            `package.module:function` for PyTorch, `hf:OWNER/REPO`, a folder of Transformers or timm
            weights, or an ONNX or TFLite file.
        output: The file to write. It is left alone if `conversion.proof.passed` is false.
        quantized: For `sensitivity`, a file that was made from `source`. Nothing is then converted.

    Returns:
        A record with one result, that of the new model.

    Raises:
        InputError: The source cannot be loaded or converted, or an option does not suit it.
        DeviceError: A converter cannot be fetched, crashed, or wrote a model that does not run.
    """
    given: dict[str, Any] = {**checked(options, ConvertArgs)}
    path, is_ranked = (
        None if output is None else expand_home(output),
        given.get("sensitivity"),
    )
    if quantized is not None and (path or not is_ranked or given.keys() & {"quantize", "to"}):
        raise InputError(
            "A second model is for --sensitivity, with no -o, --to or --quantize. To name the file "
            "to write, put -o before it."
        )
    if path is None and not is_ranked:
        raise InputError("Name the file to write with -o, or add --sensitivity.")
    if path and "to" not in given and path.suffix.lower() not in GRAPH_SUFFIXES:
        raise InputError(f"-o {output} names no format. Add --to onnx or --to tflite.")
    to = given.get("to") or (path and path.suffix[1:])
    to = choice("--to", to, GRAPHS) if to else None
    if is_ranked and given.setdefault("quantize", ["int8"]) == ["none"]:
        raise InputError("--sensitivity needs a quantized model. Change --quantize.")
    request = _parse(given, to)
    names, notify = model_names([source, *filter(None, [quantized])]), Reporter(on_progress).notify
    if path:
        check_writable(path, [expand_home(names[0])])  # the source may lie in a bundle
    with waiting_at_most(given.get("wait_s")):
        if quantized is not None:
            return Record(results=(_explain([names[0], names[-1]], request, notify),))
        return Record(results=(write_converted(names[0], path, request, bool(is_ranked), notify),))

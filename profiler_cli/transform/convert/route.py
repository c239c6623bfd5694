"""The steps from a source to a variant, and the tool for each.

PyTorch goes to TFLite by way of ONNX. litert-torch needs 95 packages, and onnx2tf is there for ONNX
sources anyway. One quantizer then serves every TFLite model, whatever its source.
"""

from dataclasses import dataclass, replace
from typing import Literal, cast

from profiler_cli.core.runtimes import require_runtime
from profiler_cli.core.source_kinds import PYTORCH, TENSORFLOW
from profiler_cli.graph.formats.registry import FORMATS
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Format
from profiler_cli.transform.convert import environments, tools
from profiler_cli.transform.convert.options import ConversionOptions
from profiler_cli.transform.convert.tools import ConverterTask


@dataclass(frozen=True, slots=True)
class ConversionStep:
    """One tool's part in a conversion."""

    task: ConverterTask
    to: Format
    purpose: Literal["convert", "calibrate", "quantize"] = "convert"


def route(kind: str, variant: ConversionOptions, request: ShapeRequest) -> list[ConversionStep]:
    """List the steps. Quantizing comes last."""
    wanted, steps, reached = variant.format_for(kind), [], kind
    for each in {kind, wanted} & {"onnx", "tflite"}:
        require_runtime(FORMATS[cast(Format, each)].runtime, "Verifying a conversion")
    if kind in (*TENSORFLOW, *PYTORCH):
        steps.append(_export(kind, variant, request))
        reached = steps[0].to
    if reached == "onnx" and wanted == "tflite":
        task = ConverterTask(
            "to_tflite:convert", "onnx2tf", tools.isolated_python(environments.ONNX2TF), {}
        )
        steps.append(ConversionStep(task, wanted))
    elif reached != wanted:
        interpreter = tools.with_framework("tensorflow", None, exports_onnx=True)
        task = ConverterTask("to_onnx:convert", "tf2onnx", interpreter, {})
        steps.append(ConversionStep(task, wanted))
    common: dict[str, object] = {"quantize": variant.quantize, "scope": variant.quantize_ops or ""}
    common["is_random"] = variant.has_random_ranges
    method = variant.calibration_method or "minmax"
    if variant.is_static:
        options = common | {"clips": method != "minmax"}
        vendor = "onnxruntime" if wanted == "onnx" else "LiteRT"
        task = ConverterTask("quantize.calibrate:convert", vendor, tools.current_python(), options)
        steps.append(ConversionStep(task, wanted, "calibrate"))
    if variant.quantize:
        steps.append(
            ConversionStep(
                _quantizer(wanted, variant, common | {"method": method}), wanted, "quantize"
            )
        )
    return steps


def _export(kind: str, variant: ConversionOptions, request: ShapeRequest) -> ConversionStep:
    # NumPy's default is float64, and a model's is not.
    array_dtypes = {
        n: a.dtype.name.replace("float64", "float32") for n, a in variant.arrays.items()
    }
    options: dict[str, object] = {
        "batch": request.batch,
        "shapes": {**request.data_shapes, **request.shapes},
        "dtypes": {**array_dtypes, **variant.dtypes},
    }
    if kind in PYTORCH:
        interpreter = tools.with_framework("torch", variant.python, exports_onnx=True)
        task = ConverterTask("from_pytorch:convert", "PyTorch", interpreter, options)
        return ConversionStep(task, "onnx")
    to = variant.format_for(kind)
    options |= {"to": to, "signature": request.signature}
    if variant.is_static and kind == "keras":  # no quantizer calibrates inside a loop
        options["unroll"] = True
    options |= {"input_nodes": variant.input_nodes, "output_nodes": variant.output_nodes}
    interpreter = tools.with_framework("tensorflow", variant.python, exports_onnx=to == "onnx")
    vendor = "tf2onnx" if to == "onnx" else "TensorFlow"
    return ConversionStep(
        ConverterTask("from_tensorflow:convert", vendor, interpreter, options), to
    )


def _quantizer(to: Format, variant: ConversionOptions, options: dict[str, object]) -> ConverterTask:
    interpreter = tools.current_python()
    if to == "onnx":
        if variant.quantize == "int4":
            interpreter = replace(interpreter, environment=environments.ONNX_IR)
        options = options | {"scheme": variant.scheme or ("u8s8" if variant.is_static else "u8u8")}
        return ConverterTask(
            "quantize.with_onnxruntime:convert", "onnxruntime", interpreter, options
        )
    if variant.quantize == "fp16":
        return ConverterTask("quantize.halve_tflite:convert", "LiteRT", interpreter, options)
    interpreter = tools.isolated_python(environments.QUANTIZER)
    vendor = environments.QUANTIZER.title
    return ConverterTask("quantize.with_ai_edge:convert", vendor, interpreter, options)

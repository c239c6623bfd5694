"""The steps from each kind of source to each form."""

from dataclasses import dataclass

from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import Format
from profiler_cli.transform.convert import tools
from profiler_cli.transform.convert.options import PYTORCH, TENSORFLOW, ConversionOptions
from profiler_cli.transform.convert.worker import ConverterTask


@dataclass(frozen=True, slots=True)
class ConversionStep:
    """One tool's part in a conversion."""

    task: ConverterTask
    to: Format
    quantize: str | None = None


def route(kind: str, variant: ConversionOptions, request: ShapeRequest) -> list[ConversionStep]:
    """List the steps. PyTorch goes to TFLite by way of ONNX, and quantizing comes last."""
    wanted, steps, reached = variant.format_for(kind), [], kind
    if kind in (*TENSORFLOW, *PYTORCH):
        steps.append(_export(kind, variant, request))
        reached = steps[0].to
    if reached == "onnx" and wanted == "tflite":
        task = ConverterTask("to_tflite:convert", "onnx2tf", tools.in_toolbox(tools.ONNX2TF), {})
        steps.append(ConversionStep(task, wanted))
    elif reached != wanted:
        interpreter = tools.with_framework("tensorflow", None, exports_onnx=True)
        steps.append(
            ConversionStep(ConverterTask("to_onnx:convert", "tf2onnx", interpreter, {}), wanted)
        )
    if variant.quantize:
        steps.append(ConversionStep(_quantizer(wanted, variant.quantize), wanted, variant.quantize))
    return steps


def _export(kind: str, variant: ConversionOptions, request: ShapeRequest) -> ConversionStep:
    # NumPy's default is float64, and a model's is not.
    of_arrays = {n: a.dtype.name.replace("float64", "float32") for n, a in variant.arrays.items()}
    options: dict[str, object] = {
        "batch": request.batch,
        "shapes": {**request.data_shapes, **request.shapes},
        "dtypes": {**of_arrays, **variant.dtypes},
    }
    if kind in PYTORCH:
        interpreter = tools.with_framework("torch", variant.python, exports_onnx=True)
        return ConversionStep(
            ConverterTask("from_pytorch:convert", "PyTorch", interpreter, options), "onnx"
        )
    to = variant.format_for(kind)
    options |= {"to": to, "signature": request.signature}
    options |= {"input_nodes": variant.input_nodes, "output_nodes": variant.output_nodes}
    interpreter = tools.with_framework("tensorflow", variant.python, exports_onnx=to == "onnx")
    maker = "tf2onnx" if to == "onnx" else "TensorFlow"
    return ConversionStep(ConverterTask("from_tensorflow:convert", maker, interpreter, options), to)


def _quantizer(form: Format, quantize: str) -> ConverterTask:
    options = {"quantize": quantize}
    if form == "onnx":
        return ConverterTask("quantize_onnx:convert", "onnxruntime", tools.as_it_is(), options)
    if quantize == "fp16":
        return ConverterTask("halve_tflite:convert", "LiteRT", tools.as_it_is(), options)
    interpreter = tools.in_toolbox(tools.QUANTIZER)
    return ConverterTask("quantize_tflite:convert", tools.QUANTIZER.title, interpreter, options)

"""Quantize a TFLite model to int8, by AI Edge Quantizer."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import calibrator, qtyping, quantizer, recipe, recipe_manager

from .job import Job, RefusedError, Reply


def convert(job: Job) -> Reply:
    """Write the job's output."""
    model, ranges = Path(job.source).read_bytes(), None
    if job.quantize == "int8":
        model, ranges = _calibrated(model, job)
    recipes = {"dynamic": recipe.dynamic_wi8_afp32, "int8": _static}
    tool = quantizer.Quantizer(bytearray(model), recipes[job.quantize]())
    result = tool.quantize(ranges, enable_progress_bar=False, enable_progress_report=False)
    # The quantizer puts large weights after the flatbuffer, where TFLite Micro takes them for
    # activations and computes on zeros. Writing it again puts them inside.
    quantized = flatbuffer_utils.read_model_from_bytearray(bytearray(result.quantized_model))
    Path(job.output).write_bytes(flatbuffer_utils.convert_object_to_bytearray(quantized))
    return Reply({"ai-edge-quantizer": version("ai-edge-quantizer")})


def _static() -> Any:
    manager = recipe_manager.RecipeManager()
    manager.load_quantization_recipe(recipe.static_wi8_ai8())
    # Given a scale for each channel, the runtimes' int8 BATCH_MATMUL computes wrong values.
    whole = qtyping.QuantGranularity.TENSORWISE
    manager.add_static_config(".*", qtyping.TFLOperationName.BATCH_MATMUL, 8, 8, whole)
    return manager.get_quantization_recipe()


def _calibrated(data: bytes, job: Job) -> tuple[bytes, Any]:
    """Return the model with a signature, which the calibrator needs, and each tensor's range."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(data))
    if len(model.signatureDefs or ()) > 1:
        raise RefusedError(
            "it has several signatures, and int8 can calibrate only one. Use dynamic."
        )
    if not model.signatureDefs:
        graph = model.subgraphs[0]
        inputs, outputs = (
            [schema.TensorMapT(graph.tensors[index].name, int(index)) for index in side]
            for side in (graph.inputs, graph.outputs)
        )
        model.signatureDefs = [schema.SignatureDefT(inputs, outputs, b"serving_default", 0)]
        data = bytes(flatbuffer_utils.convert_object_to_bytearray(model))
    manager = recipe_manager.RecipeManager()
    manager.load_quantization_recipe(_static())
    tool = calibrator.Calibrator(data, num_threads=1, qsv_update_func=_widest)
    tool.calibrate(
        {model.signatureDefs[0].signatureKey.decode(): list(job.read_samples())}, manager
    )
    return data, tool.get_model_qsvs()


def _widest(seen: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The default is a moving average, which depends on the samples' order and clips the rest."""
    if not seen:
        return new
    return {"min": np.minimum(seen["min"], new["min"]), "max": np.maximum(seen["max"], new["max"])}

"""Quantize a TFLite model to int8 with AI Edge Quantizer."""

from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import calibrator, qtyping, quantizer, recipe, recipe_manager

from .job import Job, RejectedError, Reply
from .tflite_output import write_model


def convert(job: Job) -> Reply:
    """Write a quantized copy of the job's source."""
    model, ranges = Path(job.source).read_bytes(), None
    if job.quantize == "int8":
        model, ranges = _calibrated(model, job)
    recipes = {"dynamic": recipe.dynamic_wi8_afp32, "int8": _static}
    tool = quantizer.Quantizer(bytearray(model), recipes[job.quantize]())
    result = tool.quantize(ranges, enable_progress_bar=False, enable_progress_report=False)
    # The quantizer puts large weights after the flatbuffer, where TFLite Micro takes them for
    # activations and computes on zeros. Writing it again puts them inside.
    quantized = flatbuffer_utils.read_model_from_bytearray(bytearray(result.quantized_model))
    write_model(quantized, job.output)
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
        raise RejectedError(
            "it has several signatures, and int8 can calibrate only one. Use dynamic."
        )
    paddings = list(_paddings_for_max_pools(model))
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
    ranges = tool.get_model_qsvs()
    for given, filler, padded in paddings:
        ranges[padded.name.decode()] = ranges[filler.name.decode()] = ranges[given.name.decode()]
        minimum = np.array([ranges[given.name.decode()]["min"].min()], np.float32)
        model.buffers[filler.buffer].data = minimum.view(np.uint8)
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model)), ranges


def _paddings_for_max_pools(model: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Yield the input, filler and output of each PADV2 before a max pool. Each gets its own filler.

    The filler is the lowest float, which would stretch the range until all else became one value.
    """
    names = [flatbuffer_utils.opcode_to_name(model, n) for n in range(len(model.operatorCodes))]
    graph = model.subgraphs[0]
    pooled = {op.inputs[0] for op in graph.operators if names[op.opcodeIndex] == "MAX_POOL_2D"}
    for operator in (op for op in graph.operators if names[op.opcodeIndex] == "PADV2"):
        given, sizes, filler = map(int, operator.inputs)
        data = model.buffers[graph.tensors[filler].buffer].data
        graph.tensors[filler].shape, graph.tensors[filler].shapeSignature = [], None
        is_lowest = data is not None and len(data) == 4 and np.frombuffer(data, "f4")[0] < -1e30
        if is_lowest and operator.outputs[0] in pooled:
            padded = graph.tensors[operator.outputs[0]]
            scalar = schema.TensorT([], padded.type, len(model.buffers), padded.name + b"_filler")
            model.buffers.append(schema.BufferT(data))
            graph.tensors.append(scalar)
            operator.inputs = [given, sizes, len(graph.tensors) - 1]
            yield graph.tensors[given], scalar, padded


def _widest(seen: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Merge two ranges. The default, a moving average, depends on the samples' order and clips."""
    if not seen:
        return new
    return {"min": np.minimum(seen["min"], new["min"]), "max": np.maximum(seen["max"], new["max"])}

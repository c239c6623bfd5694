"""Rank a quantized model's layers by their harm. `runners/converters/quantize` has the method."""

from dataclasses import replace
from pathlib import Path

import msgspec

from profiler_cli.core.errors import InputError
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import LayerSensitivity
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.model import Model
from profiler_cli.measure.accuracy.output_kinds import find_mask
from profiler_cli.transform.convert import tools
from profiler_cli.transform.convert.cache import ConversionCache, hash_arrays, hash_files
from profiler_cli.transform.convert.options import ConversionOptions
from profiler_cli.transform.convert.reference_graph import ReferenceGraph, is_quantized
from profiler_cli.transform.convert.source import SourceModel
from profiler_cli.transform.convert.tools import ConverterReply, ConverterTask, run_task


def rank_layers(
    model: Model, quantized: Path, data: ConversionOptions, notify: Notify
) -> tuple[LayerSensitivity, ...]:
    """Return the layers of a float model, the most harmful first. `data` says what to run."""
    if is_quantized(model.graph):
        raise InputError("it is quantized. Name the float model first, and then the quantized one.")
    if (other := read_model(quantized)).format != model.format:
        raise InputError(
            f"it is {model.format} and the quantized model is {other.format}, so their layers "
            "cannot be paired. Convert the float model first."
        )
    if not is_quantized(other.graph):
        raise InputError("the second model has no quantized layer. Name one that has.")
    source = SourceModel.at(model.path.name, model.path, model.format)
    data = replace(data, to=None, runtime=None, quantize=None)
    reference = ReferenceGraph(source, model, None, data).for_verifying()
    samples, names = reference.verification_inputs[0], reference.names
    vendor = "onnxruntime" if model.format == "onnx" else "LiteRT"
    task = ConverterTask("quantize.sensitivity:analyse", vendor, tools.current_python(), {})

    def fill(folder: Path) -> ConverterReply:
        job = {"source": str(model.path), "kind": model.format, "output": str(folder)}
        job |= {"quantized": str(quantized), "mask": find_mask(names) or ""}
        with reference.written(samples, names, folder / "given") as given:
            return run_task(task, job | given, folder / "work", "Ranking the layers", notify)

    inputs = [hash_arrays(dict(zip(names, sample, strict=True))) for sample in samples]
    key = [task.name, task.interpreter.identity(whole=False), source.sha256, inputs]
    cache = ConversionCache(data.fresh, notify)
    _, reply = cache.get([*key, hash_files([quantized])], ConverterReply, fill)
    rows = (row | {"position": n, "samples": reply.samples} for n, row in enumerate(reply.layers))
    layers = msgspec.convert(list(rows), list[LayerSensitivity])
    return tuple(sorted(layers, key=lambda layer: -layer.harm))

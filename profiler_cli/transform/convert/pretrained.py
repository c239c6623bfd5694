"""Export a Transformers or timm model from its weights, with its ecosystem's own exporter.

A causal language model goes through onnxruntime-genai's model builder, whose fused attention and
shared cache are what people deploy. Any other model goes through Optimum or timm, and so does a
language model that the builder does not know.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.core.downloads.packages import ToolEnvironment
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Conversion, Original
from profiler_cli.core.text import as_text
from profiler_cli.graph.decoders.files import model_files, read_json
from profiler_cli.transform.convert import environments, tools
from profiler_cli.transform.convert.cache import ConversionCache
from profiler_cli.transform.convert.options import ConversionOptions
from profiler_cli.transform.convert.source import SourceModel
from profiler_cli.transform.convert.tools import ConverterReply, ConverterTask, run_task

_EXPORT = "export"


@dataclass(frozen=True, slots=True)
class ExportedModel:
    """An ONNX file in the cache, with its other parts, its configs and its tokenizer beside it."""

    path: Path
    conversion: Conversion
    warnings: tuple[str, ...]

    def followed_by(self, later: Conversion | None) -> Conversion:
        """Return the whole conversion, if the export was converted further."""
        first = self.conversion
        if later is None:
            return first
        source = replace(later.source, format=first.source.format, sha256=first.source.sha256)
        source = replace(source, file_bytes=first.source.file_bytes, counted_as="onnx")
        versions, cached = first.tools | later.tools, first.cached and later.cached
        return replace(later, source=source, tools=versions, cached=cached)


def export_pretrained(
    source: SourceModel, variant: ConversionOptions, notify: Notify
) -> ExportedModel:
    """Return the export. Only the model builder quantizes, and only to int4."""
    architectures = read_json(source.path / "config.json").get("architectures")
    cache = ConversionCache(variant.fresh, notify)
    tasks = [_task(environments.OPTIMUM, "optimum", "")]
    if "ForCausalLM" in str(architectures):
        is_int4 = variant.quantize == "int4" and variant.to != "tflite" and not variant.keep_float
        tasks.insert(
            0, _task(environments.MODEL_BUILDER, "model_builder", "int4" if is_int4 else "")
        )
    for task in tasks:

        def fill(folder: Path, task: ConverterTask = task) -> ConverterReply:
            job = {
                "source": str(source.path.absolute()),
                "kind": source.kind,
                "trust": variant.trust,
            }
            progress = f"Exporting {as_text(source.name)} with {task.vendor}"
            output = {"output": str(folder / _EXPORT)}
            return run_task(task, job | output, folder / "work", progress, notify)

        key = [task.name, task.options, task.interpreter.identity(whole=False), source.sha256]
        folder, reply = cache.get([*key, variant.trust], ConverterReply, fill)
        if models := model_files(path.name for path in (folder / _EXPORT).glob("*")):
            original = Original(as_text(source.name), source.kind, source.sha256, source.file_bytes)
            quantize = str(task.options["quantize"]) or None
            conversion = Conversion(
                original, "onnx", quantize, reply.tools, not cache.has_missed, None
            )
            return ExportedModel(folder / _EXPORT / models[0], conversion, tuple(reply.warnings))
    raise DeviceError("Optimum wrote no ONNX file.")


def _task(environment: ToolEnvironment, exporter: str, quantize: str) -> ConverterTask:
    interpreter = tools.isolated_python(environment, base=environments.PYTORCH)
    name = f"from_pretrained:with_{exporter}"
    return ConverterTask(name, environment.title, interpreter, {"quantize": quantize})

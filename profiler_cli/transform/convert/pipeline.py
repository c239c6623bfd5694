"""Convert a source step by step and verify the result, caching each part.

PyTorch goes to TFLite by way of ONNX. litert-torch needs 95 packages, and onnx2tf is there for ONNX
sources anyway. One quantizer then serves every TFLite model, whatever its source.

A source runs for its verification in a second process, after the conversion. Valid inputs, such as
token ids, can then be made from the converted graph, and all variants of a model share one cached
run of the source.

A cache hit must be quick, so whatever needs NumPy is imported only on a miss.
"""

import functools
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.errors import DeviceError, InputError
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Conversion
from profiler_cli.core.text import as_text
from profiler_cli.graph.formats import registry
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import RANDOM_RANGES_KEY, Format, Model
from profiler_cli.transform.convert import tools
from profiler_cli.transform.convert.cache import ConversionCache, hash_arrays, hash_files
from profiler_cli.transform.convert.options import PYTORCH, TENSORFLOW, ConversionOptions
from profiler_cli.transform.convert.result import ConvertedModel, Verification, with_verdict
from profiler_cli.transform.convert.source import SourceModel
from profiler_cli.transform.convert.tools import ConverterReply, ConverterTask, run_task

if TYPE_CHECKING:
    from profiler_cli.transform.convert.reference_graph import ReferenceGraph


@dataclass(frozen=True, slots=True)
class ConversionStep:
    """One tool's part in a conversion."""

    task: ConverterTask
    to: Format
    quantize: str | None = None


@dataclass(frozen=True, slots=True)
class _StepOutput:
    """What the cache keeps beside a step's model."""

    reply: ConverterReply
    sha256: str
    #: The hash of `reply.reads`, as they were.
    code_sha256: str


@dataclass(frozen=True, slots=True)
class _Stage:
    step: ConversionStep
    key: object
    path: Path
    output: _StepOutput


class ConversionPipeline:
    """The conversion of one source to one variant, at one shape."""

    def __init__(
        self,
        source: SourceModel,
        variant: ConversionOptions,
        request: ShapeRequest,
        open_graph: Callable[[], Model],
        notify: Notify,
    ) -> None:
        """`open_graph` gives an ONNX or TFLite source at the requested shapes."""
        self._source, self._variant, self._request = source, variant, request
        self._open_graph, self._notify = open_graph, notify
        self._cache, self._stages = ConversionCache(variant.fresh, notify), list[_Stage]()
        self._content = self._hash_content()

    def run(self) -> ConvertedModel:
        """Return the converted model, whether or not it has passed verification."""
        source, variant = self._source, self._variant
        source.check(variant)
        for step in _route(source.kind, variant, self._request):
            self._stages.append(self._stage(step))
        first, last = self._stages[0], self._stages[-1]
        key = [first.key, first.output.code_sha256, last.output.sha256, self._data_key]
        key += [variant.quantize, tools.current_python().identity(whole=False)]
        _, verified = self._cache.get(["proof", *key], Verification, self._verify)
        versions = {n: v for stage in self._stages for n, v in stage.output.reply.tools.items()}
        sha256 = first.output.code_sha256 if source.kind == "function" else source.sha256
        conversion = Conversion(
            source=replace(verified.source, path=as_text(source.name), sha256=sha256),
            to=last.step.to,
            quantize=variant.quantize,
            tools=versions,
            cached=not self._cache.has_missed,
            proof=with_verdict(verified.proof, variant),
            calibration=as_text(str(variant.calibration)) if variant.calibration else None,
            channels_last=tuple(m.names[0] for m in verified.input_mappings if m.layout == (1, -1)),
        )
        warnings = [warning for stage in self._stages for warning in stage.output.reply.warnings]
        unmatched = dict(verified.unmatched)
        if not source.is_graph:
            for name in self._request.dims:
                unmatched[f"--dim {name}"] = "names no dimension. Use --shape."
        return ConvertedModel(
            last.path,
            conversion,
            verified.input_mappings,
            (*warnings, *verified.warnings),
            unmatched,
        )

    def _stage(self, step: ConversionStep) -> _Stage:
        task, source = step.task, self._source
        key: list[object] = [task.name, task.options]
        key.append(task.interpreter.identity(whole=source.has_own_code and not self._stages))
        if self._stages:
            key.append(self._stages[-1].output.sha256)
        else:
            key += [source.kind, self._content, asdict(self._request) if source.is_graph else None]
        if step.quantize == "int8":
            key.append(self._data_key)
        fill = functools.partial(self._make, step)
        folder, output = self._cache.get(key, _StepOutput, fill)
        path = folder / f"model.{step.to}"
        is_stale = output.code_sha256 != hash_files(map(Path, output.reply.reads))
        if is_stale or not path.exists() or hash_files([path]) != output.sha256:
            self._cache.forget(key)
            folder, output = self._cache.get(key, _StepOutput, fill)
        return _Stage(step, key, path, output)

    def _make(self, step: ConversionStep, folder: Path) -> _StepOutput:
        path, name = folder / f"model.{step.to}", Path(self._source.name).name
        progress = f"Quantizing {name} ({step.quantize})" if step.quantize else f"Converting {name}"
        progress += f" with {step.task.vendor}"
        job, started = self._source_job | {"output": str(path)}, time.time()
        if self._stages or self._source.is_graph:
            upstream = self._stages[-1].path if self._stages else None
            with self._reference.job_for(step.quantize, upstream, folder / "given") as given:
                reply = run_task(step.task, job | given, folder / "work", progress, self._notify)
        else:
            reply = run_task(step.task, job, folder / "work", progress, self._notify)
        edits = (Path(file).stat().st_mtime for file in reply.reads if file.endswith(".py"))
        if self._hash_content() != self._content or any(started < t <= time.time() for t in edits):
            raise InputError("the model changed while being converted. Run the command again.")
        try:
            if (model := read_model(path)).external_files:
                raise InputError("the model is over 2 GB, the limit for one ONNX file.")
        except InputError as error:
            raise DeviceError(f"{step.task.vendor} wrote an unusable model: {error}") from error
        is_random = step.quantize and self._variant.has_random_ranges
        inherits = self._source.is_graph and self._reference.model.has_random_ranges
        if (is_random or inherits) and not model.has_random_ranges:
            note = "Random inputs set the int8 ranges, so this model is good for timing only."
            registry.FORMATS[step.to].add_metadata(path, RANDOM_RANGES_KEY, note)
        return _StepOutput(reply, hash_files([path]), hash_files(map(Path, reply.reads)))

    def _hash_content(self) -> list[str]:
        return [self._source.sha256, hash_files(filter(None, [self._variant.weights]))]

    def _verify(self, folder: Path) -> Verification:
        from profiler_cli.transform.convert.verify import verify_conversion

        reference, first, last = self._reference, self._stages[0], self._stages[-1]
        self._notify(f"Checking the result against {Path(self._source.name).name}", None)
        run_source = None if self._source.is_graph else self._run_source
        is_counted = self._source.is_graph or first is not last
        return verify_conversion(reference, last.path, run_source, is_counted, self._notify)

    def _run_source(self) -> tuple[Path, ConverterReply]:
        """Run a source in its own framework. Its other variants reuse the cached outputs."""
        first, (samples, _) = self._stages[0], self._reference.verification_inputs
        task = first.step.task
        options = {key: value for key, value in task.options.items() if key != "to"}
        vendor = "PyTorch" if self._source.kind in PYTORCH else "TensorFlow"
        task = replace(task, name=task.name.replace(":convert", ":run"), vendor=vendor)

        def fill(folder: Path) -> ConverterReply:
            progress = f"Running {Path(self._source.name).name} in {vendor}"
            with self._reference.written(samples, self._reference.names, folder / "given") as given:
                job = self._source_job | given | {"output": str(folder)}
                return run_task(task, job, folder / "work", progress, self._notify)

        source = first.key
        if vendor == "TensorFlow":
            source = [self._source.sha256, options, task.interpreter.identity(whole=False)[1]]
        named = {
            f"{number} {name}": array
            for number, sample in enumerate(samples)
            for name, array in zip(self._reference.names, sample, strict=True)
        }
        key = ["run", source, first.output.code_sha256, hash_arrays(named)]
        return self._cache.get(key, ConverterReply, fill)

    @functools.cached_property
    def _reference(self) -> "ReferenceGraph":
        from profiler_cli.transform.convert.reference_graph import ReferenceGraph

        if self._source.is_graph:
            return ReferenceGraph(self._source, self._open_graph(), None, self._variant)
        first = self._stages[0]
        model = read_model(first.path)
        return ReferenceGraph(self._source, model, first.output.reply.inputs, self._variant)

    @property
    def _source_job(self) -> dict[str, object]:
        source, weights = self._source, self._variant.weights
        job: dict[str, object] = {"source": os.fspath(source.path), "kind": source.kind}
        return job | {"trust": self._variant.trust, "weights": weights and os.fspath(weights)}

    @functools.cached_property
    def _data_key(self) -> str:
        variant = self._variant
        preprocessing = variant.preprocessing and variant.preprocessing.stated()
        files = variant.calibration and hash_files([variant.calibration])
        return digest(
            [files, variant.pixels, hash_arrays(variant.arrays), *filter(None, [preprocessing])]
        )


def _route(kind: str, variant: ConversionOptions, request: ShapeRequest) -> list[ConversionStep]:
    """List the steps. Quantizing comes last."""
    wanted, steps, reached = variant.format_for(kind), [], kind
    if kind in (*TENSORFLOW, *PYTORCH):
        steps.append(_export(kind, variant, request))
        reached = steps[0].to
    if reached == "onnx" and wanted == "tflite":
        task = ConverterTask(
            "to_tflite:convert", "onnx2tf", tools.isolated_python(tools.ONNX2TF), {}
        )
        steps.append(ConversionStep(task, wanted))
    elif reached != wanted:
        interpreter = tools.with_framework("tensorflow", None, exports_onnx=True)
        task = ConverterTask("to_onnx:convert", "tf2onnx", interpreter, {})
        steps.append(ConversionStep(task, wanted))
    if variant.quantize:
        steps.append(ConversionStep(_quantizer(wanted, variant.quantize), wanted, variant.quantize))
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
    options |= {"input_nodes": variant.input_nodes, "output_nodes": variant.output_nodes}
    interpreter = tools.with_framework("tensorflow", variant.python, exports_onnx=to == "onnx")
    vendor = "tf2onnx" if to == "onnx" else "TensorFlow"
    return ConversionStep(
        ConverterTask("from_tensorflow:convert", vendor, interpreter, options), to
    )


def _quantizer(to: Format, quantize: str) -> ConverterTask:
    options = {"quantize": quantize}
    if to == "onnx":
        interpreter = tools.current_python()
        if quantize == "int4":
            interpreter = replace(interpreter, environment=tools.ONNX_IR)
        return ConverterTask("quantize_onnx:convert", "onnxruntime", interpreter, options)
    if quantize == "int4":
        raise InputError("--quantize int4 is for ONNX. Add --runtime onnxruntime, or use int8.")
    if quantize == "fp16":
        return ConverterTask("halve_tflite:convert", "LiteRT", tools.current_python(), options)
    interpreter = tools.isolated_python(tools.QUANTIZER)
    return ConverterTask("quantize_tflite:convert", tools.QUANTIZER.title, interpreter, options)

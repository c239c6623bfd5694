"""Convert a source step by step and verify the result, caching each part.

A source runs for its verification in a second process, after the conversion. Valid inputs, such as
token ids, can then be made from the converted graph, and all variants of a model share one cached
run of the source.

A cache hit must be quick, so whatever needs NumPy is imported only on a miss.
"""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from profiler_cli.core.downloads.cache import digest
from profiler_cli.core.errors import DeviceError, InputError, listing
from profiler_cli.core.progress import Notify
from profiler_cli.core.record import Conversion
from profiler_cli.core.source_kinds import PYTORCH
from profiler_cli.core.text import as_text
from profiler_cli.graph.formats import registry
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.graph.ir.model import RANDOM_RANGES_KEY, Model
from profiler_cli.transform.convert import tools
from profiler_cli.transform.convert.cache import ConversionCache, hash_arrays, hash_files
from profiler_cli.transform.convert.keep_float import matching_layers
from profiler_cli.transform.convert.options import ConversionOptions
from profiler_cli.transform.convert.result import ConvertedModel, Verification, with_verdict
from profiler_cli.transform.convert.route import ConversionStep, route
from profiler_cli.transform.convert.source import SourceModel
from profiler_cli.transform.convert.tools import ConverterReply, run_task

if TYPE_CHECKING:
    from profiler_cli.transform.convert.reference_graph import ReferenceGraph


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
        for step in route(source.kind, variant, self._request):
            self._stages.append(self._stage(step))
        first, last = self._stages[0], self._stages[-1]
        key = [first.key, first.output.code_sha256, last.output.sha256, self._data_key]
        key += [variant.quantize, variant.carry, variant.defers_proof]
        key += [tools.current_python().identity(whole=False)]
        _, verified = self._cache.get(["proof", *key], Verification, self._verify)
        versions = {n: v for stage in self._stages for n, v in stage.output.reply.tools.items()}
        sha256 = first.output.code_sha256 if source.kind == "function" else source.sha256
        conversion = Conversion(
            source=replace(verified.source, path=as_text(source.name), sha256=sha256),
            to=last.step.to,
            quantize=variant.quantize,
            tools=versions,
            cached=not self._cache.has_missed,
            proof=verified.proof and with_verdict(verified.proof, variant),
            calibration=as_text(str(variant.calibration)) if variant.calibration else None,
            channels_last=tuple(m.names[0] for m in verified.input_mappings if m.layout == (1, -1)),
            calibration_method=variant.calibration_method,
            quantize_ops=variant.quantize_ops,
            scheme=variant.scheme if last.step.to == "onnx" else None,
            keep_float=variant.keep_float,
            only_weighted=variant.is_static and last.output.reply.scope == "weighted",
            float_layers=tuple(last.output.reply.kept_float),
        )
        warnings = [warning for stage in self._stages for warning in stage.output.reply.warnings]
        left = [op for op in verified.float_operators if op not in last.output.reply.kept_types]
        if left and last.output.reply.scope == "all":
            warnings.append(f"The quantizer left {listing(left)} in float32.")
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
            self._float_path,
        )

    @property
    def _float_path(self) -> Path:
        """The last model before any quantizing."""
        converted = [stage.path for stage in self._stages if stage.step.purpose == "convert"]
        return converted[-1] if converted else self._source.path

    def _stage(self, step: ConversionStep) -> _Stage:
        task, source = step.task, self._source
        key: list[object] = [task.name, task.options]
        key.append(task.interpreter.identity(whole=source.has_own_code and not self._stages))
        if self._stages:
            key.append(self._stages[-1].output.sha256)
        else:
            key += [source.kind, self._content, asdict(self._request) if source.is_graph else None]
        if step.purpose == "calibrate":
            key += [self._data_key, self._variant.carry]
        elif step.purpose == "quantize":
            key += [self._variant.keep_float, [stage.key for stage in self._stages[-1:]]]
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
        doing = {"convert": "Converting", "calibrate": "Calibrating", "quantize": "Quantizing"}
        mode = f" ({self._variant.quantize})" if step.purpose == "quantize" else ""
        progress = f"{doing[step.purpose]} {name}{mode} with {step.task.vendor}"
        job, started = self._source_job | {"output": str(path)}, time.time()
        with self._job_for(step, folder) as given:
            reply = run_task(step.task, job | given, folder / "work", progress, self._notify)
        edits = (Path(file).stat().st_mtime for file in reply.reads if file.endswith(".py"))
        if self._hash_content() != self._content or any(started < t <= time.time() for t in edits):
            raise InputError("the model changed while being converted. Run the command again.")
        try:
            if (model := read_model(path)).external_files:
                raise InputError("the model is over 2 GB, the limit for one ONNX file.")
        except InputError as error:
            raise DeviceError(f"{step.task.vendor} wrote an unusable model: {error}") from error
        is_random = step.purpose == "quantize" and self._variant.has_random_ranges
        inherits = self._source.is_graph and self._reference.model.has_random_ranges
        if (is_random or inherits) and not model.has_random_ranges:
            note = "Random inputs set the int8 ranges, so this model is good for timing only."
            registry.FORMATS[step.to].add_metadata(path, RANDOM_RANGES_KEY, note)
        return _StepOutput(reply, hash_files([path]), hash_files(map(Path, reply.reads)))

    @contextlib.contextmanager
    def _job_for(self, step: ConversionStep, folder: Path) -> Iterator[dict[str, object]]:
        """Yield the fields of a step's job that come from the steps before it."""
        if not (self._stages or self._source.is_graph):
            yield {}
            return
        reference = self._reference
        upstream = self._stages[-1].path if self._stages else reference.model.path
        job: dict[str, object] = {"source": str(upstream), "kind": step.to}
        if step.purpose == "convert":
            with reference.with_fixed_shapes() as path:
                yield job | {"source": str(path), "channels_last": reference.channels_first}
        elif step.purpose == "calibrate":
            self._layers_to_keep()  # a misspelt name is found before the slow part
            with reference.calibration_job(upstream, folder / "given") as given:
                yield job | given | {"ranges": str(folder)}
        else:
            if self._variant.is_static:
                job["ranges"] = str(upstream.parent)
                job["carries"] = reference.states(reference.read_converted(upstream).model)
            yield job | {"keep_float": self._layers_to_keep()}

    def _layers_to_keep(self) -> list[str]:
        patterns = self._variant.keep_float
        return matching_layers(read_model(self._float_path), patterns) if patterns else []

    def _hash_content(self) -> list[str]:
        return [self._source.sha256, hash_files(filter(None, [self._variant.weights]))]

    def _verify(self, folder: Path) -> Verification:
        from profiler_cli.transform.convert.verify import verify_conversion

        reference, first, last = self._reference, self._stages[0], self._stages[-1]
        if not self._variant.defers_proof:
            self._notify(f"Checking the result against {Path(self._source.name).name}", None)
        run_source = None if self._source.is_graph else self._run_source
        is_counted = self._source.is_graph or first is not last
        paths = last.path, self._float_path
        return verify_conversion(reference, *paths, run_source, is_counted, self._notify)

    def _run_source(self) -> tuple[Path, ConverterReply]:
        """Run a source in its own framework. Its other variants reuse the cached outputs."""
        first, (samples, _) = self._stages[0], self._reference.verification_inputs
        task = first.step.task
        options = {key: value for key, value in task.options.items() if key not in ("to", "unroll")}
        vendor = "PyTorch" if self._source.kind in PYTORCH else "TensorFlow"
        task = replace(
            task, name=task.name.replace(":convert", ":run"), vendor=vendor, options=options
        )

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

"""ONNX models on onnxruntime."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from . import providers
from .decoder import Decoder
from .hexagon import Hexagon
from .job import Input, Job
from .runtime import UnsupportedError
from .tensors import Array, is_native, read_tensor

# Numbers from TensorProto.DataType, for the types that NumPy lacks.
_ELEMENT_TYPES = {
    "bfloat16": 16,
    "float8e4m3fn": 17,
    "float8e4m3fnuz": 18,
    "float8e5m2": 19,
    "float8e5m2fnuz": 20,
}


def _model_format(model: str) -> str:
    """Detect a model's format from its content. onnxruntime would use the extension."""
    with Path(model).open("rb") as file:
        return "ORT" if file.read(8)[4:] == b"ORTM" else "ONNX"


def _without_keys(output: Any) -> Any:
    """Turn a classifier's list of maps, from each class to its score, into a row for each map."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return np.array([list(scores.values()) for scores in output], np.float32)
    return output


class Engine:
    """An onnxruntime session."""

    name = "onnxruntime"

    def __init__(self, job: Job) -> None:
        # Models are private, and an uploader thread would disturb the timings.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self._ort, self._job = onnxruntime, job
        self.version: str = onnxruntime.__version__
        providers.prepare(onnxruntime, job)
        self._hexagon = Hexagon(onnxruntime, job) if job.accelerator == "qnn" else None
        #: Under `--no-transfer`, what holds the inputs and the last outputs.
        self._binding: Any = None
        self._inputs = {item.name: self._to_input(item, read_tensor(item)) for item in job.inputs}

    def session_options(self, model: str) -> Any:
        """Return a file's options: every graph optimisation, as an application would have."""
        options = self._ort.SessionOptions()
        options.intra_op_num_threads = self._job.threads
        options.inter_op_num_threads = 1
        options.log_severity_level = 3
        options.add_session_config_entry("session.load_model_format", _model_format(model))
        # A memory pattern serves the same shapes again, which only a repeated benchmark has.
        options.enable_mem_pattern = not self._job.feeds
        if self._job.fuse_signed:
            options.add_session_config_entry("session.qdqisint8allowed", "1")
        return options

    def load(self) -> Callable[[], object]:
        """Create the session."""
        self._session = self._open(self._job.model)
        if providers.copies(self._job) in ("outputs", "none"):
            return self._bound()
        names = [output.name for output in self._session.get_outputs()]
        types = (output.type.removeprefix("tensor(") for output in self._session.get_outputs())
        if all(map(is_native, types)):
            return partial(self._session.run, names, self._inputs)
        wrap = self._ort.OrtValue.ortvalue_from_numpy
        values = {
            k: v if isinstance(v, self._ort.OrtValue) else wrap(v) for k, v in self._inputs.items()
        }
        return partial(self._session.run_with_ort_values, names, values)

    def load_decoder(self) -> Decoder:
        """Create the sessions of a model that generates."""
        job = self._job
        paths = {"decoder": job.model, "first": job.first_decoder, "encoder": job.encoder}
        sessions = {part: self._open(path) for part, path in paths.items() if path}
        self._session = sessions["decoder"]
        return Decoder(self._ort, job, sessions, self._inputs)

    def finish(self) -> dict[str, object]:
        """Report the nodes that each provider took, and its precision."""
        facts = providers.facts(self._session, self._job)
        return facts | self._hexagon.facts(self._session) if self._hexagon else facts

    def outputs(self) -> list[Array]:
        """Read the bound outputs, or else run once more, since the timed call keeps nothing."""
        if self._binding is not None:  # a CUDA graph's replay writes nowhere else
            return list(map(_without_keys, self._binding.copy_outputs_to_cpu()))
        return list(map(_without_keys, self._session.run(None, self._inputs)))

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Run on other inputs."""
        pairs = zip(self._job.inputs, arrays, strict=True)
        self._inputs = {item.name: self._to_input(item, array) for item, array in pairs}
        self._binding = None
        return self.outputs()

    def _open(self, model: str) -> Any:
        if self._hexagon:
            return self._hexagon.open_session(model, self.session_options(model))
        return providers.open_session(self._ort, self._job, model, self.session_options(model))

    def _bound(self) -> Callable[[], object]:
        """Copy the inputs to the device now, and leave the outputs there if that can be done."""
        if any(item.dtype == "string" for item in self._job.inputs):
            raise UnsupportedError("Strings cannot be kept on a GPU. Leave --no-transfer out.")
        session, binding = self._session, self._session.io_binding()
        for name, value in self._inputs.items():
            is_wrapped = isinstance(value, self._ort.OrtValue)
            (binding.bind_ortvalue_input if is_wrapped else binding.bind_cpu_input)(name, value)
        for output in session.get_outputs():
            binding.bind_output(output.name, *providers.output_memory(self._job))
        binding.synchronize_inputs()
        self._binding = binding

        def infer() -> None:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return infer

    def _to_input(self, item: Input, array: Array) -> Any:
        if is_native(item.dtype):
            return array
        return self._ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
            array, _ELEMENT_TYPES[item.dtype]
        )

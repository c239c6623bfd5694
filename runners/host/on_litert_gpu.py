"""TFLite models on LiteRT's GPU accelerator, which only its CompiledModel API offers."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .job import Job
from .runtime import UnsupportedError, placement_facts
from .tensors import Array, read_tensor
from .tflite_file import litert_can_open, node_count

_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}
# float16 has 10 bits after the point, so it rounds this to 1.
_JUST_OVER_ONE = np.float32(1 + 2**-13)


class Engine:
    """A compiled model that leaves to the CPU what the GPU cannot take."""

    name = "litert"

    def __init__(self, job: Job) -> None:
        import ai_edge_litert
        from ai_edge_litert import compiled_model

        self._litert, self._job = compiled_model, job
        self.version: str = ai_edge_litert.__version__
        self._arrays = [read_tensor(item) for item in job.inputs]
        self._content = b""
        self._gpu_options = _gpu_options(compiled_model.GpuOptions, job)

    def load(self) -> Callable[[], object]:
        """Compile the model, and make its buffers."""
        job, kinds = self._job, self._litert.HardwareAccelerator
        options = self._options(kinds.GPU | kinds.CPU)
        model = self._model = self._compile(options)
        signature = 0 if job.signature is None else model.get_signature_index(job.signature)
        key, names = model.get_signature_by_index(signature), [item.name for item in job.inputs]
        self._order = list(
            range(len(names)) if job.signature is None else map(names.index, key["inputs"])
        )
        arrays = [self._arrays[position] for position in self._order]
        declared = model.get_input_tensor_details(key["key"])
        for index, (name, array) in enumerate(zip(key["inputs"], arrays, strict=True)):
            if tuple(declared[name]["shape"]) != array.shape:
                model.resize_input_tensor(index, array.shape, signature, strict=False)

        self._inputs = model.create_input_buffers(signature)
        outputs = model.create_output_buffers(signature)
        self._submit = partial(model.run_by_index, signature, self._inputs, outputs)
        details = [buffer.get_tensor_details() for buffer in outputs]
        self._outputs = [
            (b, d["shape"], np.dtype(d["dtype"]).type)
            for b, d in zip(outputs, details, strict=True)
        ]

        def infer() -> None:
            if job.transfer:
                self._copy_in(self._arrays)
            self._submit()
            self.outputs()  # the GPU call returns before the work ends, so read the outputs

        self._copy_in(self._arrays)
        return infer

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Run on other inputs."""
        self._copy_in(arrays)
        self._submit()
        return self.outputs()

    def outputs(self) -> list[Array]:
        """Copy the last inference's outputs."""
        return [
            np.asarray(buffer.read(math.prod(shape), kind), kind).reshape(shape)
            for buffer, shape, kind in self._outputs
        ]

    def finish(self) -> dict[str, object]:
        """Find the delegation and the precision by experiment, since LiteRT reports neither."""
        self._model.close()
        del self._inputs, self._outputs, self._submit
        facts: dict[str, object] = {"copies": "both" if self._job.transfer else "outputs"}
        options = self._options(self._litert.HardwareAccelerator.GPU)
        try:  # a model compiles for the GPU alone only if every node fits
            self._compile(options).close()
        except RuntimeError:
            facts["nodes_on_cpu"] = "some"
        else:
            facts |= placement_facts({"gpu": node_count(self._job.model, self._job.signature)}, [])
        return facts | {"precision": self._precision(options)}

    def _copy_in(self, arrays: Sequence[Array]) -> None:
        for buffer, position in zip(self._inputs, self._order, strict=True):
            buffer.write(arrays[position])

    def _compile(self, options: object) -> Any:
        path, compiled = self._job.model, self._litert.CompiledModel
        if litert_can_open(path):
            return compiled.from_file(path, options=options)
        self._content = self._content or Path(path).read_bytes()  # the library points into it
        return compiled.from_buffer(self._content, options=options)

    def _options(self, hardware: Any) -> Any:
        cpu_options = self._litert.CpuOptions(num_threads=self._job.threads)
        return self._litert.Options(hardware, cpu_options, self._gpu_options)

    def _precision(self, options: Any) -> str:
        """Find the precision by running one number, since LiteRT uses float16 where it can."""
        model = self._litert.CompiledModel.from_buffer(_one_relu(), options=options)
        inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
        inputs[0].write(np.full((1, 4), _JUST_OVER_ONE))
        model.run_by_index(0, inputs, outputs)
        return "float32" if outputs[0].read(4, np.float32)[0] == _JUST_OVER_ONE else "float16"


def _gpu_options(kind: Any, job: Job) -> Any:
    known = [field.name for field in dataclasses.fields(kind)]
    for key, value in job.options:
        if key not in known or value.lower() not in _BOOLEANS:
            raise UnsupportedError(
                f"The GPU accelerator does not take {key}={value}. It takes true or false for "
                f"{', '.join(known)}."
            )
    return kind(**{key: _BOOLEANS[value.lower()] for key, value in job.options})


def _one_relu() -> bytes:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    relu = schema.BuiltinOperator.RELU
    tensors = [schema.TensorT(shape=[1, 4], name=name) for name in ("x", "y")]
    graph = schema.SubGraphT(tensors, [0], [1], [schema.OperatorT(0, [0], [1])])
    model = schema.ModelT(3, [schema.OperatorCodeT(relu, None, 1, relu)], [graph])
    model.buffers = [schema.BufferT()]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())

"""TFLite models on LiteRT's interpreter."""

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from .job import Job
from .runtime import UnsupportedError, placement_facts
from .tensors import Array, read_tensor
from .tflite_file import litert_can_open


class Engine:
    """An interpreter with its default delegate, XNNPACK, after an external one if there is any."""

    name = "litert"

    def __init__(self, job: Job) -> None:
        self._module, self._job = importlib.import_module("ai_edge_litert.interpreter"), job
        self.version: str = importlib.import_module("ai_edge_litert").__version__
        self._arrays = [read_tensor(item) for item in job.inputs]

    def load(self) -> Callable[[], object]:
        """Open the model and copy the inputs in, where they stay for every inference."""
        job, kinds = self._job, self._module.OpResolverType
        content = None if litert_can_open(job.model) else Path(job.model).read_bytes()
        self._interpreter = self._module.Interpreter(
            model_path=None if content else job.model,
            model_content=content,
            experimental_delegates=[self._load_delegate(job.delegate)] if job.delegate else None,
            num_threads=job.threads,
            experimental_op_resolver_type=kinds.BUILTIN_REF
            if job.reference_kernels
            else kinds.AUTO,
        )
        # XNNPACK's turn comes when tensors are allocated, so these are the external delegate's.
        self._operators = self._interpreter._get_ops_details() if job.delegate else []
        # The public way to run a signature resizes, allocates and copies on every call.
        native = self._interpreter._interpreter
        if job.signature is None:
            self._subgraph, inputs = 0, native.InputIndices().tolist()
        else:
            self._subgraph = native.GetSubgraphIndexFromSignature(job.signature)
            signature = native.GetSignatureDefs()[job.signature]
            inputs = [signature["inputs"][item.name] for item in job.inputs]
            self._outputs = list(signature["outputs"].values())
        if self._subgraph == 0:
            self._outputs = native.OutputIndices().tolist()

        for index, array in zip(inputs, self._arrays, strict=True):
            if tuple(native.TensorSize(index, self._subgraph)) != array.shape:
                native.ResizeInputTensor(
                    index, np.array(array.shape, np.int32), False, self._subgraph
                )
        native.AllocateTensors(self._subgraph)
        self._inputs = inputs
        self._copy_in(self._arrays)
        self._invoke: Callable[[], object] = (
            partial(native.Invoke, self._subgraph) if self._subgraph else self._interpreter.invoke
        )
        return self._invoke

    def finish(self) -> dict[str, object]:
        """Report the nodes that an external delegate took. Only the main subgraph is visible."""
        if not self._job.delegate or self._subgraph:
            return {}
        nodes = [op for op in self._operators if op["op_name"] != "DELEGATE"]
        writers = {tensor: op for op in nodes for tensor in op["outputs"]}
        taken = set()
        for part in self._operators[len(nodes) :]:
            pending = list(part["outputs"])
            while pending:
                tensor = pending.pop()
                writer = None if tensor in part["inputs"] else writers.get(tensor)
                if writer and writer["index"] not in taken:
                    taken.add(writer["index"])
                    pending += list(writer["inputs"])
        get_name = self._interpreter._interpreter.TensorName
        on_cpu = [
            f"{get_name(int(op['outputs'][0]), 0) if len(op['outputs']) else ''} ({op['op_name']})"
            for op in nodes
            if op["index"] not in taken
        ]
        return placement_facts({"delegate": len(taken)}, on_cpu)

    def outputs(self) -> list[Array]:
        """Copy the last inference's outputs."""
        native = self._interpreter._interpreter
        return [native.GetTensor(index, self._subgraph) for index in self._outputs]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Run on other inputs."""
        self._copy_in(arrays)
        self._invoke()
        return self.outputs()

    def _copy_in(self, arrays: Sequence[Array]) -> None:
        for index, array in zip(self._inputs, arrays, strict=True):
            self._interpreter._interpreter.SetTensor(index, array, self._subgraph)

    def _load_delegate(self, path: str) -> object:
        try:
            return self._module.load_delegate(path, dict(self._job.options))
        except (OSError, AttributeError, ValueError) as error:
            raise UnsupportedError(f"The delegate cannot be loaded: {error}") from error

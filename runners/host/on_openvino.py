"""ONNX and TFLite models on OpenVINO's CPU, GPU and NPU plug-ins."""

import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from .job import Job
from .runtime import UnsupportedError, placement_facts
from .tensors import Array, is_native, read_tensor
from .tflite_file import has_variables, is_tflite, signature_subgraph

_MATRIX_LAYERS = ("convolution", "fullyconnected", "matmul", "gemm", "rnn", "lstm")
_NO_WORK = ("Parameter", "Constant", "Result")
_PRECISIONS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "u8": "int8", "i8": "int8"}


def import_openvino() -> Any:
    """Import OpenVINO without its converter, whose import sends an event to Intel."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    return openvino


def adapters() -> list[dict[str, object]]:
    """List the GPUs and NPUs that OpenVINO can use."""
    core, found = import_openvino().Core(), []
    for device in core.available_devices:
        api, _, number = device.partition(".")
        if api not in ("GPU", "NPU"):
            continue
        adapter = {"api": api, "name": core.get_property(device, "FULL_DEVICE_NAME")}
        if api == "GPU" and "intel" not in adapter["name"].lower():
            continue  # it lists every OpenCL device, but its kernels are for Intel's
        adapter["index"] = int(number or 0) if api == "GPU" else 0
        kind = str(core.get_property(device, "DEVICE_TYPE")).lower()
        adapter["kind"] = "discrete" if "discrete" in kind else "integrated"
        if api == "NPU":
            adapter["driver"] = str(core.get_property(device, "NPU_DRIVER_VERSION"))
        found.append(adapter)
    return found


class Engine:
    """A compiled model with one request, tuned for latency."""

    name = "openvino"

    def __init__(self, job: Job) -> None:
        self._ov, self._job = import_openvino(), job
        self.version: str = self._ov.__version__.partition("-")[0]
        self._core = self._ov.Core()
        self._device = job.accelerator.upper() + (f".{job.adapter}" if job.adapter else "")
        self._core.get_versions(self._device)  # it loads the plug-in, which is not the model's cost
        self._tensors = [self._tensor(read_tensor(item), item.dtype) for item in job.inputs]
        self._is_tflite = is_tflite(job.model)
        if self._is_tflite and has_variables(job.model):
            raise UnsupportedError("TFLite models with variable tensors are not supported.")
        if signature_subgraph(job.model, job.signature):
            raise UnsupportedError("Only the first signature of a TFLite file can run.")

    def properties(self) -> dict[str, Any]:
        """Return what the model is compiled with."""
        threads = {"INFERENCE_NUM_THREADS": self._job.threads} if self._device == "CPU" else {}
        return {"PERFORMANCE_HINT": "LATENCY", **threads, **dict(self._job.options)}

    def load(self) -> Callable[[], object]:
        """Read the model and compile it at the inputs' shapes."""
        model = self._read()
        positions = {item.name: position for position, item in enumerate(self._job.inputs)}
        self._order = list(range(len(self._tensors)))
        if not self._is_tflite:
            self._order = [positions[min(port.names & positions.keys())] for port in model.inputs]
        tensors = [self._tensors[position] for position in self._order]
        model.reshape({index: list(tensor.shape) for index, tensor in enumerate(tensors)})
        self._opcount = sum(node.get_type_name() not in _NO_WORK for node in model.get_ops())
        self._compiled = self._core.compile_model(model, self._device, self.properties())
        self._request = self._compiled.create_infer_request()
        self._request.set_input_tensors(dict(enumerate(tensors)))
        if self._copies() == "outputs":
            self._move_to_device(tensors)
        return partial(self._request.infer, share_outputs=True, decode_strings=False)

    def outputs(self) -> list[Array]:
        """Copy the last inference's outputs."""
        return [tensor.data.copy() for tensor in self._request.output_tensors]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Run on other inputs."""
        tensors = [self._tensor(arrays[n], self._job.inputs[n].dtype) for n in self._order]
        self._request.set_input_tensors(dict(enumerate(tensors)))
        self._request.infer(share_outputs=True, decode_strings=False)
        return self.outputs()

    def finish(self) -> dict[str, object]:
        """Report the precision and the memory. One plug-in takes the whole model, or none of it."""
        layers = [op.get_rt_info() for op in self._compiled.get_runtime_model().get_ops()]
        used = Counter(
            _PRECISIONS.get(info["runtimePrecision"].astype(str))
            for info in layers
            if "runtimePrecision" in info
            and any(kind in info["layerType"].astype(str).lower() for kind in _MATRIX_LAYERS)
        )
        hint = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        precision = "+".join(kind for kind, _ in used.most_common() if kind)
        # The NPU's plug-in shows no kernels, and its hint says nothing of a quantized model.
        hinted = None if self._job.accelerator == "npu" else _PRECISIONS.get(hint)
        facts: dict[str, object] = {"precision": precision or hinted}
        if self._device == "CPU":
            return facts | {"threads_used": self._compiled.get_property("INFERENCE_NUM_THREADS")}
        if self._job.accelerator == "gpu":
            pools = self._core.get_property(self._device, "GPU_MEMORY_STATISTICS")
            facts["peak_device_bytes"] = pools.get("usm_device", 0) + pools.get("cl_mem", 0) or None
        taken = {self._job.accelerator: self._opcount}
        return facts | placement_facts(taken, []) | {"copies": self._copies()}

    def _read(self) -> Any:
        path = self._job.model
        if self._is_tflite and not path.endswith(".tflite"):  # OpenVINO goes by the extension
            with tempfile.TemporaryDirectory(prefix="mprof-") as folder:
                copy = Path(folder, "model.tflite")
                copy.write_bytes(Path(path).read_bytes())
                self._core.set_property({"ENABLE_MMAP": False})
                return self._core.read_model(copy)
        return self._core.read_model(path)

    def _tensor(self, array: Array, dtype: str) -> Any:
        if is_native(dtype):
            return self._ov.Tensor(array.astype(str) if dtype == "string" else array)
        if dtype != "bfloat16":
            raise UnsupportedError(f"Inputs of type {dtype} are not supported.")
        return self._ov.Tensor(array, self._ov.Shape(array.shape), self._ov.Type.bf16)

    def _copies(self) -> str:
        return "outputs" if self._job.accelerator == "gpu" and not self._job.transfer else "both"

    def _move_to_device(self, tensors: list[Any]) -> None:
        context = self._core.get_default_context(self._device)
        for port, tensor in zip(self._compiled.inputs, tensors, strict=True):
            remote = context.create_tensor(tensor.element_type, tensor.shape, {})
            remote.copy_from(tensor)
            self._request.set_tensor(port.any_name, remote)

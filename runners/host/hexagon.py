"""Qualcomm's emulator of the Hexagon NPU, through onnxruntime's QNN plug-in."""

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .job import Input, Job
from .runtime import UnsupportedError, node_label

PROVIDER = "QNNExecutionProvider"
_REJECTED_LATE = re.compile(r"Node '(.*?)(?:_token_\d+)?' OpType:(\w+) .* NHWC format", re.S)


class Hexagon:
    """Opens a session on the emulator, and keeps what the plug-in says while it does."""

    def __init__(self, ort: Any, job: Job) -> None:
        import onnxruntime_qnn as plugin

        self._ort, self._job, self._plugin = ort, job, plugin
        self._reasons: dict[str, str] = {}
        self._fixed: list[str] = []
        ort.register_execution_provider_library(PROVIDER, plugin.get_library_path())

    def open_session(self, path: str, options: Any) -> Any:
        """Compile the model at its inputs' shapes, for the chip in the job's options."""
        if options.get_session_config_entry("session.load_model_format") == "ORT":
            raise UnsupportedError(
                "An .ort file is tuned to the CPU. Name the ONNX file behind it."
            )
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(Path(path).parent)
        )
        model, self._fixed = _prepared(path, self._job.inputs)
        devices = [each for each in self._ort.get_ep_devices() if each.ep_name == PROVIDER]
        with tempfile.TemporaryDirectory(dir=self._job.outputs) as folder:
            own = {
                "backend_path": self._plugin.get_qnn_htp_path(),
                "enable_framework_op_trace": "1",
                "framework_op_trace_dir": folder,
            }
            options.add_provider_for_devices(devices[:1], dict(self._job.options) | own)
            session = self._compile(model, options)
            self._reasons = _read_reasons(Path(folder))
        if PROVIDER not in session.get_providers():
            raise UnsupportedError(f"{PROVIDER} did not start.")
        return session

    def facts(self, session: Any) -> dict[str, object]:
        """Report the partitions, why nodes were left out, and the dimensions that were fixed."""
        parts = session.get_provider_graph_assignment_info()
        left = (node for part in parts if part.ep_name != PROVIDER for node in part.get_nodes())
        labels = (node_label(node.name, node.op_type) for node in left)
        reasons = (f"{quote(n)}={quote(self._reasons[n])}" for n in labels if n in self._reasons)
        return {
            "driver": f"QNN {self._plugin.build_and_package_info.qnn_version}",
            "partitions": sum(part.ep_name == PROVIDER for part in parts),
            "cpu_reasons": " ".join(reasons),
            "fixed_dims": " ".join(map(quote, self._fixed)) or None,
        }

    def _compile(self, model: bytes, options: Any) -> Any:
        try:
            return self._ort.InferenceSession(model, options, enable_fallback=0)
        except Exception as error:  # onnxruntime's errors have no common base
            if not (found := _REJECTED_LATE.search(str(error))):
                raise
            raise UnsupportedError(
                f"QNN rejects the types, shapes or attributes of {node_label(*found.groups())}, "
                "and does so too late for the CPU to take the node. Change or replace it."
            ) from error


def _prepared(path: str, inputs: Sequence[Input]) -> tuple[bytes, list[str]]:
    """Fix the inputs' shapes, since QNN takes no others, and name each node that has no name.

    Return the model, and the dimensions that it had left open.
    """
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    shapes, fixed = {item.name: item.shape for item in inputs}, {}
    for tensor in model.graph.input:
        if tensor.name not in shapes or not tensor.type.HasField("tensor_type"):
            continue
        dims = tensor.type.tensor_type.shape.dim
        for axis, size in enumerate(shapes[tensor.name]):
            dim = dims[axis] if axis < len(dims) else dims.add()
            if not dim.HasField("dim_value") or dim.dim_value != size:
                fixed[dim.dim_param or f"{tensor.name}[{axis}]"] = dim.dim_value = size
    taken = {node.name for node in model.graph.node}
    for node in model.graph.node:
        name = next(filter(None, node.output), "")
        if not node.name and name not in taken:
            node.name = name
    return model.SerializeToString(), [f"{name}={size}" for name, size in fixed.items()]


def _read_reasons(folder: Path) -> dict[str, str]:
    """Return the plug-in's reason for each node that it declined, from its trace."""
    traces = (json.loads(path.read_bytes()) for path in folder.glob("*.json"))
    return {
        node_label(node["node_name"], node["op_type"]): node["reason"]
        for trace in traces
        for node in trace.get("unsupported_nodes", ())
        if node.get("reason")
    }

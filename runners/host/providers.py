"""onnxruntime's execution providers: how to enable each one, and what it then did."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from . import hexagon
from .job import Job
from .nvidia import has_tf32
from .runtime import UnsupportedError, node_label, placement_facts
from .tensorrt_libraries import load_tensorrt

_CPU = "CPUExecutionProvider"
_YES = ("1", "true")


@dataclass(frozen=True)
class _Provider:
    name: str
    #: The copies that remain under `--no-transfer`, and the memory that the outputs then go to.
    min_copies: str = "both"
    memory: str = "cpu"
    defaults: Mapping[str, str] = field(default_factory=dict)


_PROVIDERS = {
    "cpu": _Provider(_CPU),
    "cuda": _Provider("CUDAExecutionProvider", "none", "cuda"),
    "tensorrt": _Provider("TensorrtExecutionProvider", "none", "cuda"),
    "directml": _Provider("DmlExecutionProvider", "none", "dml"),
    # Its `synchronize_outputs` returns at once, so only reading an output shows that work is done.
    "webgpu": _Provider("WebGpuExecutionProvider", "outputs"),
    "qnn": _Provider(hexagon.PROVIDER),
    "coreml": _Provider(
        "CoreMLExecutionProvider",
        defaults={"ModelFormat": "MLProgram", "MLComputeUnits": "CPUAndGPU"},
    ),
}
_NUMBERED = ("cuda", "tensorrt", "directml")
#: DirectML looks at these only when it gets no `device_id`.
_PICKS_AN_ADAPTER = ("performance_preference", "device_filter")
_TENSORRT_TYPES = {
    "trt_int8_enable": "int8",
    "trt_fp16_enable": "float16",
    "trt_bf16_enable": "bfloat16",
}


def prepare(ort: Any, job: Job) -> None:
    """Load a provider's libraries, which is no part of loading a model."""
    if job.accelerator in ("cuda", "tensorrt"):
        ort.preload_dlls()  # CUDA and cuDNN, where pip has installed them
        if job.accelerator == "tensorrt":
            load_tensorrt(ort)
    elif (
        job.accelerator == "webgpu"
        and "WebGpuExecutionProvider" not in ort.get_available_providers()
    ):
        register_webgpu(ort)


def register_webgpu(ort: Any) -> None:
    """Add the WebGPU plug-in."""
    import onnxruntime_ep_webgpu as plugin

    # The plug-in is offered only if the system lists a card, which a container with a GPU may not
    # do. It picks its adapter by itself either way, so the host has checked the adapters.
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())


def open_session(ort: Any, job: Job, model: str, options: Any) -> Any:
    """Create a session on the job's provider, without onnxruntime's fallback to the CPU."""
    provider = _PROVIDERS[job.accelerator]
    chosen = _chosen(job)
    _check_cuda_graph(job)
    if job.accelerator != "cpu":
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if job.accelerator == "directml":
        if ignored := [key for key, _ in job.options if key in _PICKS_AN_ADAPTER]:
            raise UnsupportedError(f"DirectML would ignore {ignored[0]}. Use --device gpu:NUMBER.")
        options.enable_mem_pattern = False  # it does not support them
    if job.accelerator == "webgpu" and (plugged := _plugged_in(ort, provider.name)):
        options.add_provider_for_devices(plugged[:1], chosen.pop(0)[1])
        chosen.clear()
    session = ort.InferenceSession(model, options, providers=chosen or None, enable_fallback=0)
    if provider.name not in session.get_providers():
        raise UnsupportedError(f"{provider.name} did not start.")
    return session


def copies(job: Job) -> str:
    """Return which copies between the CPU and the device are part of the timings."""
    return "both" if job.transfer else _PROVIDERS[job.accelerator].min_copies


def output_memory(job: Job) -> tuple[str, int]:
    """Return where bound outputs go."""
    memory = _PROVIDERS[job.accelerator].memory
    return memory, job.adapter if memory == "cuda" else 0


def facts(session: Any, job: Job) -> dict[str, object]:
    """Report which provider took which nodes, and the precision that float32 ran in."""
    if job.accelerator == "cpu":
        return {}
    short_names = {provider.name: name for name, provider in _PROVIDERS.items()}
    taken: Counter[str] = Counter({job.accelerator: 0})
    on_cpu: list[str] = []
    for part in session.get_provider_graph_assignment_info():
        if part.ep_name == _CPU:
            on_cpu += (node_label(n.name, n.op_type) for n in part.get_nodes())
        else:
            taken[short_names.get(part.ep_name, part.ep_name)] += len(part.get_nodes())
    reported = {"copies": copies(job), "float32_as": _float32_as(session, job)}
    return placement_facts(taken, on_cpu) | reported


def _check_cuda_graph(job: Job) -> None:
    """Reject what a CUDA graph gets wrong. A replay ignores its call's inputs, and runs no node."""
    key = next((k for k, v in job.options if "cuda_graph" in k and v.lower() in _YES), None)
    if key is None:
        return
    if job.feeds or job.sets:
        what = "generate" if job.feeds else "run on your data"
        raise UnsupportedError(
            f"A CUDA graph replays its first inputs, so it cannot {what}. Leave {key} out."
        )
    if job.profile:
        raise UnsupportedError(f"A CUDA graph runs as a whole, with no operators. Leave {key} out.")
    if job.transfer:
        raise UnsupportedError("A CUDA graph needs tensors that stay put. Add --no-transfer.")


def _chosen(job: Job) -> list[tuple[str, dict[str, str]]]:
    provider = _PROVIDERS[job.accelerator]
    place = {"device_id": str(job.adapter)} if job.accelerator in _NUMBERED else {}
    chosen = [(provider.name, {**provider.defaults, **dict(job.options), **place})]
    if job.accelerator == "tensorrt":
        # CUDA takes the nodes that TensorRT lacks, and the options that are not TensorRT's.
        trt_options = chosen[0][1]
        rest = {key: trt_options.pop(key) for key, _ in job.options if not key.startswith("trt_")}
        chosen.append((_PROVIDERS["cuda"].name, rest | place))
    return chosen


def _float32_as(session: Any, job: Job) -> str | None:
    if job.accelerator not in ("cuda", "tensorrt"):
        # These may lower the precision, without reporting it.
        return None if job.accelerator in ("coreml", "qnn") else "float32"
    options = session.get_provider_options()[_PROVIDERS[job.accelerator].name]
    lower = [kind for key, kind in _TENSORRT_TYPES.items() if options.get(key, "").lower() in _YES]
    allowed = options.get("use_tf32", "1").lower() in _YES
    allowed = allowed and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return "+".join([*lower, "tf32" if allowed and has_tf32(job.adapter) else "float32"])


def _plugged_in(ort: Any, name: str) -> list[Any]:
    return [
        d for d in ort.get_ep_devices() if d.ep_name == name and "library_path" in d.ep_metadata
    ]

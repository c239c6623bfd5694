"""Probe one API or runtime for this machine's accelerators, and print the result as JSON.

This is a separate program because a graphics driver may crash or hang the process that loads it.
"""

import contextlib
import importlib
import io
import json
import os
import sys
from collections.abc import Callable

from .channel import Channel
from .nvidia import cuda_gpus, driver_cuda_major
from .runtime import describe
from .tensorrt_libraries import load_tensorrt
from .vulkan import vulkan_gpus

_Found = dict[str, object]
_CUDA = "CUDAExecutionProvider"
_CONVOLUTION = """<ir_version: 8, opset_import: ["": 17]>
g (float[1,1,2,2] x) => (float[1,1,1,1] y) { y = Conv(x, x) }"""


def _onnxruntime() -> _Found:
    import onnxruntime as ort

    from .providers import register_webgpu

    providers, found = ort.get_available_providers(), []
    with contextlib.suppress(ImportError):
        register_webgpu(ort)
        providers.append("WebGpuExecutionProvider")
    for ep_device in ort.get_ep_devices():
        if ep_device.device.type == ort.OrtHardwareDeviceType.GPU:
            facts = ep_device.device.metadata
            found.append(
                {
                    "api": ep_device.ep_name,
                    "index": int(facts.get("DxgiAdapterNumber", 0)),
                    "name": facts.get("Description"),
                    "kind": "discrete" if facts.get("Discrete") == "1" else "integrated",
                }
            )
    cuda = ort.cuda_version.partition(".")[0]  # empty in a build without CUDA
    return {"providers": providers, "adapters": found, "cuda_major": int(cuda) if cuda else None}


def _tensorrt() -> _Found:
    import onnxruntime as ort

    ort.preload_dlls()
    return {"version": load_tensorrt(ort)}


def _cuda_inference() -> _Found:
    """Run a convolution. onnxruntime lists CUDA even where cuBLAS or cuDNN is missing."""
    import numpy as np
    import onnx.parser
    import onnxruntime as ort

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ort.preload_dlls()  # prints a line for each library that it cannot load
    model = onnx.parser.parse_model(_CONVOLUTION).SerializeToString()
    try:
        session = ort.InferenceSession(model, providers=[_CUDA], enable_fallback=0)
        session.run(None, {"x": np.ones((1, 1, 2, 2), np.float32)})
    except Exception as error:  # onnxruntime's errors have no common base
        return {"reason": describe(error)}
    if _CUDA in session.get_providers():
        return {}
    return {"reason": printed.getvalue().partition("\n")[0] or f"{_CUDA} did not start"}


_PROBES: dict[str, Callable[[], _Found]] = {
    "cuda": lambda: {"adapters": cuda_gpus(), "cuda_major": driver_cuda_major()},
    "cuda-inference": _cuda_inference,
    "tensorrt": _tensorrt,
    "vulkan": lambda: {"adapters": vulkan_gpus()},
    "onnxruntime": _onnxruntime,
}


def _probe(name: str) -> _Found:
    """Run a probe. Any other name is a runtime's, whose module lists its usable adapters."""
    if name in _PROBES:
        return _PROBES[name]()
    return {"adapters": importlib.import_module(f".on_{name}", __package__).adapters()}


if __name__ == "__main__":
    channel = Channel.take_standard_output()
    try:
        channel.send(json.dumps(_probe(sys.argv[1])))
    except Exception as error:  # the reason for a failure is the answer
        channel.send(json.dumps({"reason": str(error)}))
    os._exit(0)

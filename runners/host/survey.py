"""Probe one API or runtime for this machine's accelerators, and print the result as JSON.

This is a separate program because a graphics driver may crash or hang the process that loads it.
"""

import contextlib
import importlib
import json
import os
import sys
from collections.abc import Callable

from .channel import Channel
from .nvidia import cuda_gpus
from .vulkan import vulkan_gpus

_Found = dict[str, object]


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
    return {"providers": providers, "adapters": found}


_PROBES: dict[str, Callable[[], _Found]] = {
    "cuda": lambda: {"adapters": cuda_gpus()},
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

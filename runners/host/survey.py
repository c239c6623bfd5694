"""Print, as JSON, what one way of looking finds of this machine's accelerators.

It is a program of its own because a graphics driver may crash or hang whoever loads it.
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
    for each in ort.get_ep_devices():
        if each.device.type == ort.OrtHardwareDeviceType.GPU:
            facts = each.device.metadata
            found.append(
                {
                    "api": each.ep_name,
                    "index": int(facts.get("DxgiAdapterNumber", 0)),
                    "name": facts.get("Description"),
                    "kind": "discrete" if facts.get("Discrete") == "1" else "integrated",
                }
            )
    return {"providers": providers, "adapters": found}


_WAYS: dict[str, Callable[[], _Found]] = {
    "cuda": lambda: {"adapters": cuda_gpus()},
    "vulkan": lambda: {"adapters": vulkan_gpus()},
    "onnxruntime": _onnxruntime,
}


def _survey(way: str) -> _Found:
    """Any other name is that of a runtime, whose module lists the adapters that it can use."""
    if way in _WAYS:
        return _WAYS[way]()
    return {"adapters": importlib.import_module(f".on_{way}", __package__).adapters()}


if __name__ == "__main__":
    channel = Channel.take_standard_output()
    try:
        channel.send(json.dumps(_survey(sys.argv[1])))
    except Exception as error:  # whatever keeps it from looking is the answer
        channel.send(json.dumps({"lack": str(error)}))
    os._exit(0)

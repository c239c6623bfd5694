"""The runtimes that can run a model: one row for each. docs/extending.md says how to add one."""

from typing import NamedTuple


class Runtime(NamedTuple):
    """What the code outside a runtime's own runner and profile reader knows about it."""

    #: As `--runtime` and the record spell it.
    name: str
    title: str
    #: Its import name. Several packages may provide that, as onnxruntime-gpu does.
    module: str
    #: The formats that it loads. A model in another format is converted to the first.
    formats: tuple[str, ...]
    #: The extra of mprof that installs it. Without one it is a format's default, on phones too.
    extra: str | None = None
    #: Whether `--provider-option` applies on the CPU too, and whether it takes `--delegate`.
    has_cpu_options: bool = False
    has_delegates: bool = False


RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        Runtime("onnxruntime", "onnxruntime", "onnxruntime", ("onnx",)),
        Runtime("litert", "LiteRT", "ai_edge_litert", ("tflite",), has_delegates=True),
        Runtime(
            "openvino", "OpenVINO", "openvino", ("onnx", "tflite"), "openvino", has_cpu_options=True
        ),
    )
}
DEFAULT_RUNTIMES = tuple(name for name, runtime in RUNTIMES.items() if not runtime.extra)
#: Reports name these, since a model's format does not imply them.
OPTIONAL_RUNTIMES = tuple(name for name, runtime in RUNTIMES.items() if runtime.extra)
#: The runtime of GGUF files. It has no row, since only its own programs run it.
LLAMA_CPP = "llama.cpp"

"""The runtimes that can run a model: one row for each. To add one, see docs/guides/extending.md."""

from importlib.util import find_spec
from typing import NamedTuple

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.hosts import Builds, this_host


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
    #: Where it has wheels. The markers in pyproject.toml leave it out elsewhere.
    builds: Builds = Builds()


RUNTIMES = {
    runtime.name: runtime
    for runtime in (
        Runtime(
            "onnxruntime",
            "onnxruntime",
            "onnxruntime",
            ("onnx",),
            builds=Builds((3, 14), old_macs_python=(3, 13)),
        ),
        Runtime(
            "litert",
            "LiteRT",
            "ai_edge_litert",
            ("tflite",),
            has_delegates=True,
            builds=Builds((3, 14), intel_mac=False),
        ),
        Runtime(
            "openvino",
            "OpenVINO",
            "openvino",
            ("onnx", "tflite"),
            "openvino",
            has_cpu_options=True,
            builds=Builds(intel_mac=False, windows_arm=False),
        ),
    )
}
DEFAULT_RUNTIMES = tuple(name for name, runtime in RUNTIMES.items() if not runtime.extra)
#: Reports name these, since a model's format does not imply them.
OPTIONAL_RUNTIMES = tuple(name for name, runtime in RUNTIMES.items() if runtime.extra)
#: The runtime of GGUF files. It has no row, since only its own programs run it.
LLAMA_CPP = "llama.cpp"


class MissingRuntimeError(DeviceError):
    """A runtime is not installed on this machine."""


def why_missing(name: str) -> str | None:
    """Return why a runtime is not installed and how to get it, or None if it is installed."""
    runtime = RUNTIMES[name]
    if find_spec(runtime.module):
        return None
    how = f"pip install {runtime.module.replace('_', '-')}"
    if runtime.extra:
        how = f'pip install ".[{runtime.extra}]" in mprof\'s folder'
    unbuilt = runtime.builds.missing_for(this_host(), runtime.title)
    return unbuilt or f"{runtime.title} is not installed: run {how}."


def require_runtime(name: str, purpose: str) -> None:
    """Raise MissingRuntimeError unless a runtime is installed. `purpose` is what needs it."""
    if reason := why_missing(name):
        raise MissingRuntimeError(f"{purpose} needs a runtime on this machine, but {reason}")

"""Find the accelerators of this machine that each runtime can use, and choose the best.

They are probed in a separate process (runners/host/survey.py), because a graphics driver can crash
or hang the process that loads it.
"""

import functools
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from profiler_cli.core.paths import RUNNERS
from profiler_cli.devices.driver import Adapter, MissingBackendError
from profiler_cli.devices.local import machine
from profiler_cli.devices.local.machine import runner_environment
from profiler_cli.devices.local.nvidia_requirements import cuda_problem, dotted, tensorrt_problem

CUDA_PACKAGE = "onnxruntime-gpu[cuda,cudnn]"
_PROBE_TIMEOUT_S = 60
_RANKS = {"discrete": 0, "integrated": 1, "other": 2, "software": 3}
_PROVIDERS = {
    "cuda": ("CUDAExecutionProvider", CUDA_PACKAGE),
    "tensorrt": ("TensorrtExecutionProvider", CUDA_PACKAGE),
    "directml": ("DmlExecutionProvider", "onnxruntime-directml"),
}
_WEBGPU = "WebGpuExecutionProvider"
#: Takes the user's index, if any, and returns an adapter or raises _UnavailableError.
_Finder = Callable[[int | None], Adapter]
# TensorRT is used only on request: it needs its own libraries, and takes minutes to compile.
_BEST_FIRST = {
    "linux": ["cuda", "webgpu"],
    "win32": ["cuda", "directml", "webgpu"],
    "darwin": ["coreml", "webgpu"],
}


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """What probing one API or runtime found."""

    adapters: tuple[Adapter, ...] = ()
    #: onnxruntime's execution providers.
    providers: tuple[str, ...] = ()
    #: The major version of CUDA that the driver supports, or that onnxruntime is built for.
    cuda_major: int | None = None
    #: TensorRT's version.
    version: tuple[int, ...] = ()
    #: Why the probe failed, as a clause.
    reason: str | None = None


def probe(api_name: str) -> ProbeResult:
    """Probe an API or a runtime. The result is cached until the environment variables change."""
    return _probe(api_name, frozenset(runner_environment().items()))


@functools.cache
def _probe(api_name: str, environment: frozenset[tuple[str, str]]) -> ProbeResult:

    try:
        finished = subprocess.run(
            [sys.executable, "-m", "host.survey", api_name],
            cwd=RUNNERS,
            env=dict(environment),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_TIMEOUT_S,
        )
        return msgspec.json.decode(finished.stdout.partition(b"@mprof ")[2], type=ProbeResult)
    except subprocess.TimeoutExpired:
        return ProbeResult(reason=f"{api_name} gave no answer in {_PROBE_TIMEOUT_S} s")
    except msgspec.DecodeError:
        return ProbeResult(reason=f"{api_name} crashed when it was asked for its devices")


class _UnavailableError(Exception):
    """An accelerator cannot be used. The message is the reason, as a clause."""


class IncompatibleBackendError(MissingBackendError):
    """An accelerator is installed but does not suit the driver or the card. No other is tried."""


def choose_accelerator(
    runtime: str, wanted: str, index: int | None, allow_software: bool
) -> tuple[str, Adapter]:
    """Return the named accelerator, or for `gpu` the best, or raise MissingBackendError."""
    if not (finders := ACCELERATORS.get(runtime)):
        raise MissingBackendError(f"{runtime} runs only on the CPU.")
    names = [wanted] if wanted in finders else _BEST_FIRST.get(sys.platform, _BEST_FIRST["linux"])
    reasons = []
    for name in names:
        try:
            adapter = finders[name](index)
            if adapter.kind == "software" and not allow_software:
                raise _UnavailableError(software_rejection(adapter.name))
        except _UnavailableError as reason:
            reasons.append(f". For {name}, {reason}" if len(names) > 1 else f": {reason}")
        else:
            return name, adapter
    what = {"gpu": "a GPU", "npu": "an NPU"}.get(wanted, wanted)
    what = what if index is None else f"{wanted}:{index}"
    raise MissingBackendError(f"{runtime} cannot use {what} on this machine{''.join(reasons)}.")


def software_rejection(name: str | None) -> str:
    """Say, as a clause, why a software adapter is not used."""
    return f"the only adapter is {name}, which is software (add --allow-software-gpu to use it)"


def _cuda(index: int | None, provider: str = "cuda") -> Adapter:
    found = probe("cuda")
    adapter = _by_index(found.adapters, index or 0, found.reason or "NVIDIA's driver finds no GPU")
    _require_provider(provider)
    if found.cuda_major and (built_for := probe("onnxruntime").cuda_major):
        _reject(provider, cuda_problem(adapter, found.cuda_major, built_for))
    return adapter


def _tensorrt(index: int | None) -> Adapter:
    adapter, found = _cuda(index, "tensorrt"), probe("tensorrt")
    _reject("tensorrt", found.reason or tensorrt_problem(adapter, found.version))
    software = filter(None, (adapter.driver, f"TensorRT {dotted(found.version)}"))
    return replace(adapter, driver=", ".join(software))


def _reject(accelerator: str, problem: str | None) -> None:
    if problem:
        message = f"onnxruntime cannot use {accelerator} on this machine: {problem}."
        raise IncompatibleBackendError(message)


def _directml(index: int | None) -> Adapter:
    if sys.platform != "win32":
        raise _UnavailableError("DirectML needs Windows")
    _require_provider("directml")
    return _by_index(_seen_by_onnxruntime(_PROVIDERS["directml"][0]), index, "Windows lists no GPU")


def _coreml(index: int | None) -> Adapter:
    if "CoreMLExecutionProvider" not in probe("onnxruntime").providers:
        raise _UnavailableError("Core ML needs macOS")
    return _by_index([_apple_gpu()], index, "")


def _onnxruntime_webgpu(index: int | None) -> Adapter:
    if _WEBGPU not in (found := probe("onnxruntime")).providers:
        raise _UnavailableError(found.reason or missing_extra("the WebGPU plug-in", "gpu"))
    if sys.platform == "win32" and not index:
        return _webgpu_choice(_seen_by_onnxruntime(_WEBGPU), "Windows lists no GPU")
    return _webgpu(index)


def _webgpu(index: int | None) -> Adapter:
    if index:
        raise _UnavailableError("WebGPU picks the fastest adapter by itself, and accepts no index")
    if sys.platform == "linux":
        found = probe("vulkan")
        return _webgpu_choice(found.adapters, found.reason or "Vulkan finds no GPU")
    # On other systems, LiteRT's log names the adapter and says whether it is software.
    return _apple_gpu() if sys.platform == "darwin" else Adapter()


def _openvino(api: str, index: int | None) -> Adapter:
    found = probe("openvino")
    reason = found.reason or f"it finds no Intel {api}, or no driver for one"
    return _by_index([adapter for adapter in found.adapters if adapter.api == api], index, reason)


def _by_index(adapters: Sequence[Adapter], index: int | None, reason: str) -> Adapter:
    """Return the adapter that has an index, or with no index the best kind of adapter."""
    if not adapters:
        raise _UnavailableError(reason)
    for adapter in sorted(adapters, key=lambda adapter: _RANKS[adapter.kind]):
        if index in (None, adapter.index):
            return adapter
    raise _UnavailableError(f"it has only {', '.join(f'{a.index} ({a.name})' for a in adapters)}")


def _webgpu_choice(adapters: Sequence[Adapter], reason: str) -> Adapter:
    """Return the adapter that WebGPU picks: the best kind. A tie is named "A or B"."""
    best = _by_index(adapters, None, reason)
    tied = [adapter for adapter in adapters if adapter.kind == best.kind]
    if len(tied) == 1:
        return best
    names = " or ".join(dict.fromkeys(str(adapter.name) for adapter in tied))
    return Adapter(names, best.driver if names == best.name else None, best.kind)


def _require_provider(accelerator: str) -> None:
    provider, package = _PROVIDERS[accelerator]
    if provider not in (found := probe("onnxruntime")).providers:
        remedy = f'run pip uninstall onnxruntime, then pip install "{package}"'
        raise _UnavailableError(found.reason or f"this onnxruntime is built without it: {remedy}")


def _seen_by_onnxruntime(provider: str) -> list[Adapter]:
    return [adapter for adapter in probe("onnxruntime").adapters if adapter.api == provider]


def _apple_gpu() -> Adapter:
    chip = machine.cpu_model() or ""
    return Adapter(chip, kind="integrated") if chip.startswith("Apple") else Adapter()


def missing_extra(what: str, extra: str) -> str:
    """Say, as a clause, how to install one of mprof's extras."""
    return f'{what} is not installed: run pip install ".[{extra}]" in mprof\'s folder'


#: For each runtime, how to find the adapter of each of its accelerators.
ACCELERATORS: dict[str, dict[str, _Finder]] = {
    "onnxruntime": {
        "cuda": _cuda,
        "tensorrt": _tensorrt,
        "directml": _directml,
        "coreml": _coreml,
        "webgpu": _onnxruntime_webgpu,
    },
    "litert": {"gpu": _webgpu},
    "openvino": {"gpu": partial(_openvino, "GPU"), "npu": partial(_openvino, "NPU")},
}

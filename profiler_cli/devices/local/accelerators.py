"""Which of this machine's accelerators each runtime can use, and which is the best."""

import functools
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from profiler_cli.core.paths import RUNNERS
from profiler_cli.devices.driver import Adapter, MissingBackendError
from profiler_cli.devices.local import machine
from profiler_cli.devices.local.machine import runner_environment

_PATIENCE_S = 60


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """What one way of looking finds."""

    adapters: tuple[Adapter, ...] = ()
    #: onnxruntime's execution providers.
    providers: tuple[str, ...] = ()
    #: Why it could not look, as a clause.
    lack: str | None = None


def probe(way: str) -> ProbeResult:
    """Look, once for as long as the environment that the drivers read stays the same."""
    environment = runner_environment()
    return _survey(way, frozenset(environment.items()))


@functools.cache
def _survey(way: str, environment: frozenset[tuple[str, str]]) -> ProbeResult:
    import msgspec

    try:
        finished = subprocess.run(
            [sys.executable, "-m", "host.survey", way],
            cwd=RUNNERS,
            env=dict(environment),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_S,
        )
        return msgspec.json.decode(finished.stdout.partition(b"@mprof ")[2], type=ProbeResult)
    except subprocess.TimeoutExpired:
        return ProbeResult(lack=f"{way} gave no answer in {_PATIENCE_S} s")
    except msgspec.DecodeError:
        return ProbeResult(lack=f"{way} crashed when it was asked for its devices")


_RANKS = {"discrete": 0, "integrated": 1, "other": 2, "software": 3}
_PROVIDERS = {
    "cuda": ("CUDAExecutionProvider", "onnxruntime-gpu[cuda,cudnn]"),
    "tensorrt": ("TensorrtExecutionProvider", "onnxruntime-gpu[cuda,cudnn]"),
    "directml": ("DmlExecutionProvider", "onnxruntime-directml"),
}
_WEBGPU = "WebGpuExecutionProvider"
#: Given the number that the user has chosen, if any, it returns an adapter or raises _LackError.
_Finder = Callable[[int | None], Adapter]


class _LackError(Exception):
    """Its message is a clause."""


def choose_accelerator(
    runtime: str, wanted: str, index: int | None, allow_software: bool
) -> tuple[str, Adapter]:
    """Return the named accelerator, or for `gpu` the best, or raise MissingBackendError."""
    if not (finders := ACCELERATORS.get(runtime)):
        raise MissingBackendError(f"{runtime} runs only on the CPU.")
    names = [wanted] if wanted in finders else _BEST_FIRST.get(sys.platform, _BEST_FIRST["linux"])
    lacks = []
    for name in names:
        try:
            adapter = finders[name](index)
            if adapter.kind == "software" and not allow_software:
                raise _LackError(software_rejection(adapter.name))
        except _LackError as lack:
            lacks.append(f". For {name}, {lack}" if len(names) > 1 else f": {lack}")
        else:
            return name, adapter
    what = {"gpu": "a GPU", "npu": "an NPU"}.get(wanted, wanted)
    what = what if index is None else f"{wanted}:{index}"
    raise MissingBackendError(f"{runtime} cannot use {what} on this machine{''.join(lacks)}.")


def software_rejection(name: str | None) -> str:
    """Say, as a clause, why an adapter is not used."""
    return f"the only adapter is {name}, which is software (--allow-software-gpu takes it)"


def _nvidia(provider: str, index: int | None) -> Adapter:
    found = probe("cuda")
    adapter = _numbered(found.adapters, index or 0, found.lack or "NVIDIA's driver finds no GPU")
    _require(provider)
    return adapter


def _directml(index: int | None) -> Adapter:
    if sys.platform != "win32":
        raise _LackError("DirectML needs Windows")
    _require("directml")
    return _numbered(_seen_by_onnxruntime(_PROVIDERS["directml"][0]), index, "Windows lists no GPU")


def _coreml(index: int | None) -> Adapter:
    if "CoreMLExecutionProvider" not in probe("onnxruntime").providers:
        raise _LackError("Core ML needs macOS")
    return _numbered([_apple_gpu()], index, "")


def _onnxruntime_webgpu(index: int | None) -> Adapter:
    if _WEBGPU not in probe("onnxruntime").providers:
        raise _LackError(probe("onnxruntime").lack or missing_extra("the WebGPU plug-in", "gpu"))
    if sys.platform == "win32" and not index:
        return _favourite(_seen_by_onnxruntime(_WEBGPU), "Windows lists no GPU")
    return _webgpu(index)


def _webgpu(index: int | None) -> Adapter:
    if index:
        raise _LackError("WebGPU picks the fastest adapter by itself, and takes no number")
    if sys.platform == "linux":
        found = probe("vulkan")
        return _favourite(found.adapters, found.lack or "Vulkan finds no GPU")
    # Elsewhere LiteRT's log names the adapter, and tells if it is software.
    return _apple_gpu() if sys.platform == "darwin" else Adapter()


def _openvino(api: str, index: int | None) -> Adapter:
    found = probe("openvino")
    lack = found.lack or f"it finds no Intel {api}, or no driver for one"
    return _numbered([each for each in found.adapters if each.api == api], index, lack)


def _numbered(adapters: Sequence[Adapter], index: int | None, lack: str) -> Adapter:
    if not adapters:
        raise _LackError(lack)
    for adapter in sorted(adapters, key=lambda each: _RANKS[each.kind]):
        if index in (None, adapter.index):
            return adapter
    raise _LackError(f"it has only {', '.join(f'{a.index} ({a.name})' for a in adapters)}")


def _favourite(adapters: Sequence[Adapter], lack: str) -> Adapter:
    """Return what WebGPU picks, which is the best kind. Of several, nothing tells which it is."""
    best = _numbered(adapters, None, lack)
    equals = [each for each in adapters if each.kind == best.kind]
    if len(equals) == 1:
        return best
    names = " or ".join(dict.fromkeys(str(each.name) for each in equals))
    return Adapter(names, best.driver if names == best.name else None, best.kind)


def _require(accelerator: str) -> None:
    provider, package = _PROVIDERS[accelerator]
    if provider not in (found := probe("onnxruntime")).providers:
        remedy = f'pip uninstall onnxruntime, then pip install "{package}"'
        raise _LackError(found.lack or f"this onnxruntime is built without it: run {remedy}")


def _seen_by_onnxruntime(provider: str) -> list[Adapter]:
    return [each for each in probe("onnxruntime").adapters if each.api == provider]


def _apple_gpu() -> Adapter:
    chip = machine.cpu_model() or ""
    return Adapter(chip, kind="integrated") if chip.startswith("Apple") else Adapter()


def missing_extra(what: str, extra: str) -> str:
    """Say, as a clause, how to install one of mprof's extras."""
    return f'{what} is not installed: run pip install ".[{extra}]" in mprof\'s folder'


#: The accelerators that have an adapter, by runtime.
ACCELERATORS: dict[str, dict[str, _Finder]] = {
    "onnxruntime": {
        "cuda": partial(_nvidia, "cuda"),
        "tensorrt": partial(_nvidia, "tensorrt"),
        "directml": _directml,
        "coreml": _coreml,
        "webgpu": _onnxruntime_webgpu,
    },
    "litert": {"gpu": _webgpu},
    "openvino": {"gpu": partial(_openvino, "GPU"), "npu": partial(_openvino, "NPU")},
}
# TensorRT is never chosen unasked: it needs libraries of its own, and takes minutes to compile.
_BEST_FIRST = {
    "linux": ["cuda", "webgpu"],
    "win32": ["cuda", "directml", "webgpu"],
    "darwin": ["coreml", "webgpu"],
}

"""The runtimes and vendor tools for a remote device: the user's builds, or pinned downloads."""

import platform as host
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from profiler_cli.analysis.hardware.device_files import DeviceFile
from profiler_cli.core.downloads.cache import DownloadError, sha256_of
from profiler_cli.core.downloads.files import Download, fetch, maven_archive, unpack
from profiler_cli.core.downloads.packages import Wheel, install
from profiler_cli.core.errors import DeviceError
from profiler_cli.core.progress import Notify
from profiler_cli.devices.remote.agent_build import ARM32, ARM64, Platform, require_abi
from profiler_cli.devices.vendor_tools.llama_release import RELEASE, released_program

ONNXRUNTIME_VERSION = "1.32.0"
LITERT_VERSION = "2.1.6"
_BENCHMARK_MODEL_VERSION = "2.3.1"  # not every release of LiteRT has one

_ELF = b"\x7fELF"
_ONNXRUNTIME = "com.microsoft.onnxruntime", "onnxruntime-android", ONNXRUNTIME_VERSION
_ONNXRUNTIME_SHA256 = "8e8dbb412ed4939675a157702f0c1e3621b436a645af7f7244536ac20bfad628"
_LITERT_SITE = "https://storage.googleapis.com/litert/binaries"
_LITERT_GPU = "libLiteRtClGlAccelerator.so"
# Neither vendor publishes SHA-256 hashes. These are the ones that public build scripts pin.
_LITERT_SHA256 = {
    "2.1.6/android_arm64/libLiteRt.so": "35e34acfb76722868b0fe6bccab9d4432ac3f9fe95e7f29d2d6c030b66052369",  # noqa: E501
    "2.1.6/android_arm64/libLiteRtClGlAccelerator.so": "7e25f90235193554424fb21599c4276dbc5c50eb80769fab6071ce105ca98880",  # noqa: E501
    "2.1.6/android_x86_64/libLiteRt.so": "aa1530ba8b37b537d37139760716d183d2d7dc1f7781791ddf1d071c73eca535",  # noqa: E501
    "2.1.6/android_x86_64/libLiteRtClGlAccelerator.so": "bf74fef00a60639a63444da7d4d2d107dd91a3fa047d4076cb06e98305ca3648",  # noqa: E501
    "2.3.1/android_arm64/benchmark_model": "a2b7f496ac3c18c25265821572f74810fde24e19efe9e91e4f0373825844eb11",  # noqa: E501
    "2.3.1/android_x86_64/benchmark_model": "83ba46fef17dd46f1e594989066fe1989b0f8c2dc77f0fc316c86821e4bc2942",  # noqa: E501
}
_INTERPRETER_BENCHMARK = Download(
    "tflite-benchmark_model-nightly-android_arm64",
    "https://storage.googleapis.com/tensorflow-nightly-public/prod/tensorflow/release/lite/tools/"
    "nightly/latest/android_aarch64_benchmark_model",
    magic=_ELF,
)
_WHEELS = {
    "onnxruntime": ("onnxruntime", ONNXRUNTIME_VERSION, "onnxruntime/capi/libonnxruntime.so.*"),
    "litert": ("ai-edge-litert", LITERT_VERSION, "ai_edge_litert/libLiteRt.so"),
}


@dataclass(frozen=True, slots=True)
class RuntimeFiles:
    """A library or a program, followed by the files that must lie beside it."""

    files: tuple[Path, ...]
    #: The start of the file's hash, if its version is unknown.
    version: str

    @property
    def by_name(self) -> Mapping[str, Path]:
        """The files, by their names on the device."""
        return {path.name: path for path in self.files}


@dataclass(frozen=True, slots=True)
class RuntimeLibraries:
    """Finds the runtime libraries and vendor tools for one device."""

    device: str
    platform: Platform
    entry: DeviceFile | None
    notify: Notify

    def user_build(self, name: str) -> RuntimeFiles | None:
        """Return the user's own build of a library or a tool, if the device file names one."""
        if not self.entry or name not in self.entry.copies:
            return None
        main, *others = map(Path, self.entry.copies[name])
        if main.suffix.lower() == ".aar":
            main = self._from_archive(main)
        require_abi(main, self.platform, self.device)
        return _unversioned(main, *others)

    def runtime(self, name: str, with_gpu: bool) -> RuntimeFiles:
        """Return the library of `onnxruntime` or `litert`."""
        if copy := self.user_build(name):
            return copy
        try:
            if self.platform.system == "linux":
                return self._from_wheel(name, with_gpu)
            if name == "onnxruntime":
                archive = fetch(maven_archive(*_ONNXRUNTIME, _ONNXRUNTIME_SHA256), self.notify)
                return RuntimeFiles((self._from_archive(archive),), ONNXRUNTIME_VERSION)
            files = ("libLiteRt.so", _LITERT_GPU) if with_gpu else ("libLiteRt.so",)
            paths = tuple(self._litert_file(LITERT_VERSION, file) for file in files)
            return RuntimeFiles(paths, LITERT_VERSION)
        except DownloadError as error:
            raise DownloadError(f"{error} Or {_local_copy_advice('libraries', name)}") from error

    def benchmark_model(self, needs_interpreter: bool) -> RuntimeFiles:
        """Fetch LiteRT's program, or the older Interpreter's, which has more flags."""
        advice = _local_copy_advice("programs", "benchmark_model")
        processor = self.platform.processor
        published = processor == ARM64 if needs_interpreter else processor != ARM32
        if self.platform.system != "android" or not published:
            raise DeviceError(f"mprof has no benchmark_model for {self.platform.name}, so {advice}")
        try:
            if needs_interpreter:
                return _unversioned(fetch(_INTERPRETER_BENCHMARK, self.notify))
            program = self._litert_file(_BENCHMARK_MODEL_VERSION, "benchmark_model")
        except DownloadError as error:
            raise DownloadError(f"{error} Or {advice}") from error
        return RuntimeFiles((program,), _BENCHMARK_MODEL_VERSION)

    def llama_program(self, name: str) -> RuntimeFiles:
        """Return one of llama.cpp's programs, with its libraries."""
        if copy := self.user_build(name):
            return copy
        system, machine = self.platform.system, self.platform.processor.machine
        try:
            program = released_program(name, system, machine, self.notify)
        except DownloadError as error:
            raise DownloadError(f"{error} Or {_local_copy_advice('programs', name)}") from error
        return RuntimeFiles((program, *sorted(program.parent.glob("lib*.so*"))), RELEASE)

    def _from_archive(self, archive: Path) -> Path:
        return unpack(archive, f"jni/{self.platform.processor.abi}/libonnxruntime.so", self.notify)

    def _litert_file(self, version: str, file: str) -> Path:
        relative = f"{version}/{self.platform.processor.litert_folder}/{file}"
        name, url = f"litert-{relative.replace('/', '-')}", f"{_LITERT_SITE}/{relative}"
        return fetch(Download(name, url, _LITERT_SHA256.get(relative), _ELF), self.notify)

    def _from_wheel(self, name: str, with_gpu: bool) -> RuntimeFiles:
        """Take a Linux board's libraries from a wheel: the installed one, if it matches."""
        project, version, pattern = _WHEELS[name]
        machine = self.platform.processor.machine
        if self.platform.processor == ARM32:
            raise DownloadError(
                f"{self.device} runs 32-bit Linux, for which {project} is not published. Install "
                "a 64-bit system."
            )
        found = []
        if sys.platform == "linux" and host.machine() == machine:
            for package in metadata.distributions(name=project):
                if found := list(Path(str(package.locate_file(""))).glob(pattern)):
                    version = package.version
                    break
        if not found:
            wheel = Wheel(project, version, "70 MB", machine)
            found = list(install(wheel, self.notify).glob(pattern))
        if not found:
            raise DownloadError(f"The {project} wheel for {machine} holds no C library.")
        accelerators = found[0].parent.glob("libLiteRt*Accelerator.so") if with_gpu else ()
        return RuntimeFiles((found[0], *accelerators), version)


def _unversioned(*files: Path) -> RuntimeFiles:
    return RuntimeFiles(files, f"sha256:{sha256_of(files[0])[:12]}")


def _local_copy_advice(section: str, name: str) -> str:
    return f'name a local copy in the device file, as "{section}: {{{name}: FILE}}".'

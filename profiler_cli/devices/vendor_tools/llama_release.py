"""llama.cpp's own builds, for a machine or a phone that has none."""

from pathlib import Path

from profiler_cli.core.downloads.cache import DownloadError
from profiler_cli.core.downloads.files import Download, fetch, unpack_all
from profiler_cli.core.progress import Notify

RELEASE = "b9870"
_SITE = f"https://github.com/ggml-org/llama.cpp/releases/download/{RELEASE}"
#: Each build's archive and its SHA-256, by system and processor.
_BUILDS = {
    ("android", "aarch64"): ("android-arm64.tar.gz", "f9f8e6207ba97b6d34c98e6877c8beba23d462f08a73ace59ffb2ff5d134d26c"),  # noqa: E501
    ("linux", "aarch64"): ("ubuntu-arm64.tar.gz", "227564dead2145adf388d8fe3edbee8aeeea61e53cb151d03375661885ad8b1b"),  # noqa: E501
    ("linux", "x86_64"): ("ubuntu-x64.tar.gz", "16897263ccd016dd76c72a4d9b6ee27f975dae19bf652b4855b37dffbe7d4df1"),  # noqa: E501
    ("darwin", "arm64"): ("macos-arm64.tar.gz", "9384fc29bfad58a665a617f3c5e490d5ab9f1f5506383b011d912f1bcc92804a"),  # noqa: E501
    ("darwin", "x86_64"): ("macos-x64.tar.gz", "8f12b275bec2083caa13643471bd86083549659f48b2d1fad72c61e84bd5ee59"),  # noqa: E501
    ("win32", "arm64"): ("win-cpu-arm64.zip", "97b77bfbfd1889da5485552d0103f1e73a13b9ec4dfe924bf6d98543d225dab1"),  # noqa: E501
    ("win32", "amd64"): ("win-cpu-x64.zip", "71be86e7af277e9503847c6050948ecd943d5e34b941e178a8af0c161b2d9a9e"),  # noqa: E501
}  # fmt: skip


def released_program(name: str, system: str, machine: str, notify: Notify) -> Path:
    """Return a program of the pinned release, which has its libraries beside it."""
    if (system, machine) not in _BUILDS:
        raise DownloadError(f"llama.cpp publishes no build for {system} on {machine}.")
    build, sha256 = _BUILDS[system, machine]
    file = f"llama-{RELEASE}-bin-{build}"
    archive = fetch(Download(file.partition(".")[0], f"{_SITE}/{file}", sha256), notify)
    found = (path for path in unpack_all(archive, notify).rglob(f"{name}*") if path.stem == name)
    if program := next(found, None):
        return program
    raise DownloadError(f"{file} holds no {name}.")

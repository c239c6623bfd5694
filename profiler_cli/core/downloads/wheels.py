"""Have pip choose and fetch wheels, and unpack them into a folder.

`pip install --target` would unpack into a deep temporary folder first, and would keep the C
headers. Either takes TensorFlow's files past the 260 characters that Windows allows a path.
"""

import os
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import installer
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelContentElement, WheelFile
from installer.utils import SCHEME_NAMES, get_launcher_kind

from profiler_cli.core.downloads.cache import DownloadError
from profiler_cli.core.downloads.children import run_logged, temporary_files_in

#: C headers and test data, which have the longest paths and which nothing reads, and bytecode.
_UNUSED = re.compile(r"(tensorflow|torch)/include/|onnx/backend/test/data/|.*__pycache__/")


def download_wheels(
    title: str, words: Sequence[str], python: str, scratch: Path, tick: Callable[[], None]
) -> None:
    """Put the wheels that suit an interpreter in `scratch`, or raise DownloadError."""

    def run(*command: str) -> None:
        log = scratch / "pip.log"
        if run_logged(command, log, temporary_files_in(scratch) | {"PYTHONUTF8": "1"}, tick):
            cause = _explain(log.read_text("utf-8", errors="replace"))
            raise DownloadError(f"Cannot install {title}: {cause}")

    with_pip = sys.executable
    if not find_spec("pip"):  # as in the environments of uv and pipx
        run(with_pip, "-m", "venv", str(scratch / "pip"))
        with_pip = str(scratch / "pip" / ("Scripts" if os.name == "nt" else "bin") / "python")
    target = [] if python == sys.executable else [f"--python={python}"]
    flags = (f"--dest={scratch}", "--only-binary=:all:", "--no-input", "--quiet")
    run(with_pip, "-m", "pip", *target, "download", *flags, *words)


def unpack_wheels(scratch: Path, folder: Path, tick: Callable[[], None]) -> None:
    """Install the wheels of `scratch` so that `folder` can go on Python's path."""
    places = dict.fromkeys(SCHEME_NAMES, str(folder)) | {"scripts": str(scratch / "scripts")}
    for path in sorted(scratch.glob("*.whl")):
        tick()
        destination = SchemeDictionaryDestination(
            places, sys.executable, get_launcher_kind(), overwrite_existing=True
        )
        with zipfile.ZipFile(path) as archive:
            installer.install(_UsedFiles(archive), destination, {})
        path.unlink()


class _UsedFiles(WheelFile):
    def get_contents(self) -> Iterator[WheelContentElement]:
        return (file for file in super().get_contents() if not _UNUSED.match(file[0][0]))


def _explain(log: str) -> str:
    if "SSLCertVerificationError" in log:
        return (
            "pip does not trust the index's certificate. If a proxy inspects your traffic, name "
            "its root certificate in PIP_CERT."
        )
    if "Retrying (" in log:  # pip ends by saying that there is no such package
        return "pip cannot reach its index. Check the network, HTTPS_PROXY and PIP_INDEX_URL."
    lines = log.strip().splitlines()
    errors = [line for line in lines if line.startswith("ERROR")] or lines or ["pip failed"]
    return f"{errors[-1].removeprefix('ERROR: ').rstrip('.')}."

"""mprof on a Python for Windows, with the Windows wheels, under Wine."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bootstrap import WINDOWS, WINE
from tests.support.public import ROOT

# Wine 8's own C runtimes lack functions that the wheels call. The programs are turned off since
# they would hold a command's pipes open after its end.
_OVERRIDES = (
    "ucrtbase,msvcp140,vcruntime140,vcruntime140_1=n,b;"
    "mscoree,mshtml,winemenubuilder.exe,winedbg.exe,explorer.exe,rpcss.exe="
)
# Wine 8 lacks a function with which pyserial lists ports. This machine has none.
_NO_SERIAL_PORTS = (
    "import sys, types; "
    "sys.modules['serial.tools.list_ports_windows'] = types.SimpleNamespace(comports=list)\n"
)
_TIMEOUT_S = 300


class Wine:
    """A Wine prefix with a virtual environment, whose python.exe only launches the real one."""

    def __init__(self, folder):
        self._folder, self._python = folder, WINDOWS / "python.exe"
        self._variables = {"WINEPREFIX": str(folder / "prefix"), "WINEDEBUG": "-all"}
        self._variables |= {"WINEDLLOVERRIDES": _OVERRIDES, "LC_ALL": "C.UTF-8"}

    def boot(self):
        Path(self._variables["WINEPREFIX"]).mkdir()
        self._quietly(WINE.with_name("wineserver"), "--persistent=600")
        self._quietly(WINE, "wineboot")
        venv = self._folder / "venv"
        self.run("-m", "venv", "--system-site-packages", "--without-pip", f"Z:{venv}")
        (venv / "Lib/site-packages/mprof.pth").write_text(f"Z:{ROOT}\n{_NO_SERIAL_PORTS}", "utf-8")
        self._python = venv / "Scripts/python.exe"

    def shut_down(self):
        self._quietly(WINE.with_name("wineserver"), "--kill")
        self._quietly(WINE.with_name("wineserver"), "--wait")

    def start(self, *arguments):
        """Start Python. Its three streams must be pipes."""
        variables = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "SSL_"))}
        return subprocess.Popen(
            [WINE, self._python, *map(str, arguments)],
            env=variables | self._variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )

    def run(self, *arguments, code=0):
        """Run Python to its end, and return its standard output."""
        with self.start(*arguments) as process:
            try:
                output, errors = process.communicate(timeout=_TIMEOUT_S)
            finally:
                process.kill()
        assert process.returncode == code, output + errors
        return output

    def mprof(self, *arguments, code=0):
        return self.run("-m", "profiler_cli", *arguments, code=code)

    def _quietly(self, *command):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        subprocess.run(command, env=os.environ | self._variables, timeout=_TIMEOUT_S, **streams)


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    if not WINE.exists() or not (WINDOWS / "Lib/site-packages/onnx").is_dir():
        pytest.skip("Needs Wine and a Python for Windows, which scripts/test --all installs.")
    folder = tmp_path_factory.mktemp("wine")
    it = Wine(folder)
    try:
        it.boot()
        yield it
    finally:
        it.shut_down()
        shutil.rmtree(folder)  # a prefix takes 700 MB

"""What Windows needs, and Wine does not enforce."""

import sys
from pathlib import Path

import pytest

from profiler_cli.core.downloads.eviction import DRAFT
from profiler_cli.core.text import command_line
from profiler_cli.devices import watchdog
from profiler_cli.devices.protocol import RunReport
from profiler_cli.transform.convert import environments
from tests.support.conversions import packages_of

#: What docs/guides/install.md promises. The default is 36 and the user's name.
CACHE_PATH_LENGTH = 80
MAX_PATH = 259


@pytest.mark.converters
@pytest.mark.parametrize(
    "name", ["TENSORFLOW", "PYTORCH", "OPTIMUM", "MODEL_BUILDER", "ONNX2TF", "QUANTIZER"]
)
def test_a_converters_files_fit_the_limit_on_a_path(name):
    environment = getattr(environments, name)
    folder = Path(packages_of(environment))
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix != ".pyc")
    longest = max(map(str, files), key=len)
    inside = f"/{environment.entry('py314-win-amd64')}{DRAFT}/{longest}"
    assert CACHE_PATH_LENGTH + len(inside) <= MAX_PATH, inside


def test_a_suggested_command_is_quoted_for_cmd(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = ["mprof", r"C:\nets\a.onnx", "my net.onnx", "x[0]=1", "C:\\my nets\\", 'a"b']
    assert (
        command_line(words) == r'mprof C:\nets\a.onnx "my net.onnx" "x[0]=1" "C:\my nets\\" "a""b"'
    )


def test_an_access_violation_is_a_crash():
    report = RunReport()
    watchdog.explain_exit(report, 3221225477, "")
    assert report.error == "The runner crashed (Access violation) while loading the model."

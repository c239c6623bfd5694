"""A machine that a runtime has no build for, such as one with the newest Python."""

import sys
from pathlib import Path

import pytest

from profiler_cli.core import runtimes
from profiler_cli.core.downloads import packages
from profiler_cli.core.downloads.cache import DownloadError
from profiler_cli.core.hosts import Host
from profiler_cli.core.progress import ignore
from profiler_cli.transform.convert import environments, tools
from tests.support.command import mprof, results, validated
from tests.support.conversions import convnet
from tests.support.tflite_models import Builder

MODULES = ("onnxruntime", "ai_edge_litert")


@pytest.fixture
def without_runtimes(monkeypatch):
    """Run a command in a new Python that cannot import either runtime."""
    Path("site").mkdir()
    hide = f"import sys\nsys.modules.update(dict.fromkeys({MODULES}))\n"
    Path("site/sitecustomize.py").write_text(hide)
    convnet("model.onnx")

    def run(*arguments, code=0):
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", str(Path("site").absolute()))
            return mprof(*arguments, code=code, fresh=True)

    return run


@pytest.mark.parametrize(
    ("host", "runtime", "reason"),
    [
        (
            Host("linux", False, (3, 15)),
            "litert",
            "Python 3.15 here. Install mprof with Python 3.14",
        ),
        (Host("darwin", False, (3, 12), 15), "litert", "LiteRT has no build for Intel Macs"),
        (Host("darwin", True, (3, 14), 13), "onnxruntime", "Install mprof with Python 3.13"),
        (Host("darwin", True, (3, 14), 14), "onnxruntime", "run pip install onnxruntime"),
        (Host("win32", True, (3, 12)), "openvino", "no build for Windows on Arm"),
    ],
)
def test_the_reason_names_the_platform(host, runtime, reason, monkeypatch):
    monkeypatch.setattr(runtimes, "this_host", lambda: host)
    monkeypatch.setitem(sys.modules, runtimes.RUNTIMES[runtime].module, None)
    assert reason in runtimes.why_missing(runtime)


def test_a_converter_with_no_build_is_named_before_pip_runs(monkeypatch):
    monkeypatch.setattr(packages, "this_host", lambda: Host("darwin", True, (3, 12), 13))
    with pytest.raises(
        DownloadError, match=r"PyTorch has no build for macOS 13\. Update to macOS 14"
    ):
        tools.isolated_python(environments.PYTORCH).prepare(ignore)


@pytest.mark.slow
def test_what_needs_no_runtime_works_and_the_rest_says_why(without_runtimes):
    for words in (["inspect"], ["memory"], ["estimate", "--device", "pixel6"]):
        assert "model.onnx" in without_runtimes(*words, "model.onnx").stdout
    for words in (["profile"], ["convert", "--quantize", "fp16", "-o", "half.onnx"]):
        (line,) = without_runtimes(*words, "model.onnx", code=3).stderr.splitlines()
        assert "onnxruntime is not installed" in line
    assert "pip install ai-edge-litert" in " ".join(
        without_runtimes("doctor", code=3).stdout.split()
    )


@pytest.mark.downloads
def test_a_tflite_file_is_read_without_litert_unless_its_shapes_are_dynamic(without_runtimes):
    b = Builder()
    b.returns(b.dense(b.input([1, 4]), 4, 3)).save("fixed.tflite")
    found = validated(without_runtimes("inspect", "fixed.tflite", "--format", "json").stdout)
    assert found["results"][0]["static"] == results("inspect", "fixed.tflite")[0]["static"]
    assert "LiteRT is not installed" in without_runtimes("inspect", "example:kws", code=3).stderr

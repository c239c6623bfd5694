"""mprof on a Python for 64-bit Arm, with the aarch64 wheels, under qemu-user."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from bootstrap import AARCH64, FOREIGN_PYTHON
from profiler_cli.graph.examples import write_example
from tests.support.command import QUICK, results, validated
from tests.support.conversions import convnet
from tests.support.public import ROOT


@pytest.fixture
def python(aarch64):
    """A script that Python takes for itself, so that its runners are emulated too."""
    if not (AARCH64 / f"lib/python{FOREIGN_PYTHON}/site-packages/onnx").is_dir():
        pytest.skip("Needs mprof's dependencies for Arm, which scripts/test --all installs.")
    script = Path("python").absolute()
    words = [*aarch64, "-0", str(script), str(AARCH64 / f"bin/python{FOREIGN_PYTHON}")]
    script.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    script.chmod(0o755)
    return script


def test_both_formats_are_counted_as_here_and_timed(python):
    convnet("model.onnx")
    models = "model.onnx", write_example("kws", Path())
    flags = *QUICK, "--processes", "1", "--threads", "1", "--format", "json"
    finished = subprocess.run(
        [python, "-m", "profiler_cli", "profile", *models, *flags],
        env=os.environ | {"PYTHONHOME": str(AARCH64), "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    found = validated(finished.stdout)["results"]
    assert [result["status"] for result in found] == ["ok", "ok"]
    assert all("aarch64" in json.dumps(result["target"]) for result in found)
    assert [each["static"] for each in found] == [
        each["static"] for each in results("inspect", *models)
    ]

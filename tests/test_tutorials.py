"""Each tutorial's commands run in a shell, and print what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from profiler_cli.transform.convert.environments import TENSORFLOW
from tests.support.conversions import run_with
from tests.support.manual import DOCS, files_of, steps_of, without_numbers

pytestmark = pytest.mark.posix


def follow(name):
    """Follow a tutorial, and return all that its commands print."""
    page = DOCS / f"tutorials/{name}.md"
    for file, text in files_of(page).items():
        Path(file).write_text(text, encoding="utf-8")
    printed = ""
    for step in steps_of(page):
        output = run(step)
        expected = step.shown
        if re.match(r"mprof (profile|compare|optimize|report)(?!.*--emulate)", step.command):
            # The rows under a title depend on the times.
            expected = [line.split(" (")[0] for line in expected if not line.startswith(" ")]
        actual = without_numbers(output)
        assert [line for line in expected if without_numbers(line) not in actual] == [], output
        printed += output
    return printed


def run(step):
    if step.command == "pip install tensorflow":
        return ""
    if step.command == "python train.py":  # mprof's own copy of TensorFlow serves
        run_with(TENSORFLOW, Path("train.py").read_text(encoding="utf-8"))
        return ""
    # No verdict may depend on this machine's speed, so a size stands in for the limit on time.
    command = re.sub(r"latency=\w+", "size=30MB", step.command)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    finished = subprocess.run(
        command, shell=True, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert finished.returncode == step.exit_code, finished.stdout + finished.stderr
    assert "is taken as" not in finished.stderr  # no step rests on a guessed size
    return finished.stdout


@pytest.mark.public_models
def test_a_first_profile():
    printed = follow("first-profile")
    assert re.search(r"\n  Op .*\n  MatMul ", printed)
    assert "all-MiniLM-L6-v2" in Path("report.html").read_text(encoding="utf-8")
    assert len(Path("results.csv").read_text().splitlines()) == 3


@pytest.mark.converters
def test_gating_a_pull_request():
    assert re.search(r"\nChange by layer.*\n.*\n  2\.Conv ", follow("pull-request"))


@pytest.mark.converters
@pytest.mark.downloads
def test_keras_to_a_microcontroller():
    printed = follow("microcontroller")
    assert "128 KiB peak" in printed  # two tensors of 64 x 64 x 16 bytes
    assert re.search(r"nucleo-f401re +mprof .* RAM \+\d", printed)
    assert float(re.search(r"top1 .*\n  small.tflite +(\S+)", printed)[1]) > 0.8
    assert "model_run" in Path("firmware/model.h").read_text()


@pytest.mark.converters
@pytest.mark.public_models
def test_choosing_a_chat_model_for_a_phone(start_phone, monkeypatch):
    monkeypatch.setenv("ANDROID_SERIAL", start_phone().address)
    rows = re.search(r"perplexity .*\n  float +(\S+) .*\n  int4 +(\S+)", follow("chat-model"))
    assert 1 < float(rows[1]) < float(rows[2])


@pytest.mark.public_models
def test_meeting_a_latency_budget():
    follow("latency-budget")
    assert Path("best.onnx").stat().st_size < 30e6  # the source has 90 MB

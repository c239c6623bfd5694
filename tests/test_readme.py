"""Each command in the README runs as it is written, or with fewer runs."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.command import mprof
from tests.support.conversions import convnet
from tests.support.language_models import gguf_model
from tests.support.manual import blocks
from tests.support.onnx_models import save
from tests.support.public import ROOT, public_model
from tests.support.quantizing import dense_chain, vectors

README = ROOT / "README.md"
#: The table's commands, by the job in their row.
COMMANDS = dict(re.findall(r"^\| (.*?) \| `mprof (.*?)` \|", README.read_text("utf-8"), re.M))
pytestmark = pytest.mark.slow


def run(job, *more):
    return mprof(*shlex.split(COMMANDS[job].replace("latency=20ms", "latency=10s")), *more).stdout


def test_the_first_command_prints_what_the_readme_shows_but_for_its_numbers():
    (first,), (shown,) = blocks(README, "sh"), blocks(README, "text")
    command, test = (shlex.split(line, comments=True) for line in first.splitlines())
    assert (command[0], test) == ("scripts/mprof", ["scripts/test"])
    printed = mprof(*command[1:], "--runs", "4", "--warmup", "0", "--processes", "2").stdout
    assert [line.split() for line in shown.splitlines()[:2]] == [
        line.split() for line in printed.splitlines()[:2]
    ]
    assert printed.endswith(shown[shown.index("example:mobilenet (ONNX") :])


def test_counting_timing_and_sweeping(phone):
    convnet()
    Path("sweep.yaml").write_text("models: [model.onnx]\nruns: 1\nwarmup: 0\n")
    assert "MACs" in run("count MACs and memory")
    assert "on pixel6" in run("time a model", "--runs", "2", "--warmup", "0")
    assert "Best" in run("try many settings")


def test_a_chat_model(llama_cpp):
    gguf_model("model.gguf")
    assert "Decode, tok/s" in run("time a chat model", "--runs", "2", "--processes", "2")


def test_the_gate():
    convnet()
    big = "g (float[N,1024] x) => (float[N,8192] y) { y = MatMul(x, w) }"
    save(big, path="old.onnx", w=(1024, 8192))
    gate = run("block a slowdown in CI", "--runs", "60", "--warmup", "2")
    assert "faster than A" in " ".join(gate.split())


def test_optimizing():
    dense_chain("model.onnx")
    vectors("val.npz")
    assert run("meet a latency budget").startswith("Wrote best.onnx")


@pytest.mark.public_models
def test_choosing_and_fitting_a_board():
    shutil.copy(public_model("vww_int8.tflite"), "model.tflite")
    assert re.search(r"nucleo-f401re +tflm .* RAM \+\d", run("choose a board"))
    assert "The model fits nucleo-f401re" in run("fit a microcontroller")

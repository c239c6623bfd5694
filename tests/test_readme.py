"""Each command in the README runs as it is written, or with fewer runs."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from profiler_cli.transform.convert.environments import TENSORFLOW
from tests.support.boards import need_qemu
from tests.support.command import mprof
from tests.support.conversions import convnet, run_with
from tests.support.onnx_models import save
from tests.support.public import ROOT
from tests.support.quantizing import dense_chain, vectors

README = (ROOT / "README.md").read_text(encoding="utf-8")
FIRST, USES = re.findall(r"```sh\n(.*?)```", README, re.S)
TIMING, CHATTING, GATING, OPTIMIZING, FITTING = USES.split("\n\n")
_BRIEFLY = {"profile": "--runs 2 --warmup 0", "compare": "--runs 60 --warmup 2"}


def run_all(block):
    commands = [shlex.split(line, comments=True) for line in block.splitlines()]
    return [
        mprof(*words[1:], *_BRIEFLY.get(words[1], "").split(), fresh=True).stdout
        for words in commands
        if words
    ]


@pytest.mark.slow
def test_the_first_command_prints_what_the_readme_shows_but_for_its_times():
    command, *tests = (shlex.split(line, comments=True) for line in FIRST.splitlines())
    assert command[0] == "scripts/mprof"
    assert tests == [["scripts/test"], ["scripts/test", "--all"]]
    times, costs = README.split("```\n")[2].split("example:mobilenet (ONNX")
    printed = mprof(*command[1:], fresh=True).stdout
    assert printed.endswith(f"example:mobilenet (ONNX{costs}")
    assert [line.split() for line in times.splitlines()[:2]] == [
        line.split() for line in printed.splitlines()[:2]
    ]


@pytest.mark.slow
def test_costs_and_times(phone):
    convnet()
    Path("sweep.yaml").write_text("models: [model.onnx]\nruns: 1\nwarmup: 0\n")
    layers, _, estimated, swept = run_all(TIMING)
    assert "MaxPool" in layers
    assert "on pixel6" in Path("report.html").read_text()
    assert "estimated" in estimated
    assert "Best" in swept


@pytest.mark.slow
def test_budgets_and_the_gate():
    convnet()
    big = "g (float[N,1024] x) => (float[N,8192] y) { y = MatMul(x, w) }"
    save(big, path="old.onnx", w=(1024, 8192))
    budgets, gate = run_all(GATING)
    assert "all 2 passed" in budgets
    assert "faster than A" in " ".join(gate.split())


@pytest.mark.slow
def test_optimizing_and_sensitivity():
    dense_chain("model.onnx")
    vectors("test.npz")
    vectors("train.npz", seed=2)
    optimized, ranked = run_all(OPTIMIZING)
    assert optimized.startswith("Wrote best.onnx")
    assert "Likely cause" in ranked


@pytest.mark.converters
@pytest.mark.qemu
def test_a_keras_model_that_is_too_big_for_a_board_is_fitted_timed_and_scored():
    need_qemu()
    run_with(
        TENSORFLOW,
        """
        from keras import Sequential, layers as L
        wide = [L.Conv2D(16, 3, padding="same"), L.DepthwiseConv2D(3, padding="same")]
        rest = [L.MaxPool2D(16), L.Flatten(), L.Dense(10)]
        Sequential([L.Input((96, 96, 1)), *wide, *rest]).save("model.keras")
        """,
    )
    images = np.random.default_rng(0).random((4, 96, 96, 1), np.float32)
    for name in ("train.npz", "test.npz"):
        np.savez(name, x=images, y=range(4))
    converted, boards, fitted, timed, scored = run_all(FITTING)
    assert "288 KiB peak" in converted  # two tensors of 96 x 96 x 16 bytes
    assert re.search(r"nrf52840-dk +tflm .* RAM \+\d", boards)
    assert re.search(r"nucleo-h743zi +mprof .* fits", boards)
    assert "The model fits nrf52840-dk" in fitted
    assert "Passed: ram is" in timed
    assert "4 items, run on qemu-m4" in scored


@pytest.mark.converters
@pytest.mark.public_models
def test_a_chat_model():
    Path("wiki.txt").write_text("The cat sat on the mat, and the dog lay by the door. " * 4)
    (report,) = run_all(CHATTING)
    assert "Decode, tok/s" in report
    assert "perplexity" in report

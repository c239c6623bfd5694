import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from profiler_cli.transform.convert.environments import PYTORCH
from tests.support.command import mprof, refusal
from tests.support.conversions import adding, converted, errors, run_with
from tests.support.copies import run

pytestmark = pytest.mark.usefixtures("own_cache")

DETECTOR = """
import threading, torch, torchvision

class Detector(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 4, 4), torch.nn.BatchNorm2d(5))
        self.lock = threading.Lock()  # it cannot be copied

    def forward(self, images: list[torch.Tensor]):
        rows = self.body(torch.stack(images))[0].flatten(1).t()
        corners = rows[:, :2] * 20
        boxes = torch.cat([corners, corners + 10 + rows[:, 2:4].sigmoid()], 1)
        scores = rows[:, 4].sigmoid()
        kept = torchvision.ops.nms(boxes, scores, 0.5)
        return {"boxes": boxes[kept], "scores": scores[kept]}
"""
SPOILED = """
import torch
from settings import SPOIL

class Net(torch.nn.Module):
    def forward(self, x):
        x = x * (SPOIL if torch.compiler.is_exporting() else 1)
        return (x + torch.tensor([50.0, 0, 0])).softmax(1)
"""
NAMED = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(4, 4, 3), nn.Conv2d(4, 4, 3))
        self.head = nn.Linear(4, 5)

    def forward(self, x):
        return self.head(self.block(self.stem(x)).mean((2, 3)))
"""
PAIR = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(9, 2)

    def forward(self, batch: dict[str, torch.Tensor], gain: torch.Tensor):
        return self.table(batch["ids"]) * gain, [gain + 1]
"""


@pytest.mark.converters
def test_a_detector_with_a_list_input_a_dict_output_and_nms():
    Path("nets").mkdir()
    Path("nets/detector.py").write_text(DETECTOR)
    line = mprof("convert", "nets.detector:Detector", "-o", "out.onnx", code=2).stderr
    assert "as in --shape images=" in line
    for name in ("out.onnx", "out.tflite"):
        result = converted("nets.detector:Detector", "--shape", "images=3x32x32", "-o", name)
        assert errors(result).keys() == {"boxes", "scores"}
        assert result["conversion"]["proof"]["passed"]
        assert result["static"]["macs"] == 8 * 8 * 5 * 48
    boxes, scores = run("out.onnx", np.random.default_rng(0).random((3, 32, 32), np.float32))
    assert 1 < len(boxes) == len(scores) < 64


@pytest.mark.converters
def test_a_spoiled_conversion_fails_the_proof_though_a_softmax_hides_it():
    Path("net.py").write_text(SPOILED)
    Path("settings.py").write_text("SPOIL = 2")
    Path("out.onnx").write_text("the last good one")
    command = ("net.py:Net", "--shape", "1x3", "-o", "out.onnx")
    found = errors(converted(*command, code=1))
    assert found["output"] < 1e-9 < 0.5 < found["output (logits)"]
    assert Path("out.onnx").read_text() == "the last good one"
    assert converted(*command, "--tolerance", "0.1")["conversion"]["cached"]

    Path("settings.py").write_text("SPOIL = 1")
    assert errors(converted(*command))["output (logits)"] < 1e-5


@pytest.mark.converters
def test_saved_programs_and_weights():
    Path("net.py").write_text(PAIR)
    run_with(
        PYTORCH,
        """
        import torch, net
        model, example = net.Net(), ({"ids": torch.ones(1, 3).long()}, torch.ones(1))
        model.table.weight.data = torch.arange(18.0).reshape(9, 2)
        torch.export.save(torch.export.export(model, example), "net.pt2")
        torch.jit.script(model).save("script.pt")
        torch.save({"epoch": 3, "state_dict": model.state_dict()}, "checkpoint.pt")
        """,
    )
    assert "function --weights checkpoint.pt" in refusal("convert", "checkpoint.pt", "-o", "a.onnx")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "own"], check=True)
    shapes = ("--shape", "batch[ids]=1x3", "--dtype", "batch[ids]=int64", "--shape", "gain=1")
    by_function = ("net:Net", "--weights", "checkpoint.pt", *shapes, "--python", "own")
    assert "has no torch" in refusal("convert", *by_function, "-o", "a.onnx")
    (site,) = Path("own").glob("lib/*/site-packages")
    (site / "torch.pth").write_text(adding(PYTORCH))

    for source in ("net.pt2", "script.pt"):
        assert "add --trust" in refusal("inspect", source)
    for source in (("net.pt2", "--trust"), ("script.pt", "--trust", *shapes), by_function):
        result = converted(*source, "-o", "out.onnx")
        assert [port["name"] for port in result["model"]["inputs"]] == ["batch.ids", "gain"]
        rows, gain = run("out.onnx", np.int64([[0, 8, 2]]), np.float32([2]))
        assert (rows.tolist(), gain.tolist()) == ([[[0, 2], [32, 34], [8, 10]]], [3])


@pytest.mark.converters
@pytest.mark.parametrize("to", ["onnx", "tflite"])
def test_layers_keep_their_module_paths_and_keep_float_takes_those(to):
    Path("named.py").write_text(NAMED)
    np.savez("data.npz", x=np.random.default_rng(0).random((4, 3, 8, 8), np.float32))
    flags = "--quantize=int8", "--calibration=data.npz", "--keep-float=block.1,head", "--min-r2=0"
    result = converted("named:Net", "--shape", "1x3x8x8", *flags, "-o", f"out.{to}")
    convolutions = [x["name"] for x in result["static"]["layers"] if "conv" in x["op"].lower()]
    assert convolutions == ["stem.0.Conv", "block.0.Conv", "block.1.Conv"]
    kept = result["conversion"]["float_layers"]
    assert kept == ["block.1.Conv", "head.Gemm" if to == "onnx" else "output"]

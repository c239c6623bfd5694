import random
from pathlib import Path

import onnxruntime
import pytest

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.registry import read_model
from tests.support.command import QUICK, mprof, refusal, results
from tests.support.onnx_models import save


def ort_file(rows="rows"):
    body = "h = MatMul(x, w)\n y = Mul(h, s)"
    text = f"g (float[{rows},8] x, float s) => (float[{rows},4] y) {{ {body} }}"
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = "model.ort"
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    onnxruntime.InferenceSession(save(text, w=(8, 4)), options)
    return Path("model.ort")


def test_an_ort_file_is_timed_with_no_static_section_whatever_its_name():
    (result,) = results("profile", ort_file().rename("model.bin"), "--dim", "rows=3", *QUICK)
    model = result["model"]
    assert (result["status"], model["format"], result.get("static")) == ("ok", "ort", None)
    assert [port["shape"] for port in model["inputs"] + model["outputs"]] == [[3, 8], [], [3, 4]]
    assert result["latency"]["mean_ms"] > 0


@pytest.mark.slow
def test_an_ort_file_gives_the_outputs_of_its_source():
    text = mprof("compare", ort_file(), "model.onnx", "--batch", 2, *QUICK).stdout
    assert "identical" in text


def test_no_budget_on_a_count_passes():
    text = mprof("profile", ort_file(1), "--budget", "macs=1G", *QUICK, code=1).stdout
    assert "an .ort file is not counted" in " ".join(text.split())


@pytest.mark.openvino
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("inspect", "cannot count an .ort file"),
        ("memory", "cannot count an .ort file"),
        ("convert -o new.onnx", "cannot be converted"),
        ("profile --batch 2", "cannot be rewritten"),
        ("profile --runtime litert", "cannot be converted"),
        ("profile --quantize fp16", "cannot be converted"),
        ("profile --runtime openvino", "not by openvino"),
    ],
)
def test_what_takes_the_graph_names_the_onnx_file(command, cause):
    message = refusal(*command.split(), ort_file(1))
    assert cause in message
    assert "ONNX file behind it" in message


def test_a_damaged_file_is_read_or_rejected_as_bad_input():
    whole, rng, rejected = ort_file().read_bytes(), random.Random(0), 0
    for trial in range(300):
        data = bytearray(whole[: rng.randrange(8, len(whole))] if trial % 3 == 0 else whole)
        for _ in range(20):
            data[rng.randrange(8, len(data) + 1) - 1] = rng.randrange(256)
        Path("bad.ort").write_bytes(data)
        try:
            read_model(Path("bad.ort"))
        except InputError:
            rejected += 1
    assert rejected > 100


def test_a_phone_is_sent_no_ort_file(transport, phone):
    assert "not by a phone" in refusal("profile", ort_file(1), "--device", "pixel6")

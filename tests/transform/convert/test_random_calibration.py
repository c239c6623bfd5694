from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import profiler_cli
from tests.support.command import QUICK, mprof, refusal, results, validated
from tests.support.conversions import converted, convnet
from tests.support.copies import noise
from tests.support.onnx_models import tiny

pytestmark = pytest.mark.usefixtures("own_cache")
RANDOM = "--quantize", "int8", "--calibration", "random"


def test_int8_with_no_data_is_not_written():
    message = refusal("convert", convnet(), "--quantize", "int8", "-o", "out.onnx")
    assert "--calibration random" in message
    assert not Path("out.onnx").exists()


@pytest.mark.slow
def test_images_are_not_scaled_by_a_guess():
    Path("photos").mkdir()
    Image.linear_gradient("L").save("photos/a.png")
    words = "convert", convnet(), "--quantize", "int8", "--calibration", "photos", "-o", "out.onnx"
    assert "--pixels" in refusal(*words)
    mprof(*words, "--pixels", "0..255")


@pytest.mark.converters
@pytest.mark.parametrize("name", ["out.onnx", "out.tflite"])
def test_every_later_command_says_that_random_inputs_set_the_ranges(name):
    shown = mprof("convert", convnet(), *RANDOM, "-o", name).stdout
    assert "top-1" not in shown
    assert "Passed" not in shown
    moved = Path(name).rename(f"moved{Path(name).suffix}")
    np.savez("data.npz", x=noise(2, 3, 8, 8), y=[0, 1])
    for words in (
        ["inspect", moved, "--batch", "2"],
        ["profile", moved, *QUICK],
        ["evaluate", moved, "--data", "data.npz"],
        ["compare", "model.onnx", moved, *QUICK],
        ["memory", moved],
    ):
        assert "good for timing only" in mprof(*words).stderr, words
    assert results("inspect", moved)[0]["model"]["random_calibration"] is True


@pytest.mark.slow
def test_the_mark_is_ordinary_metadata_and_real_data_leaves_none():
    np.save("data.npy", noise(4, 3, 8, 8))
    for data, keys in (("random", ["mprof.random_calibration"]), ("data.npy", [])):
        profiler_cli.convert(convnet(), "out.onnx", quantize="int8", calibration=data)
        found = [each.key for each in onnx.load("out.onnx").metadata_props]
        assert [key for key in found if "mprof" in key] == keys


@pytest.mark.converters
def test_the_mark_outlasts_a_rewrite_and_a_conversion():
    converted(tiny(), *RANDOM, "-o", "int8.tflite")
    profiler_cli.fit("int8.tflite", "fitted.tflite")
    profiler_cli.convert("fitted.tflite", "back.onnx")
    assert profiler_cli.inspect("back.onnx").results[0].model.random_calibration


@pytest.mark.slow
def test_such_a_model_is_timed_and_has_no_agreement_on_generated_inputs():
    words = convnet(), "--quantize", "int8", "--reference", "model.onnx"
    (result,) = results("profile", *words, *QUICK)
    assert (result["latency"]["mean_ms"] > 0, result.get("quality")) == (True, None)
    assert [each["top1_agreement"] for each in result["conversion"]["proof"]["outputs"]] == [None]
    assert "Add --data" in mprof("evaluate", *words, code=3).stdout
    forms = "--quantize", "none,int8", *QUICK
    text = mprof("compare", "model.onnx", "model.onnx", *forms, "--format", "json").stdout
    assert validated(text)["comparisons"][0]["outputs"][0]["top1_agreement"] is None


@pytest.mark.slow
def test_a_sweep_times_int8_with_random_calibration_or_none(toys):
    for line in ("", "calibration: random"):
        Path("sweep.yaml").write_text(f"models: model.onnx\ndevices: toy\nquantize: int8\n{line}")
        (result,) = profiler_cli.sweep("sweep.yaml", "out").results
        assert (result.status, result.model.random_calibration) == ("ok", True)

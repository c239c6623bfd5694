import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

import profiler_cli
from profiler_cli.devices.watchdog import SIGKILL
from tests.support.command import QUICK, mprof, refusal, results, start_mprof, validated
from tests.support.conversions import converted, convnet, errors
from tests.support.copies import noise, run
from tests.support.onnx_models import save, tiny
from tests.support.phones import wait_until

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.mark.converters
def test_channels_move_even_where_the_shapes_cannot_show_it():
    text = "g (float[1,3,3,3] x) => (float[1,3,3,3] y) { y = Conv(x, w) }"
    result = converted(save(text, w=(3, 3, 1, 1)), "-o", "out.tflite")
    assert (errors(result)["y"] < 1e-5, result["conversion"]["channels_last"]) == (True, ["x"])
    x = noise(1, 3, 3, 3)
    found = run("out.tflite", np.ascontiguousarray(x.transpose(0, 2, 3, 1)))[0]
    assert np.allclose(np.sort(found, None), np.sort(run("model.onnx", x)[0], None), atol=1e-5)


@pytest.mark.converters
def test_a_missing_size_and_an_unsupported_operator_say_what_to_do():
    save("g (float[N,length,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    assert "--dim length=N" in refusal("convert", "model.onnx", "-o", "out.tflite")
    assert converted("model.onnx", "-o", "out.tflite", "--dim", "length=5")["static"]["macs"] == 160
    save("g (float[1,8] x) => (float[1,8] y) { y = Swish(x) }", opset=24)
    finished = mprof("convert", "model.onnx", "-o", "other.tflite", code=2)
    assert "onnx2tf cannot convert the operator Swish" in finished.stderr


@pytest.mark.converters
def test_sizes_that_a_graph_computes_are_folded_on_the_way_to_tflite():
    text = """g (float[1,length,8] x) => (float[1,rows,4] y) {
        size = Shape <end = 1> (x)
        wanted = Concat <axis = 0> (size, rest)
        a = Reshape(x, wanted)
        y = MatMul(a, w)
    }"""
    save(text, rest=np.int64([-1, 4]), w=(4, 4))
    static = converted("model.onnx", "-o", "out.tflite", "--dim", "length=5")["static"]
    assert (static["macs"], static["exact"]) == (10 * 16, True)
    assert "SHAPE" not in [layer["op"] for layer in static["layers"]]


def test_offline_with_an_empty_cache_says_what_to_do(monkeypatch):
    monkeypatch.setenv("MPROF_CACHE", "empty")
    monkeypatch.setenv("MPROF_OFFLINE", "1")
    message = refusal("convert", tiny(), "-o", "out.tflite", code=3)
    assert "onnx2tf is not in" in message
    assert "copy the cache" in message


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, SIGKILL])
def test_an_interrupt_leaves_no_output_no_converter_and_a_sound_cache(own_cache, number):
    command = ("convert", convnet(), "--quantize", "fp16", "-o", "out.onnx")
    with start_mprof(*command) as process:
        wait_until(lambda: any(map(is_converter, process.children())))
        children = process.children()
        process.send_signal(number)
    wait_until(lambda: all(is_gone(child) for child in children))
    assert sorted(path.name for path in Path().iterdir()) == ["cache", "model.onnx"]
    assert errors(converted(*command[1:]))["y"] < 0.1
    assert not list(own_cache.glob("conversions/*.draft"))


def is_converter(process):
    try:
        return "launch.py" in str(process.cmdline())
    except psutil.NoSuchProcess:  # the probe of the interpreter has just ended
        return False


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_the_cache_goes_by_content_and_options_and_mends_itself(own_cache):
    def is_hit(path="model.onnx", quantize="fp16", **options):
        record = profiler_cli.convert(path, "out.onnx", quantize=quantize, **options)
        return record.results[0].conversion.cached

    assert [is_hit(convnet()), is_hit(convnet("same.onnx"))] == [False, True]
    good = Path("out.onnx").read_bytes()
    (stored,) = own_cache.glob("conversions/*/model.onnx")
    stored.write_bytes(good[:-9] + bytes(9))
    assert (is_hit(), Path("out.onnx").read_bytes()) == (False, good)
    for facts in own_cache.glob("conversions/*/facts.json"):
        facts.write_text("")
    assert not is_hit()
    assert not is_hit(quantize="dynamic")
    assert not is_hit(convnet(size=4))


@pytest.mark.converters
def test_one_command_shows_a_model_in_each_form_on_the_users_data():
    np.save("x.npy", np.abs(noise(1, 3, 8, 8)) / 4)
    forms = ("--runtime", "onnxruntime,litert", "--quantize", "none,int8")
    found = results("profile", convnet(), *forms, "--input", "x.npy", *QUICK, "-o", "all.json")
    assert [(r["target"]["runtime"], r["model"]["inputs"][0]["dtype"]) for r in found] == [
        *[("onnxruntime", "float32")] * 2,
        *[("litert", "float32"), ("litert", "int8")],
    ]
    assert "conversion" not in found[0]
    assert [r["conversion"]["proof"]["passed"] for r in found[1:]] == [None, True, None]
    assert "model.onnx as tflite int8" in mprof("report", "all.json").stdout

    flags = ("--runtime", "onnxruntime,litert", *QUICK, "--input", "x.npy", "--format", "json")
    record = validated(mprof("compare", "model.onnx", "model.onnx", *flags).stdout)
    assert record["comparisons"][0]["outputs"][0]["snr_db"] > 100


@pytest.mark.slow
def test_a_sweep_has_the_forms_as_axes(toys):
    Path("configs").mkdir()
    np.save("configs/data.npy", noise(2, 8))
    text = "models: ../model.onnx\ndevices: toy\nquantize: none, int8\ncalibration: data.npy"
    Path("configs/sweep.yaml").write_text(f"{text}\nbatch: 1,2\nprocesses: 1")
    found = profiler_cli.sweep("configs/sweep.yaml", "out").results
    assert [(r.conversion and r.conversion.quantize, r.static.macs) for r in found] == [
        (form, macs) for form in (None, "int8") for macs in (32, 64)
    ]


@pytest.mark.converters
def test_a_model_is_converted_as_the_records_was_and_at_its_shapes():
    save("g (float[1,length,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    mprof("inspect", "model.onnx", "--dim", "length=64", "--runtime", "litert", "-o", "old.json")
    record = profiler_cli.compare("old.json", "model.onnx")
    assert [(r.model.format, r.static.macs) for r in record.results] == [("tflite", 64 * 32)] * 2


def test_a_config_cannot_run_code_unasked():
    Path("sweep.yaml").write_text("models: net:build")
    assert "line 1: net:build is code" in refusal("sweep", "sweep.yaml", "-o", "out")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("-o out.onnx", "in that format already"),
        ("-o model.onnx --quantize fp16", "it is also an input"),
        ("-o out.onnx --to tflite", "does not go with --to"),
        ("-o out", "names no format"),
        ("-o gone/out.tflite", "there is no folder"),
        ("-o out.onnx --quantize int-8", 'Did you mean "int8"?'),
        ("-o out.tflite --calibration model.onnx", "is for --quantize int8"),
        ("-o out.tflite --weights model.onnx", "is for a PyTorch function"),
        ("-o out.tflite --tolerance -1", "must be a number of 0 or more"),
        ("-o out.onnx --quantize fp16 --min-r2 2", "must be a number from 0 to 1"),
        ("-o out.onnx --quantize int8 --calibration random --min-r2 0.9", "cannot check"),
    ],
)
def test_bad_usage_is_refused_before_any_work(flags, complaint):
    assert complaint in refusal("convert", tiny(), *flags.split())

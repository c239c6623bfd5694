from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from tests.support.command import mprof
from tests.support.conversions import converted, convnet
from tests.support.copies import noise, run
from tests.support.onnx_models import save
from tests.support.public import public_model

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.mark.converters
@pytest.mark.parametrize("to", ["onnx", "tflite"])
def test_each_quantization_shrinks_the_weights_and_stays_near(to):
    np.savez("data.npz", x=50 * noise(3, 3, 8, 8))
    for mode, most_bytes, least_db in (("fp16", 2.1, 50), ("dynamic", 1.9, 30), ("int8", 1.5, 25)):
        data = "data.npz" if mode == "int8" else None
        record = profiler_cli.convert(convnet(), f"out.{to}", quantize=mode, calibration=data)
        (result,) = record.results
        assert result.static.macs == result.conversion.source.macs == 64 * 16 * 27 + 16 * 80
        assert result.static.weight_bytes < most_bytes * (16 * 27 + 16 * 80)
        assert least_db < result.conversion.proof.outputs[0].snr_db < 100
    assert (result.conversion.proof.data, result.conversion.proof.samples) == ("calibration", 3)
    assert not any("timing only" in warning for warning in result.warnings)


@pytest.mark.converters
def test_mobilenet_goes_to_int8_that_tflite_micro_runs():
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    flags = "--to", "tflite", "--quantize", "int8", "--calibration", "random"
    result = converted("example:mobilenet", *flags, "-o", "m.bin")
    ports = (*result["model"]["inputs"], *result["model"]["outputs"])
    assert [(p["dtype"], p["shape"]) for p in ports] == [
        ("int8", [1, 224, 224, 3]),
        ("int8", [1, 1000]),
    ]
    assert result["static"]["macs"] == 300_774_272
    assert "good for timing only" in result["warnings"][0]
    image = noise(1, 224, 224, 3, dtype="int8")
    micro = runtime.Interpreter.from_file("m.bin", arena_size=4 << 20)
    micro.set_input(image, 0)
    micro.invoke()
    assert np.corrcoef(micro.get_output(0)[0], run("m.bin", image)[0][0])[0, 1] > 0.99


@pytest.mark.public_models
def test_a_file_with_no_signature_is_calibrated_and_held_to_a_given_tolerance():
    flags = ("--quantize", "int8", "-o", "out.tflite", "--tolerance=1e-3", "--calibration=random")
    assert "FAILED" in mprof("convert", public_model("resnet8_float.tflite"), *flags, code=1).stdout
    assert not Path("out.tflite").exists()


@pytest.mark.public_models
def test_quantizing_drops_the_plan_that_was_made_for_the_float_tensors():
    profiler_cli.fit(public_model("resnet8_float.tflite"), "planned.tflite")
    profiler_cli.convert("planned.tflite", "out.tflite", quantize="int8", calibration="random")
    has_plan = [b"OfflineMemory" in Path(f"{n}.tflite").read_bytes() for n in ("planned", "out")]
    assert has_plan == [True, False]


@pytest.mark.slow
def test_a_picture_with_no_batch_keeps_its_colours_and_a_table_is_no_quantization():
    text = """g (float[3,4,4] x) => (float[3,4,4] y) {
        rows = Gather(table, first)
        gain = Cast <to = 1> (rows)
        y = Mul(x, gain)
    }"""
    path = save(text, table=np.ones((2, 4), np.uint8), first=np.int64(0))
    np.save("data.npy", noise(2, 3, 4, 4))
    record = profiler_cli.convert(path, "out.onnx", quantize="int8", calibration="data.npy")
    assert record.results[0].conversion.proof.samples == 2


def test_a_result_that_overflows_is_not_written():
    save("g (float[2,2] x) => (float[2,2] y) { a = Transpose(x)\n y = Concat <axis = 0> (a) }")
    np.save("x.npy", np.full((2, 2), 1e6))
    converted("model.onnx", "--quantize", "fp16", "--input", "x.npy", "-o", "out.onnx", code=1)
    assert not Path("out.onnx").exists()


def test_a_quantized_model_is_not_quantized_again():
    with pytest.raises(InputError, match="quantized already"):
        profiler_cli.convert("example:kws", "out.tflite", quantize="int8", calibration="random")


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_a_recurrent_layer_in_float16_counts_as_quantized(op, gates):
    text = (
        f"g (float16[5,1,4] x) => (float16[5,1,1,4] y) {{ y = {op} <hidden_size = 4> (x, w, w) }}"
    )
    with pytest.raises(InputError, match="quantized already"):
        profiler_cli.convert(
            save(text, w=np.ones((1, 4 * gates, 4), np.float16)), "out.onnx", quantize="fp16"
        )

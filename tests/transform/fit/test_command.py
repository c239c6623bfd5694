import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import InferenceSession
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_static

import profiler_cli
from profiler_cli import InputError
from profiler_cli.transform.fit import candidates
from tests.support.command import mprof, results
from tests.support.copies import noise
from tests.support.micro import micro_head, micro_outputs
from tests.support.onnx_models import parse, save
from tests.support.public import public_model
from tests.support.tflite_models import Builder

WIDE = """g (float[N,2,32,32] x) => (float[N,2,32,32] y) {
    padded = Pad(x, pads)
    [widen] a = Conv(padded, w1)
    b = Relu(a)
    [narrow] y = Conv <pads = [1, 1, 1, 1]> (b, w2)
}"""
WEIGHTS = {"pads": np.int64([0, 0, 1, 1, 0, 0, 1, 1]), "w1": (32, 2, 3, 3), "w2": (2, 32, 3, 3)}


def fitted(*arguments, **options):
    return profiler_cli.fit(*arguments, **options).results[0]


def gives_the_same(source, result, shape):
    inputs = np.random.default_rng(1).integers(-128, 128, (2, *shape), np.int8)
    return all(np.array_equal(*(micro_outputs(m, x) for m in (source, result))) for x in inputs)


@pytest.mark.public_models
def test_with_no_target_the_plan_alone_lowers_the_head(capfd):
    source = public_model("vww_int8.tflite")
    (result,) = results("fit", source, "-o", "out.tflite")
    assert (micro_head(source, capfd), micro_head("out.tflite", capfd)) == (73_728, 55_296)
    assert gives_the_same(source, "out.tflite", (1, 96, 96, 3))
    fit = result["fit"]
    assert fit["before"]["macs"] == fit["after"]["macs"]
    assert [(c["engine"], c["error"]) for c in fit["checks"]] == [
        ("tflite-micro", 0),
        ("litert", 0),
    ]
    # A copy at another batch must not keep offsets that were made for one item.
    doubled = profiler_cli.plan_memory("out.tflite", batch=2, runtime="tflm").results[0]
    assert doubled.memory.tflm.head_bytes >= 2 * 55_296


@pytest.mark.public_models
def test_mobilenet_fits_320_kib(capfd):
    source = public_model("mobilenet_v2_int8.tflite")
    text = mprof("fit", source, "--activations", "320KiB", "-o", "out.tflite").stdout
    assert micro_head("out.tflite", capfd) <= 327_680
    assert gives_the_same(source, "out.tflite", (1, 3, 224, 224))
    assert profiler_cli.inspect("out.tflite").results[0].static.macs <= 1.01 * 300_774_272
    assert "The planned activations alone fit" in text
    assert "TFLite Micro needs" in text


@pytest.mark.public_models
def test_a_board_holds_the_whole_runtime_less_the_reserve():
    source = public_model("vww_int8.tflite")
    flags = ("--device", "nucleo-f401re", "--reserve", "ram=16KiB,flash=1KiB", "-o", "out.tflite")
    (result,) = results("fit", source, *flags)
    ram, flash = result["budgets"]
    assert (ram["limit"], flash["limit"]) == (80 * 1024, 511 * 1024)
    assert flash["value"] > Path("out.tflite").stat().st_size + 100_000
    assert micro_outputs("out.tflite", noise(1, 96, 96, 3, dtype="int8"), arena_bytes=80 * 1024)


@pytest.mark.slow
def test_a_board_of_the_users_with_too_little_flash():
    Path("tiny.yaml").write_text("hardware: {ram: 1 MiB, flash: 64 KiB}")
    result = fitted("example:kws", "out.tflite", device="tiny.yaml")
    assert [verdict.passed for verdict in result.budgets] == [True, False]
    assert "The weights take" in result.fit.obstacle
    assert not Path("out.tflite").exists()


@pytest.mark.slow
def test_when_nothing_fits_the_report_says_what_would():
    Path("out.onnx").write_text("earlier")
    flags = ("--ram", "8KiB", "-o", "out.onnx", "--save", "saved.json")
    text = mprof("fit", save(WIDE, **WEIGHTS), *flags, code=1).stdout
    fit = profiler_cli.load_record("saved.json").results[0].fit
    assert 2 * 8192 <= fit.after.arena_bytes < fit.before.arena_bytes / 8
    int8, smaller, narrower = fit.alternatives
    assert int8.arena_bytes == pytest.approx(fit.after.arena_bytes / 4, rel=0.05)
    assert (smaller.enough, narrower.enough) == (True, False)
    assert smaller.change in text
    assert fit.obstacle.split('"')[1] in ("widen", "b", "narrow")
    assert Path("out.onnx").read_text() == "earlier"


@pytest.mark.slow
def test_onnx_keeps_its_open_batch_until_it_is_split_and_takes_its_weights_along():
    onnx.save(parse(WIDE, **WEIGHTS), "model.onnx", save_as_external_data=True)
    Path("out").mkdir()
    x = {"x": noise(2, 2, 32, 32)}
    (expected,) = InferenceSession("model.onnx").run(None, x)
    assert fitted("model.onnx", "out/folded.onnx").fit.folded_pads == 1
    split = fitted("model.onnx", "out/split.onnx", batch=2, ram_bytes=100_000)
    assert split.fit.after.macs <= 1.05 * split.fit.before.macs
    assert split.static.peak_live_bytes <= 100_000
    assert any("only these input shapes" in warning for warning in split.warnings)
    for path in Path("out").iterdir():
        np.testing.assert_allclose(InferenceSession(path).run(None, x)[0], expected, 1e-4, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "kind"), [("QDQ", "QUInt8"), ("QDQ", "QInt8"), ("QOperator", "QUInt8")]
)
def test_a_quantized_onnx_model_is_split_without_changing_a_step(form, kind):
    class Samples(CalibrationDataReader):
        waiting = iter([{"x": noise(1, 2, 32, 32)}])

        def get_next(self):
            return next(self.waiting, None)

    quantize_static(
        save(WIDE, **WEIGHTS),
        "int8.onnx",
        Samples(),
        QuantFormat[form],
        per_channel=True,
        activation_type=QuantType[kind],
    )
    fit = fitted("int8.onnx", "out.onnx", ram_bytes=30_000).fit
    assert (fit.written, bool(fit.stages), fit.checks[0].error) == (True, True, 0)


@pytest.mark.public_models
def test_a_dynamic_batch_is_fitted_at_the_size_that_was_set():
    fit = fitted(public_model("kws_int8.tflite"), "out.tflite", batch=2).fit
    assert (fit.after.macs, fit.after.tflm.head_bytes) == (2 * 2_656_768, 2 * 16_000)


def test_a_branch_is_left_for_tflite_micro_to_plan():
    b = Builder()
    inputs = [b.input([1], "bool"), b.input([1, 4])]
    b.returns(b.op("IF", inputs, [1, 2], options="If", thenSubgraphIndex=1, elseSubgraphIndex=1))
    b.subgraph()
    b.returns(b.dense(b.dense(b.input([1, 4]), 4, 8), 8, 2))
    assert fitted(b.save(), "out.tflite").fit.written


@pytest.mark.slow
def test_the_plan_is_left_out_where_tflite_micro_does_better():
    b = Builder()
    b.input([64])
    fit = fitted(b.returns(b.op("RELU", [b.input([96])], [96])).save(), "out.tflite").fit
    assert (fit.after.tflm.head_bytes, fit.offline_plan) == (2 * 96 * 4, False)


def test_dense_layers_are_split_by_rows():
    text = """g (float[64,8] x) => (float[64,8] y) {
        a = Gemm <transB = 1> (x, w, bias)   b = Relu(a)   y = Gemm(b, w)
    }"""
    fit = fitted(save(text, w=(256, 8), bias=(256,)), "out.onnx", ram_bytes=40_000).fit
    assert (fit.written, fit.before.arena_bytes) == (True, 2 * 64 * 256 * 4)


@pytest.mark.slow
def test_branches_are_reordered():
    text = """g (float[1,8] x) => (float[1,8] y) {
        a = MatMul(x, up)   b = MatMul(x, up)
        c = MatMul(a, down) d = MatMul(b, down)
        y = Add(c, d)
    }"""
    fit = fitted(save(text, up=(8, 256), down=(256, 8)), "out.onnx").fit
    assert (fit.before.arena_bytes, fit.after.arena_bytes) == (2 * 1024 + 32, 1024 + 2 * 32)
    assert [node.output[0] for node in onnx.load("out.onnx").graph.node] == list("acbdy")


@pytest.mark.public_models
def test_state_and_attached_labels_survive():
    Path("model.tflite").write_bytes(public_model("mnist_lstm_float.tflite").read_bytes())
    with zipfile.ZipFile("model.tflite", "a") as archive:
        archive.writestr("labels.txt", "zero\none\n")
    result = fitted("model.tflite", "out.tflite")
    assert (result.fit.written, result.static.state_bytes) == (True, 160)
    assert zipfile.ZipFile("out.tflite").read("labels.txt") == b"zero\none\n"


@pytest.mark.slow
def test_a_rewrite_that_only_the_logits_give_away_is_not_written(monkeypatch):
    text = "g (float[1,4] x) => (float[1,4] y) { a = Add(x, w)\n y = Softmax(a) }"
    make = candidates.CandidateBuilder.make

    def spoil(*arguments):
        attempt = make(*arguments)
        save(text, path=attempt.model.path, w=np.float32([2, 2, 2, 2]))
        return attempt

    monkeypatch.setattr(candidates.CandidateBuilder, "make", spoil)
    fit = fitted(save(text, w=np.float32([1, 1, 1, 1])), "out.onnx").fit
    assert (fit.written, fit.checks[0].passed, Path("out.onnx").exists()) == (False, False, False)


@pytest.mark.slow
def test_a_model_that_tflite_micro_lacks_is_still_fitted_but_not_to_a_board():
    b = Builder()
    path = b.returns(b.op("GELU", [b.input([4])], [4])).save()
    result = fitted(path, "out.tflite")
    assert (result.fit.written, result.fit.after.tflm) == (True, None)
    assert "no kernel for GELU" in result.warnings[0]
    with pytest.raises(profiler_cli.DeviceError, match="no kernel for GELU"):
        fitted(path, "out.tflite", device="nrf52840-dk")


@pytest.mark.parametrize(
    ("output", "options", "words"),
    [
        ("model.onnx", {}, "also an input"),
        ("out.tflite", {}, "keeps the format"),
        ("out.json", {}, "--save"),
        ("out.onnx", {"device": "nucleo-f401re"}, "takes a TFLite model"),
        ("out.onnx", {"device": "nucleo-f401"}, 'Did you mean "nucleo-f401re"'),
        ("out.onnx", {"device": "pixel6"}, "is a phone"),
        ("out.onnx", {"device": "nucleo-f401re", "reserve_ram_bytes": 2**20}, "leaves none"),
        ("out.onnx", {"reserve_ram_bytes": 1}, "Add --device"),
        ("out.onnx", {"runtime": "mprof"}, "takes a TFLite model"),
        ("out.onnx", {"runtime": "litert"}, "--runtime"),
        ("out.onnx", {"ram_bytes": 0}, "--ram must be a whole number of bytes from 1 to"),
    ],
)
def test_bad_usage_is_refused(output, options, words):
    with pytest.raises(InputError, match=words):
        fitted(save(WIDE, **WEIGHTS), output, **options)

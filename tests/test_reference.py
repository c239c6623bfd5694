"""Public models, against figures that were worked out without this project's code."""

import pytest

from tests.support.command import QUICK, results
from tests.support.onnx_models import inspected
from tests.support.public import MINILM, PIPER, public_model, reference_rows


@pytest.mark.parametrize("row", reference_rows())
def test_a_reference_model_profiles_with_the_reference_figures(row):
    (result,) = results("profile", public_model(row["model"]), *row["flags"].split(), *QUICK)
    static = result["static"]
    for figure in ("macs", "peak_live_bytes", "no_reuse_bytes"):
        if row[figure]:
            assert static[figure] == int(row[figure]), figure
    assert static["exact"]
    assert static["peak_live_bytes"] <= static["arena_bytes"] <= static["no_reuse_bytes"]
    assert sum(layer["macs"] for layer in static["layers"]) == static["macs"]
    assert result["status"] == "ok"
    assert result["latency"]["mean_ms"] > 0


@pytest.mark.public_models
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("onnx:light_resnet50.onnx", 25_557_032),  # torchvision's resnet50
        ("onnx:light_vgg19.onnx", 143_667_240),  # torchvision's vgg19
        (MINILM, 22_713_216 - 147_840),  # the BertModel, less the pooler that the export omits
        (MINILM.replace("model.onnx", "model_quantized.onnx"), 22_713_216 - 147_840),
    ],
)
def test_trainable_parameters_match_pytorch(name, expected):
    assert inspected(public_model(name)).static.trainable_parameters == expected


@pytest.mark.public_models
def test_the_piper_voice_is_partial_and_names_the_nodes_that_data_sizes():
    static = inspected(public_model(PIPER)).static
    assert (static.exact, static.totals) == (False, "partial")
    assert {node.op for node in static.inexact_nodes} == {"NonZero", "Range"}
    assert "/Range" in [node.name for node in static.inexact_nodes]
    assert {layer.macs for layer in static.layers if layer.op == "ConvTranspose"} == {None}


@pytest.mark.public_models
def test_custom_operators_are_named_and_never_counted_as_zero():
    static = inspected(public_model("audio_preprocessor_custom_ops.tflite")).static
    custom = [layer for layer in static.layers if layer.op.startswith("Signal")]
    assert not static.exact
    assert [node.name for node in static.inexact_nodes] == [layer.name for layer in custom]
    assert [layer.flops for layer in custom] == [None] * 9


@pytest.mark.public_models
def test_recurrent_state_is_counted_apart():
    lstm = inspected(public_model("mnist_lstm_float.tflite")).static
    assert lstm.state_bytes == 2 * 20 * 4
    assert lstm.no_reuse_bytes == (28 * 28 + 2 * 28 * 20 + 2 * 10) * 4


def test_the_examples_cost_what_the_published_models_of_their_architecture_do():
    mobilenet, kws = results("inspect", "example:mobilenet", "example:kws")
    assert mobilenet["static"]["macs"] == 300_774_272
    assert (kws["static"]["macs"], kws["static"]["peak_live_bytes"]) == (2_656_768, 16_000)
    assert kws["model"]["inputs"] == [{"name": "mfcc", "shape": [1, 49, 10, 1], "dtype": "int8"}]

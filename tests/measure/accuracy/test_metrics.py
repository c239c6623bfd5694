from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from tests.support.onnx_models import save
from tests.support.public import public_model
from tests.support.scores import echo, evaluated, refused

RNG = np.random.default_rng(0)


def test_errors_are_those_of_scikit_learn():
    x, y = RNG.standard_normal((2, 30, 4), np.float32)
    result = evaluated(echo("N,4"), {"x": x, "y": y}, metric="mae,mse")
    expected = {"mae": metrics.mean_absolute_error(y, x), "mse": metrics.mean_squared_error(y, x)}
    assert result.quality == pytest.approx(expected)
    assert [metric.better for metric in result.evaluation.metrics] == ["lower", "lower"]


def test_miou_is_over_the_whole_set_without_the_ignored_pixels():
    x, y = RNG.random((9, 4, 6, 5), np.float32), RNG.choice([0, 1, 2, 3, 255], (9, 6, 5))
    kept = y != 255
    expected = metrics.jaccard_score(y[kept], x.argmax(1)[kept], average="macro")
    model, data = echo("N,4,H,W"), {"x": x, "y": y}
    result = evaluated(model, data, "ignore: 255", metric="miou")
    assert result.quality == {"miou": pytest.approx(expected)}
    assert "item 0 of the data has the label 255" in refused(model, data, metric="miou")


def test_a_share_has_wilsons_interval_and_labels_may_be_one_hot():
    x = np.eye(3, dtype=np.float32)[[0, 1, 2, 2, 1]]
    result = evaluated(echo("N,3"), {"x": x, "y": np.eye(3)[[0, 1, 2, 0, 0]]}, metric="top1")
    assert result.quality == {"top1": 0.6}
    expected = binomtest(3, 5).proportion_ci(method="wilson")
    assert result.evaluation.metrics[0].ci95 == pytest.approx(tuple(expected))


def test_equal_scores_are_no_hit_for_every_class():
    data = {"x": np.zeros((8, 8), np.float32), "y": np.arange(8)}
    quality = evaluated(echo("N,8"), data, metric=["top1", "top5"]).quality
    assert quality == {"top1": 1 / 8, "top5": 5 / 8}


@pytest.mark.slow
def test_one_score_needs_a_threshold():
    model, data = echo("N,1"), {"x": np.float32([[0.2], [0.7], [0.6]]), "y": [0, 1, 0]}
    assert '"threshold"' in refused(model, data)
    assert evaluated(model, data, "threshold: 0.5").quality == {"top1": 2 / 3}


def test_each_input_gets_the_array_of_its_name():
    model = save("g (float[N,2] b, float[N,2] a) => (float[N,2] y) { y = Sub(a, b) }")
    a, b = RNG.standard_normal((2, 5, 2), np.float32)
    assert evaluated(model, {"a": a, "b": b, "y": a - b}, metric="mse").quality == {"mse": 0}
    assert "Name one for each input (b, a)" in refused(model, {"x": a, "y": a}, metric="mse")


def test_the_integers_at_an_onnx_models_edge_stand_for_real_values():
    model = save(
        """g (int8[N,2] x) => (uint8[N,2] y) {
            a = DequantizeLinear(x, s, z)
            y = QuantizeLinear(a, t, u)
        }""",
        s=np.float32(0.5), z=np.int8(-3), t=np.float32(0.25), u=np.uint8(100),
    )  # fmt: skip
    x = np.float32([[1.5, -4], [10.1, 0]])
    result = evaluated(model, {"x": x, "y": x}, metric="mae")
    assert result.quality == {"mae": pytest.approx(0.1 / 4, abs=1e-6)}
    (warning,) = evaluated(model, {"x": 50 * x, "y": x}, metric="mae").warnings
    assert "75% of the values are outside" in warning


@pytest.mark.public_models
def test_a_model_with_state_starts_afresh_for_each_item():
    model = public_model("mnist_lstm_float.tflite")
    x = RNG.random((1, 28, 28), np.float32).repeat(3, 0)
    Path("own.py").write_text("def spread(labels, outputs): return outputs.std(0).max()")
    assert evaluated(model, {"x": x}, metric="own.py:spread").quality["spread"] < 1e-7


def test_an_own_metric_may_give_several_figures_and_take_the_outputs_first():
    Path("own.py").write_text(
        "def both(predictions, labels):\n"
        "    return {'bias_error': (predictions - labels).mean(), 'count': len(labels)}\n"
        "def broken(labels, outputs): return 1 / 0\n"
    )
    model, data = echo("N,1"), {"x": np.float32([[3], [5]]), "y": [[1.0], [1.0]]}
    result = evaluated(model, data, metric="own.py:both", budgets=["count>=2", "bias_error<=1"])
    assert result.quality == {"bias_error": 3, "count": 2}
    assert [metric.better for metric in result.evaluation.metrics] == ["lower", "higher"]
    assert [verdict.passed for verdict in result.budgets] == [True, False]
    assert "ZeroDivisionError" in refused(model, data, metric="own.py:broken")
    assert "cannot be loaded" in refused(model, data, metric="own.py:absent")


def test_an_own_metric_has_the_guards_of_the_others():
    def hits(labels, outputs):
        return (outputs.argmax(1) == labels).mean()

    model, data = echo("N,3"), {"x": np.eye(3, dtype=np.float32)[[1, 2, 0]], "y": [0, 1, 9]}
    assert evaluated(model, data, "label_offset: 1\nignore: 9", metric=hits).quality == {"hits": 1}
    root = save("g (float[N,3] x) => (float[N,3] y) { y = Sqrt(x) }")
    assert evaluated(root, data | {"x": -data["x"]}, metric=hits).status == "failed"


def test_a_row_of_bytes_with_no_scale_is_scores():
    x = np.uint8([[9, 200, 3], [7, 1, 2]])
    halved = save("g (uint8[N,3] x) => (uint8[N,3] y) { y = Div(x, k) }", k=np.uint8(2))
    data = {"x": x, "y": np.eye(3, dtype=int)[[1, 2]]}
    result = evaluated(halved, data, metric="top1", reference=echo("N,3", "uint8"))
    assert (result.quality["top1"], result.quality["agreement"]) == (0.5, 1)


@pytest.mark.slow
def test_with_no_data_a_reference_is_fed_noise_and_says_so():
    halved = save("g (float[N,6] x) => (float[N,6] y) { y = Mul(x, k) }", k=np.float32(0.5))
    result = evaluated(halved, reference=echo("N,6"))
    snr_db = pytest.approx(20 * np.log10(2))
    assert result.quality == {"agreement": 1, "cosine": pytest.approx(1), "snr_db": snr_db}
    assert "generated noise" in result.warnings[0]

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import f1_score, top_k_accuracy_score

from tests.support import digits
from tests.support.boards import need_qemu
from tests.support.command import mprof, results
from tests.support.micro import interpreter
from tests.support.phones import stored_on
from tests.support.scores import evaluated


def in_tflite_micro(path, x):
    micro, found = interpreter(path), []
    details = micro.get_output_details(0)["quantization_parameters"]
    for item in x:
        micro.set_input((np.rint(item[None] / np.float32(1 / 255)) - 128).astype(np.int8), 0)
        micro.invoke()
        found += list((micro.get_output(0) - details["zero_points"]) * details["scales"])
    return np.array(found)


@pytest.mark.slow
@pytest.mark.parametrize("write", [digits.as_onnx, digits.as_tflite])
def test_scores_are_those_of_scikit_learn(write):
    net, x, y = digits.trained()
    flags = ["--metric", "top5", "--metric", "top1"]
    (result,) = results("evaluate", write(), "--data", digits.data(), *flags)
    assert 0.8 < net.score(x, y) < 1
    assert list(result["quality"].items()) == [
        ("top5", top_k_accuracy_score(y, net.predict_proba(x), k=5)),
        ("top1", net.score(x, y)),
    ]
    assert (result["evaluation"]["items"], result["warnings"]) == (597, [])
    assert "latency" not in result


@pytest.mark.qemu
def test_an_int8_model_scores_on_an_emulated_board_as_in_tflite_micro():
    need_qemu()
    _, x, y = digits.trained()
    path = digits.as_tflite(dtype="int8")
    top1 = (in_tflite_micro(path, x).argmax(1) == y)[:200].mean()
    result = evaluated(path, {"x": x[:200], "y": y[:200]}, device="qemu-m4")
    assert result.quality == {"top1": top1}
    assert top1 > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("write", [digits.as_onnx, digits.as_tflite])
def test_a_phone_scores_as_this_machine_does_and_keeps_none_of_the_data(phone, write):
    net, x, y = digits.trained()
    result = evaluated(write(), digits.data(), device="pixel6")
    assert (result.target.device, result.quality) == ("pixel6", {"top1": net.score(x, y)})
    assert not any(x[1].tobytes() in Path(file).read_bytes() for file in stored_on(phone))


def test_the_items_that_fill_a_last_batch_are_not_scored():
    net, x, y = digits.trained()
    result = evaluated(digits.as_onnx(), {"x": x[:130], "y": y[:130]}, batch=64)
    assert result.quality == {"top1": net.score(x[:130], y[:130])}
    assert result.evaluation.items == 130


def test_images_in_folders_are_scored_by_the_names_of_the_classes():
    names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    x, y = digits.as_images(names=names)
    model = digits.as_onnx(shape="N,1,8,8")
    result = evaluated(model, "images", f"pixels: 0..1\nclasses: [{', '.join(names)}]")
    assert result.quality == {"top1": digits.trained()[0].score(x, y)}
    (warning,) = evaluated(model, "images", "pixels: 0..1").warnings  # in the alphabet's order
    assert "no better than chance" in warning


@pytest.mark.slow
def test_a_function_of_the_users_own_is_a_metric_with_a_budget():
    net, x, y = digits.trained()
    Path("mine.py").write_text(
        "from sklearn.metrics import f1_score\n"
        "def f1(labels, outputs):\n"
        "    print('noise')\n"
        "    return f1_score(labels, outputs.argmax(1), average='macro')\n"
    )
    flags = ["--data", digits.data(), "--metric", "mine:f1", "--budget", "f1>=0.999"]
    (result,) = results("evaluate", digits.as_onnx(), *flags, code=1)
    assert result["quality"] == {"f1": f1_score(y, net.predict(x), average="macro")}


@pytest.mark.slow
def test_a_reference_gives_agreement_and_the_signal_to_noise_ratio():
    net, x, _ = digits.trained()
    path = digits.as_tflite(dtype="int8")
    found = in_tflite_micro(path, x)
    expected = (x @ net.coefs_[0] + net.intercepts_[0]).clip(0) @ net.coefs_[1] + net.intercepts_[1]
    snr_db = 10 * np.log10((expected**2).sum() / ((expected - found) ** 2).sum())
    quality = evaluated(path, {"x": x}, reference=digits.as_onnx()).quality
    # The engines round apart by a step now and then.
    assert quality["snr_db"] == pytest.approx(snr_db, abs=0.3)
    agreement = (np.argmax(found, 1) == net.predict(x)).mean()
    assert quality["agreement"] == pytest.approx(agreement, abs=0.006)


@pytest.mark.slow
def test_one_table_has_quality_latency_and_memory_for_each_variant(monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")
    net, x, y = digits.trained()
    models = digits.as_onnx(), digits.as_tflite(dtype="int8")
    flags = ["--data", digits.data(), "--runs", "1", "--warmup", "0", "--budget", "top1>=80%"]
    text = mprof("profile", *models, *flags, "-o", "all.csv").stdout
    heading, titles, *rows = text[text.index("Quality on") :].splitlines()[:4]
    assert "digits.npz" in heading
    assert all(
        title in titles for title in ("top1", "Median, ms", "Activations", "Peak RSS", "Pareto")
    )
    assert f"{net.score(x, y):.4f}" in next(row for row in rows if "digits.onnx" in row)
    assert ",data,items,quality.top1,reference\n" in Path("all.csv").read_text()

"""Each figure of agreement says what it was measured on."""

import csv
import io

import numpy as np
import pytest

from tests.support.command import QUICK, mprof
from tests.support.conversions import convnet
from tests.support.copies import noise
from tests.support.onnx_models import save


def two_outputs(path, gain):
    text = """g (float[N,3] x) => (float[N,3] first, float[N,3] second) {
        first = Identity(x)
        second = Mul(x, gain)
    }"""
    return save(text, path=path, gain=np.float32(gain))


def reported(*words):
    """Return the result in each format."""
    mprof(*words, "-o", "record.json")
    forms = ("table", "md", "html", "junit", "csv", "bencher")
    return {form: mprof("report", "record.json", "--format", form).stdout for form in forms}


def test_a_score_names_its_inputs_and_its_output_in_every_format():
    """The second output is a tenth off, which is 20 dB."""
    texts = reported(
        "evaluate", two_outputs("a.onnx", 1.1), "--reference", two_outputs("b.onnx", 1)
    )
    assert [form for form, text in texts.items() if "generated" not in text] == []
    assert "Quality on" not in texts["table"]
    for form in ("table", "md", "html"):
        assert "snr_db is for the worst output" in texts[form]
    assert 'agreement is for the output "first"' in " ".join(texts["table"].split())
    assert 'snr_db: 20.0 dB, on 32 generated inputs, against b.onnx, in "second"' in texts["junit"]
    (row,) = csv.DictReader(io.StringIO(texts["csv"]))
    assert (row["output.snr_db"], row["output.agreement"]) == ("second", "first")


@pytest.mark.slow
@pytest.mark.usefixtures("own_cache")
def test_a_table_of_conversions_names_the_inputs_of_each_proof():
    texts = reported("inspect", convnet(), "--quantize", "fp16,dynamic")
    for form in ("table", "md", "html", "junit"):
        assert "4 random inputs" in texts[form], form
    row = next(csv.DictReader(io.StringIO(texts["csv"])))
    assert (row["proof_data"], row["proof_samples"]) == ("generated", "4")


@pytest.mark.slow
def test_a_comparison_names_the_input_of_its_outputs():
    words = "compare", convnet(), "model.onnx", *QUICK
    assert "on 1 random input" in mprof(*words).stdout
    np.save("x.npy", noise(1, 3, 8, 8))
    assert "on 1 given input" in mprof(*words, "--input", "x.npy").stdout


@pytest.mark.slow
def test_one_file_may_give_all_of_a_comparisons_inputs_or_some():
    save("g (float[1,4] a, float[1,4] b) => (float[1,4] y) { y = Add(a, b) }")
    np.savez("all.npz", a=noise(1, 4), b=noise(1, 4))
    np.savez("some.npz", a=noise(1, 4))
    words = "compare", "model.onnx", "model.onnx", *QUICK, "--input"
    assert "(on 1 given input)" in mprof(*words, "all.npz").stdout
    assert "with random data in its other tensors" in mprof(*words, "some.npz").stdout

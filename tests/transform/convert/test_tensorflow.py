import re
from pathlib import Path

import numpy as np
import pytest

from profiler_cli.transform.convert.environments import TENSORFLOW
from tests.support.command import mprof, results
from tests.support.conversions import converted, errors, run_with
from tests.support.copies import noise, run
from tests.support.public import public_model

pytestmark = pytest.mark.usefixtures("own_cache")


def complaint(*arguments):
    return mprof("convert", *arguments, code=2).stderr.splitlines()[-1]


@pytest.mark.public_models
def test_a_keras_2_file_goes_to_both_formats_and_a_second_run_needs_no_tool(own_cache):
    source = public_model("resnet8_keras2.h5")
    for name in ("out.onnx", "out.tflite"):
        result = converted(source, "-o", name)
        assert result["static"]["macs"] == 12_501_632
        assert errors(result).keys() == {"dense", "dense (logits)"}
        assert max(errors(result).values()) < 1e-4
        assert result["conversion"]["tools"]["tensorflow"] == "2.22.0"
    image = 128 + 40 * noise(1, 32, 32, 3)
    published = run(public_model("resnet8_float.tflite"), image)[0]
    for name in ("out.onnx", "out.tflite"):
        np.testing.assert_allclose(run(name, image)[0], published, atol=1e-4)

    (own_cache / "environments").unlink()
    (result,) = results("inspect", source)
    assert (result["conversion"]["cached"], result["model"]["format"]) == (True, "tflite")
    assert not (own_cache / "environments").exists()


@pytest.mark.converters
def test_a_saved_model_a_frozen_graph_and_a_keras_3_file():
    run_with(
        TENSORFLOW,
        """
        import keras, tensorflow as tf
        left, right = keras.Input((4,), name="left"), keras.Input((4,), name="right")
        model = keras.Model([right, left], keras.layers.Dense(3, name="scores")(left - 2 * right))
        model.save("model.keras")
        model.export("saved")
        with tf.Graph().as_default() as graph:
            raw = tf.compat.v1.placeholder("float32", [None, None], name="raw")
            scaled = tf.identity(raw / 255, name="scaled")
            tf.nn.softmax(tf.matmul(scaled, tf.constant([[1.0, 2], [3, 5]]), name="product"))
        open("frozen.pb", "wb").write(graph.as_graph_def().SerializeToString())
        """,
    )
    result = converted("saved", "-o", "saved.onnx", "--batch", 2)
    assert (result["static"]["macs"], result["conversion"]["proof"]["passed"]) == (24, True)
    assert errors(converted("model.keras", "-o", "model.tflite"))["scores"] < 1e-5

    flags = ("--inputs", "scaled:0", "--outputs", "product", "-o", "frozen.tflite")
    assert "Add --shape scaled=1xN" in complaint("frozen.pb", *flags)
    converted("frozen.pb", *flags, "--shape", "1x2")
    assert run("frozen.tflite", np.float32([[1, 10]]))[0].tolist() == [[31, 52]]


@pytest.mark.converters
def test_code_needs_trust_and_an_unsupported_operator_is_named():
    run_with(
        TENSORFLOW,
        """
        import tensorflow as tf, tf_keras
        marking = tf_keras.layers.Lambda(lambda x: open("ran", "w").close() or x, input_shape=[2])
        tf_keras.Sequential([marking]).save("lambda.h5")
        module = tf.Module()
        module.f = tf.function(lambda x: tf.linalg.svd(x)[0], [tf.TensorSpec([1, 4, 4])])
        tf.saved_model.save(module, "svd", module.f)
        """,
    )
    Path("ran").unlink()
    assert "Lambda layer, which runs its own code" in complaint("lambda.h5", "-o", "out.onnx")
    assert not Path("ran").exists()
    for name in ("out.onnx", "out.tflite"):
        message = complaint("svd", "-o", name)
        assert "cannot convert the operator Svd" in message
        assert "Svd" in Path(re.search(r"The log: (.*)", message)[1]).read_text()
        assert not Path(name).exists()


@pytest.mark.public_models
def test_an_int8_tflite_model_goes_to_onnx():
    result = converted(public_model("resnet8_int8.tflite"), "-o", "out.onnx")
    proof = result["conversion"]["proof"]
    assert result["static"]["macs"] == result["conversion"]["source"]["macs"] == 12_501_632
    assert [each["snr_db"] > 20 for each in proof["outputs"]] == [True, True]
    assert proof["tolerance"] is None

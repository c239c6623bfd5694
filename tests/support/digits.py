"""A small network that is trained on scikit-learn's digits, and written in each format."""

import functools
import warnings
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from PIL import Image

from tests.support.onnx_models import save
from tests.support.tflite_models import Builder

_TRAINED_ON = 1200


@functools.cache
def trained():
    """Return the classifier, and the pixels (0 to 1) and labels that it has not seen."""
    from sklearn.datasets import load_digits
    from sklearn.neural_network import MLPClassifier

    x, y = load_digits(return_X_y=True)
    x = (x / 16).astype(np.float32)
    with warnings.catch_warnings(action="ignore"):  # it is meant to stop while it still errs
        net = MLPClassifier((24,), max_iter=60, random_state=0).fit(
            x[:_TRAINED_ON], y[:_TRAINED_ON]
        )
    return net, x[_TRAINED_ON:], y[_TRAINED_ON:]


def data(path="digits.npz"):
    _, x, y = trained()
    np.savez(path, x=x, y=y)
    return Path(path)


def as_onnx(path="digits.onnx", shape="N,64"):
    net = trained()[0]
    text = f"""g (float[{shape}] pixels) => (float[N,10] scores) {{
        f = Flatten(pixels)
        a = Gemm(f, w0, b0)
        h = Relu(a)
        scores = Gemm(h, w1, b1)
    }}"""
    weights = dict(zip(("w0", "w1", "b0", "b1"), (*net.coefs_, *net.intercepts_), strict=True))
    return save(text, path=path, **weights)


def as_tflite(path="digits.tflite", dtype="float32"):
    """In int8, each tensor's scale comes from its range on the data."""
    net, values, _ = trained()
    b = Builder()

    def scaled(tensor, scale, zero=0):
        if dtype == "int8":
            found = schema.QuantizationParametersT(scale=[scale], zeroPoint=[zero])
            b.graph.tensors[tensor].quantization = found
        return tensor

    def stored(array, scale, kind):
        array = np.rint(array / scale).astype(kind) if dtype == "int8" else array
        return scaled(b.constant(np.ascontiguousarray(array)), scale)

    step = 1 / 255
    tensor = scaled(b.input([1, 64], dtype), step, -128)
    for weight, bias, relu in zip(net.coefs_, net.intercepts_, (1, 0), strict=True):
        own = abs(weight).max() / 127
        inputs = [tensor, stored(weight.T, own, np.int8), stored(bias, own * step, np.int32)]
        values = (values @ weight + bias).clip(0 if relu else None)
        step = (values.max() - values.min()) / 255
        tensor = b.op(
            "FULLY_CONNECTED", inputs, [1, len(bias)], dtype, "FullyConnected",
            fusedActivationFunction=relu,
        )  # fmt: skip
        scaled(tensor, step, round(-128 - values.min() / step))
    return b.returns(tensor).save(path)


def as_images(folder="images", count=60, names=tuple("0123456789")):
    """Save the first digits as PNG, a folder for each class. Return what the files hold."""
    _, x, y = trained()
    pixels = np.rint(x[:count] * 255).astype(np.uint8)
    for position, (values, label) in enumerate(zip(pixels, y, strict=False)):
        Path(folder, names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values.reshape(8, 8)).save(Path(folder, names[label], f"{position}.png"))
    return pixels / np.float32(255), y[:count]

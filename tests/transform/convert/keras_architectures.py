"""Write a spread of Keras models with TensorFlow's own converter, at its default settings.

This runs in TensorFlow's environment. Each file is NAME.INPUT.TYPE.tflite, where INPUT says which
dimensions are dynamic: the `batch`, the batch and the image `size`, or none (`fixed`).
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers as L  # noqa: N812

IMAGE, SIGNAL, VOLUME, TOKENS = (16, 16, 3), (24, 6), (6, 8, 8, 2), (12,)


def chain(*layers):
    def build(x):
        for layer in layers:
            x = layer(x)
        return x

    return build


def conv(filters=4, size=3, **options):
    return L.Conv2D(filters, size, **{"padding": "same", "activation": "relu"} | options)


def unet(x):
    skip = conv()(x)
    low = conv(8)(L.MaxPooling2D()(skip))
    return conv(2, 1)(L.Concatenate()([skip, L.UpSampling2D()(low)]))


def residual(x):
    x = conv()(x)
    y = L.BatchNormalization()(conv()(conv()(x)))
    return L.Dense(3)(L.GlobalAveragePooling2D()(L.ReLU()(x + y)))


def squeeze_excite(x):
    x = conv(8)(x)
    gate = chain(L.GlobalAveragePooling2D(), L.Dense(2), L.Dense(8, activation="sigmoid"))(x)
    return conv()(x * L.Reshape((1, 1, 8))(gate))


def transformer(x):
    x = L.Dense(8)(x)
    x = L.LayerNormalization()(x + L.MultiHeadAttention(2, 4)(x, x))
    x = L.LayerNormalization()(x + L.Dense(8)(L.Dense(16, activation="gelu")(x)))
    return L.Dense(3)(L.GlobalAveragePooling1D()(x))


def causal_attention(x):
    x = L.Embedding(20, 8)(x)
    return L.Dense(20)(L.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))


def patch_attention(x):
    x = L.Reshape((-1, 8))(L.Conv2D(8, 4, 4)(x))
    return L.Dense(3)(L.Attention()([x, x]))


def mobilenet(x):
    options = {"weights": None, "include_top": False, "pooling": "avg"}
    return keras.applications.MobileNet(x.shape[1:], alpha=0.25, **options)(x)


def architectures():
    """Yield a name, one item's shape, the kinds of input to build it with, and its layers."""
    both, batch, fixed = ("batch", "size"), ("batch",), ("fixed",)
    yield "flatten", IMAGE, batch, chain(conv(), L.MaxPooling2D(), L.Flatten(), L.Dense(5))
    yield "separable", IMAGE, both, chain(L.SeparableConv2D(8, 3), L.DepthwiseConv2D(3, 2))
    yield "dilated", IMAGE, both, chain(conv(), conv(dilation_rate=2))
    yield "grouped", IMAGE, both, chain(conv(8), conv(8, groups=2))
    yield "deconv", IMAGE, both, chain(conv(), L.Conv2DTranspose(6, 3, 2, "same"), conv(2, 1))
    yield "unet", IMAGE, both, unet
    yield "bilinear", IMAGE, both, chain(L.UpSampling2D(2, interpolation="bilinear"), conv())
    yield "crop_pad", IMAGE, both, chain(L.Cropping2D(2), L.ZeroPadding2D(1), conv(strides=2))
    yield "residual", IMAGE, both, residual
    yield "squeeze_excite", IMAGE, both, squeeze_excite
    yield "group_norm", IMAGE, both, chain(conv(8), L.GroupNormalization(2), conv())
    yield "permute", IMAGE, both, chain(conv(), L.Reshape((-1, 4)), L.Permute((2, 1)))
    yield "patch_attention", IMAGE, both, patch_attention
    yield "mobilenet", (32, 32, 3), ("size",), mobilenet
    causal = L.Conv1D(8, 3, padding="causal", dilation_rate=2)
    yield "conv1d", SIGNAL, both, chain(causal, L.MaxPooling1D(), L.Conv1DTranspose(4, 3, 2))
    yield "conv3d", VOLUME, both, chain(L.Conv3D(4, 3), L.Conv3DTranspose(2, 2, 2))
    yield "transformer", SIGNAL, both, transformer
    yield "embedding", TOKENS, batch, chain(L.Embedding(20, 8), L.Flatten(), L.Dense(3))
    yield "causal_attention", TOKENS, batch, causal_attention
    yield "repeat", (6,), batch, chain(L.Dense(4), L.RepeatVector(5), L.Dense(3))
    frames = L.TimeDistributed(conv()), L.TimeDistributed(L.Flatten())
    yield "time_distributed", (3, 8, 8, 2), batch, chain(*frames, L.Dense(3))
    yield "unrolled_gru", (4, 6), batch, chain(L.GRU(8, unroll=True), L.Dense(3))
    # The converter rejects a recurrent loop whose batch is dynamic, and crashes in quantizing one.
    yield "lstm", SIGNAL, fixed, chain(L.LSTM(8, return_sequences=True), L.Dense(3))
    yield "gru", SIGNAL, fixed, chain(L.GRU(8), L.Dense(3))
    yield "bidirectional", SIGNAL, fixed, chain(L.Bidirectional(L.SimpleRNN(8)), L.Dense(3))


def write(name, item, kind, build):
    dtype = "int32" if item == TOKENS else "float32"
    resizable = max(len(item) - 1, 1) if kind == "size" else 0
    shape = (None,) * resizable + item[resizable:]
    x = keras.Input(shape, 1 if kind == "fixed" else None, dtype)
    model = keras.Model(x, build(x))
    rng = np.random.default_rng(0)
    samples = [[rng.uniform(0, 4, (1, *item)).astype(dtype)] for _ in range(2)]
    for precision in ("float",) if kind == "fixed" else ("float", "int8"):
        converter = tf.lite.TFLiteConverter.from_keras_model(model)
        if precision == "int8":
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: samples
        Path(f"{name}.{kind}.{precision}.tflite").write_bytes(converter.convert())


if __name__ == "__main__":
    for name, item, kinds, build in architectures():
        for kind in kinds:
            write(name, item, kind, build)

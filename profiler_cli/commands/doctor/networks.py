"""The self-test's network: three small convolutions, which fit the smallest board.

It has no pooling or softmax, so a wrong value anywhere shows in the output.
"""

from typing import Any

import numpy as np

_SIDE, _INPUTS, _CHANNELS = 8, 4, 16


def as_onnx(dtype: str) -> bytes:
    """Return it in `float32`, or in `int8` as pairs of QuantizeLinear and DequantizeLinear."""
    from onnx import numpy_helper, parser

    rng, nodes, x = np.random.default_rng(0), [], "x"
    constants: dict[str, Any] = {}

    def quantized(name: str) -> str:
        if dtype != "int8":
            return name
        constants.update(scale=np.float32(1 / 32), zero=np.uint8(128))
        nodes.append(f"{name}_q = QuantizeLinear({name}, scale, zero)")
        nodes.append(f"{name}_d = DequantizeLinear({name}_q, scale, zero)")
        return f"{name}_d"

    for name, groups, shape in (
        ("dense", 1, (_INPUTS, 3, 3)),
        ("depthwise", _CHANNELS, (1, 3, 3)),
        ("pointwise", 1, (_CHANNELS, 1, 1)),
    ):
        # With 7 bits, no kernel's sum of two products saturates.
        steps = rng.integers(-63, 64, (_CHANNELS, *shape), np.int8)
        scale = np.float32(np.sqrt(3 / np.prod(shape)) / 63)
        if dtype == "int8":
            constants |= {f"{name}_q": steps, f"{name}_scale": scale, "centre": np.int8(0)}
            nodes.append(f"{name} = DequantizeLinear({name}_q, {name}_scale, centre)")
        else:
            constants[name] = steps * scale
        window = f"pads = {[shape[1] // 2] * 4}, group = {groups}"
        nodes.append(f"{name}_y = Conv<{window}>({quantized(x)}, {name})")
        x = f"{name}_y"
    y = quantized(x)
    image = f"{_SIDE},{_SIDE}"
    model = parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[1,{_INPUTS},{image}] x) => (float[1,{_CHANNELS},{image}] {y}) {{
            {" ".join(nodes)}
        }}""")
    arrays = (numpy_helper.from_array(np.array(value), name) for name, value in constants.items())
    model.graph.initializer.extend(arrays)
    return bytes(model.SerializeToString())


def as_tflite(dtype: str) -> bytes:
    """Return it in `float32` or `int8`."""
    from profiler_cli.graph.examples.tflite_network import TfliteNetwork

    net, shape = TfliteNetwork(0, dtype, any_batch=False), (1, _SIDE, _SIDE, _CHANNELS)
    stride = {"strideH": 1, "strideW": 1}
    x = first = net.tensor("x", (1, _SIDE, _SIDE, _INPUTS))
    inputs = [x, *net.weights("dense", (_CHANNELS, 3, 3, _INPUTS), axis=0)]
    x = net.add("CONV_2D", "dense", inputs, shape, "Conv2D", **stride)
    inputs = [x, *net.weights("depthwise", (1, 3, 3, _CHANNELS), axis=3)]
    options = {"depthMultiplier": 1, **stride}
    x = net.add("DEPTHWISE_CONV_2D", "depthwise", inputs, shape, "DepthwiseConv2D", **options)
    inputs = [x, *net.weights("pointwise", (_CHANNELS, 1, 1, _CHANNELS), axis=0)]
    return net.pack(first, net.add("CONV_2D", "y", inputs, shape, "Conv2D", **stride))

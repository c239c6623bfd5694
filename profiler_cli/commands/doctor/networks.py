"""The self-test's network: three small convolutions, which fit the smallest board.

It has no pooling or softmax, so a wrong value anywhere shows in the output.
"""

import numpy as np

_SIDE, _INPUTS, _CHANNELS = 8, 4, 16


def as_onnx() -> bytes:
    """Return it in float32."""
    from onnx import numpy_helper, parser

    model = parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[1,{_INPUTS},{_SIDE},{_SIDE}] x) => (float[1,{_CHANNELS},{_SIDE},{_SIDE}] y) {{
            a = Conv<pads = [1,1,1,1]>(x, dense)
            b = Relu(a)
            c = Conv<pads = [1,1,1,1], group = {_CHANNELS}>(b, depthwise)
            y = Conv(c, pointwise)
        }}""")
    rng = np.random.default_rng(0)
    filters = {"dense": (_INPUTS, 3, 3), "depthwise": (1, 3, 3), "pointwise": (_CHANNELS, 1, 1)}
    for name, shape in filters.items():
        weights = rng.normal(0, 1 / np.sqrt(np.prod(shape)), (_CHANNELS, *shape))
        model.graph.initializer.append(numpy_helper.from_array(weights.astype(np.float32), name))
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

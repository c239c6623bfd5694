"""The DS-CNN keyword spotter (Zhang et al., 2017) at MLPerf Tiny's size, in int8 TFLite."""

from profiler_cli.graph.examples.tflite_network import TfliteNetwork
from profiler_cli.graph.formats.tflite import schema

_CHANNELS, _WORDS = 64, 12
_MAP = (1, 25, 5, _CHANNELS)


def build() -> bytes:
    """Return the model file."""
    net = TfliteNetwork(seed=0)
    relu = schema.ActivationFunctionType.RELU
    window = {"padding": schema.Padding.SAME, "fusedActivationFunction": relu}
    unit_stride = {"strideH": 1, "strideW": 1, **window}

    x = features = net.tensor("mfcc", (1, 49, 10, 1))
    weights = net.weights("stem", (_CHANNELS, 10, 4, 1), axis=0)
    x = net.add("CONV_2D", "stem", [x, *weights], _MAP, "Conv2D", strideH=2, strideW=2, **window)
    for number in range(1, 5):
        name, options = f"block{number}/depthwise", {"depthMultiplier": 1, **unit_stride}
        inputs = [x, *net.weights(name, (1, 3, 3, _CHANNELS), axis=3)]
        x = net.add("DEPTHWISE_CONV_2D", name, inputs, _MAP, "DepthwiseConv2D", **options)
        name = f"block{number}/pointwise"
        inputs = [x, *net.weights(name, (_CHANNELS, 1, 1, _CHANNELS), axis=0)]
        x = net.add("CONV_2D", name, inputs, _MAP, "Conv2D", **unit_stride)
    whole_map = {"filterHeight": 25, "filterWidth": 5, "strideH": 25, "strideW": 5}
    whole_map["padding"] = schema.Padding.VALID
    x = net.add("AVERAGE_POOL_2D", "pool", [x], (1, 1, 1, _CHANNELS), "Pool2D", **whole_map)
    inputs = [x, *net.weights("logits", (_WORDS, _CHANNELS), axis=0)]
    x = net.add("FULLY_CONNECTED", "logits", inputs, (1, _WORDS), "FullyConnected")
    x = net.add("SOFTMAX", "words", [x], (1, _WORDS), "Softmax", beta=1.0)
    return net.pack(features, x)

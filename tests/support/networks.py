"""Seeded random convolutional networks, with odd shapes, strides, dilations, pads and branches."""

import random

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import helper, numpy_helper

from tests.support.tflite_models import Builder


def random_tflite(seed, dtype):
    """Save an NHWC network whose tensors each have their own scale and zero point."""
    rng, b = random.Random(seed), Builder()
    numbers = np.random.default_rng(seed)

    def shape(tensor):
        return list(b.graph.tensors[tensor].shape)

    def scaled(tensor, scales, zero=0, axis=0):
        if dtype == "int8":
            zeros = [zero] * len(scales)
            b.graph.tensors[tensor].quantization = schema.QuantizationParametersT(
                scale=list(scales), zeroPoint=zeros, quantizedDimension=axis
            )
        return tensor

    def op(name, inputs, dims, options=None, like=None, **fields):
        y = b.op(name, inputs, dims, dtype, options, **fields)
        if like is None:
            return scaled(y, [0.05], rng.choice([-128, -20, 0, 7]))
        b.graph.tensors[y].quantization = b.graph.tensors[like].quantization
        return y

    def window(x, channels, dilations=(1, 1)):
        kernel = [rng.choice([1, 2, 3, 3, 5]) for _ in "hw"]
        strides, (n, *sizes, _) = [rng.choice([1, 1, 1, 2, 3]) for _ in "hw"], shape(x)
        extents = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        is_valid = rng.random() < 0.4 and all(map(int.__le__, extents, sizes))
        spans = zip(sizes, extents, strides, strict=True)
        out = [-(-(size - (e - 1) * is_valid) // stride) for size, e, stride in spans]
        fields = {"padding": int(is_valid), "strideH": strides[0], "strideW": strides[1]}
        return kernel, [n, *out, channels], fields

    def convolve(x, is_depthwise, channels=None):
        depth = shape(x)[3]
        dilations = [rng.choice([1, 1, 2]) for _ in "hw"]
        if channels:
            kernel, dims = [1, 1], [*shape(x)[:3], channels]
            fields = {"strideH": 1, "strideW": 1}
        else:
            channels = depth * rng.choice([1, 1, 2]) if is_depthwise else rng.randint(2, 9)
            kernel, dims, fields = window(x, channels, dilations)
        fields |= {"dilationHFactor": dilations[0], "dilationWFactor": dilations[1]}
        filters = (1, *kernel, channels) if is_depthwise else (channels, *kernel, depth)
        spread = (np.prod(filters) / channels) ** -0.5
        weight, bias = numbers.uniform(-1, 1, filters), numbers.uniform(-1, 1, channels)
        scales = spread / 100 * numbers.uniform(0.7, 1.3, channels)
        if dtype == "int8":
            weight, bias = (weight * 127).astype(np.int8), (bias * 500).astype(np.int32)
        else:
            weight, bias = (weight * spread).astype(np.float32), bias.astype(np.float32)
        weights = scaled(b.constant(weight), scales, axis=3 * is_depthwise)
        inputs = [x, weights, scaled(b.constant(bias), scales * 0.05)]
        if is_depthwise:
            fields["depthMultiplier"] = channels // depth
            return op("DEPTHWISE_CONV_2D", inputs, dims, "DepthwiseConv2D", **fields)
        return op("CONV_2D", inputs, dims, "Conv2D", fusedActivationFunction=1, **fields)

    def pool(x):
        (height, width), dims, fields = window(x, shape(x)[3])
        name = rng.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
        return op(name, [x], dims, "Pool2D", x, filterHeight=height, filterWidth=width, **fields)

    def pad(x):
        pads = [[0, 0], *([rng.randint(0, 1), rng.randint(0, 2)] for _ in "hw"), [0, 0]]
        dims = [size + sum(each) for size, each in zip(shape(x), pads, strict=True)]
        return op("PAD", [x, b.constant(np.int32(pads))], dims, like=x)

    def residual(x):
        return op("ADD", [x, convolve(x, False, shape(x)[3])], shape(x), "Add")

    def concatenate(x):
        dims = [*shape(x)[:3], 2 * shape(x)[3]]
        return op(
            "CONCATENATION",
            [x, op("RELU", [x], shape(x), like=x)],
            dims,
            "Concatenation",
            x,
            axis=3,
        )

    def transpose(x):
        n, h, w, c = shape(x)
        return op("TRANSPOSE", [x, b.constant(np.int32([0, 2, 1, 3]))], [n, w, h, c], like=x)

    layers = [lambda x: convolve(x, False), lambda x: convolve(x, True)] * 2
    layers += [pool, pad, pad, residual, concatenate, transpose]
    first = [rng.choice([1, 1, 2]), rng.randint(9, 30), rng.randint(9, 30), rng.randint(1, 4)]
    tensors = [scaled(b.input(first, dtype), [0.05], -3)]
    for _ in range(rng.randint(2, 6)):
        tensors.append(rng.choice(layers)(tensors[-1]))
    early = [tensors[rng.randrange(1, len(tensors) - 1)]] * (rng.random() < 0.3)
    return b.returns(tensors[-1], *early, signature="serving_default").save()


def random_onnx(seed):
    """Save a network of one or two spatial axes, in an old opset or a new one."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    opset, rank = rng.choice([9, 11, 13, 19, 21]), rng.choice([1, 2, 2])
    nodes, weights = [], []
    first = [rng.choice([1, 2]), rng.choice([2, 4]), *(rng.randint(24, 40) for _ in range(rank))]

    def model(outputs):
        declared = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, first)
        ends = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(nodes, "random", [declared], ends, weights)
        imports = [helper.make_opsetid("", opset)]
        return onnx.shape_inference.infer_shapes(
            helper.make_model(graph, opset_imports=imports, ir_version=10)
        )

    def shape(name):
        dims = model([name]).graph.output[0].type.tensor_type.shape.dim
        return first if name == "x" else [dim.dim_value for dim in dims]

    def constant(value):
        array = numbers.uniform(0.1, 1, value).astype("f") if isinstance(value, tuple) else value
        weights.append(numpy_helper.from_array(array, f"w{len(weights)}"))
        return weights[-1].name

    def op(name, *inputs, **attributes):
        nodes.append(helper.make_node(name, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def window(x):
        kernel = [min(size, rng.choice([1, 2, 3, 3])) for size in shape(x)[2:]]
        found = {"kernel_shape": kernel, "strides": [rng.randint(1, min(k, 2)) for k in kernel]}
        mode = rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
        pads = [rng.randrange(k) for k in kernel * 2]
        return found | ({"pads": pads} if mode == "NOTSET" else {"auto_pad": mode})

    def convolve(x):
        depth, attributes = shape(x)[1], window(x)
        group = rng.choice([1, 1, 2, depth])
        channels = group * rng.choice([1, 2]) if group == depth else rng.choice([2, 4, 8])
        if "pads" in attributes and min(shape(x)[2:]) > 5:
            attributes["dilations"] = [rng.choice([1, 2]) for _ in range(rank)]
        filters = numbers.normal(0, 0.4, (channels, depth // group, *attributes["kernel_shape"]))
        operands = constant(filters.astype("f")), constant((channels,))
        return op("Conv", x, *operands, group=group, **attributes)

    def pool(x):
        name, attributes = rng.choice(["MaxPool", "AveragePool"]), window(x)
        if name == "AveragePool":
            attributes["count_include_pad"] = rng.randint(0, 1)
        if opset >= 10 and not any(attributes.get("pads", [1])):
            attributes["ceil_mode"] = 1
        return op(name, x, **attributes)

    def pad(x):
        pads = [n for _ in range(2) for n in (0, 0, *(rng.randint(0, 1) for _ in range(rank)))]
        value = rng.choice([0.0, 0.0, 0.5])
        if opset < 11:
            return op("Pad", x, pads=pads, value=value)
        return op("Pad", x, constant(np.int64(pads)), constant(np.array(value, "f")))

    def normalise(x):
        return op("BatchNormalization", x, *(constant((shape(x)[1],)) for _ in range(4)))

    layers = [convolve, convolve, convolve, pool, pool, pad, pad, normalise]
    layers += [
        lambda x: op("Mul", x, op("Sigmoid", x)),
        lambda x: op("Add", x, constant((*shape(x)[1:-1], 1))),
        lambda x: op("Concat", op("Relu", x), x, axis=1),
        lambda x: op("Softmax", op("MatMul", x, constant((shape(x)[-1], 12))), axis=-1),
    ]
    names = ["x"]
    for _ in range(rng.randint(2, 6)):
        names.append(rng.choice(layers)(names[-1]))
    onnx.save(model([names[-1], *[names[1]] * (rng.random() < 0.3)]), "model.onnx")
    return "model.onnx"

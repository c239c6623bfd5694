"""MobileNetV2 (Sandler et al., 2018) at 224x224 in ONNX, with its normalisation folded in."""

import math
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

# Table 2 of the paper: expansion, channels, repeats, first stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def build() -> bytes:
    """Return the model file."""
    net = _Network(seed=0)
    x, channels = net.conv("stem", "image", 3, 32, kernel=3, stride=2), 32
    blocks = [(t, c, s if i == 0 else 1) for t, c, n, s in _STAGES for i in range(n)]
    for number, (expansion, width, stride) in enumerate(blocks, start=1):
        name, hidden = f"block{number}", channels * expansion
        y = net.conv(f"{name}/expand", x, channels, hidden) if expansion > 1 else x
        y = net.conv(f"{name}/depthwise", y, hidden, hidden, 3, stride, groups=hidden)
        y = net.conv(f"{name}/project", y, hidden, width, linear=True)
        x = net.add("Add", f"{name}/add", x, y) if stride == 1 and width == channels else y
        channels = width
    x = net.add("GlobalAveragePool", "pool", net.conv("head", x, channels, 1280))
    x = net.add("Flatten", "flatten", x)
    net.add("Gemm", "logits", x, *net.weights("logits", (1000, 1280), gain=1), transB=1)

    graph = helper.make_graph(
        net.nodes,
        "mobilenet_v2",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 1000])],
        net.constants,
    )
    opsets = [helper.make_opsetid("", 17)]
    model = helper.make_model(graph, producer_name="mprof", opset_imports=opsets, ir_version=8)
    return model.SerializeToString()


class _Network:
    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)
        self.nodes: list[NodeProto] = []
        self.constants = [
            numpy_helper.from_array(np.array(value, np.float32), name)
            for name, value in (("zero", 0), ("six", 6))
        ]

    def add(self, op: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def weights(self, name: str, shape: tuple[int, ...], gain: float) -> tuple[str, str]:
        """Scale by the fan-in, so that the outputs still depend on the input."""
        deviation = math.sqrt(gain / math.prod(shape[1:]))
        weight = self._rng.standard_normal(shape, np.float32) * deviation
        bias = self._rng.standard_normal(shape[0], np.float32) * 0.01
        names = f"{name}/weight", f"{name}/bias"
        self.constants += map(numpy_helper.from_array, (weight, bias), names)
        return names

    def conv(
        self,
        name: str,
        x: str,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        linear: bool = False,
    ) -> str:
        shape, pads = (outputs, inputs // groups, kernel, kernel), [kernel // 2] * 4
        weights = self.weights(name, shape, gain=1 if linear else 2)
        geometry = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": pads}
        y = self.add("Conv", name, x, *weights, group=groups, **geometry)
        return y if linear else self.add("Clip", f"{name}/relu6", y, "zero", "six")

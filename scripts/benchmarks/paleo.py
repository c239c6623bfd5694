"""Estimates of training, beside the published measurements in docs/reference/performance.md.

`PYTHONPATH=scripts python -m benchmarks.paleo` writes the models and the device files of its
two scaling experiments into the working folder.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

import profiler_cli
from benchmarks import Row
from profiler_cli.core.record.estimates import Training

#: A convolution is its channels, side, stride and padding, and is followed by a ReLU.
_Layer = tuple[int, int, int, int] | str
_NIN: list[_Layer] = [
    *((96, 11, 4, 0), (96, 1, 1, 0), (96, 1, 1, 0), "MaxPool"),
    *((256, 5, 1, 2), (256, 1, 1, 0), (256, 1, 1, 0), "MaxPool"),
    *((384, 3, 1, 1), (384, 1, 1, 0), (384, 1, 1, 0), "MaxPool"),
    *((1024, 3, 1, 1), (1024, 1, 1, 0), (1000, 1, 1, 0), "GlobalAveragePool"),
]
#: That of "One weird trick", with its dense layers as convolutions: 203 MB, as MXNet's.
_ALEXNET: list[_Layer] = [
    *((64, 11, 4, 0), "MaxPool", (192, 5, 1, 2), "MaxPool"),
    *((384, 3, 1, 1), (384, 3, 1, 1), (256, 3, 1, 1), "MaxPool"),
    *((4096, 5, 1, 0), (4096, 1, 1, 0), (1000, 1, 1, 0)),
]
#: Paleo knows no Winograd, and gives a worker the figures of a whole K80 card.
_DEVICES = {
    "paleo-k20x": "like: k20x\nperformance: {gpu: {convolutions: direct}}\n",
    "paleo-k80": "like: k80\nperformance:\n"
    "  gpu: {peak: {float32: 5.6 TFLOP/s}, bandwidth: 480 GB/s, convolutions: direct}\n",
}
_FIRECAFFE_SPEEDUP = 39
_MXNET_IMAGES_PER_S = {1: 457.07, 2: 870.43, 8: 2852.5, 32: 7945.57, 128: 31334.88}
#: NVIDIA's ResNet-50 in PyTorch on one GPU.
_RESNET_IMAGES_PER_S = {
    ("v100", "float32"): 367,
    ("v100", "float16"): 1200,
    ("a100", "float32"): 938,
    ("a100", "float16"): 2470,
}
_RESNET = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
_MOST_RATIO = 2


def run(folder: Path) -> Iterator[Row]:
    """Yield two experiments under Paleo's settings, and one under the built-in data sheets."""
    write_files(folder)
    options: dict[str, Any] = {"workers": 128, "scaling": "strong", "exchange": "tree"}
    options |= {"network": "70Gbit/s", "compute_share": "21%", "network_share": "56%"}
    (point,) = _estimate(folder / "nin.onnx", 1024, folder / "paleo-k20x.yaml", **options).points
    yield _row("NiN speed-up, 128 K20X", point.speedup, _FIRECAFFE_SPEEDUP)

    options = {"workers": list(_MXNET_IMAGES_PER_S), "exchange": "butterfly"}
    options |= {"network": "20Gbit/s", "compute_share": "49%", "network_share": "72%"}
    step = _estimate(folder / "alexnet.onnx", 512, folder / "paleo-k80.yaml", **options)
    for point in step.points:
        published = _MXNET_IMAGES_PER_S[point.workers]
        yield _row(f"AlexNet images/s, {point.workers} K80", point.samples_per_s, published)

    for (device, dtype), published in _RESNET_IMAGES_PER_S.items():
        step = _estimate(_RESNET, 128, device, precision=dtype)
        yield _row(f"ResNet-50 images/s, {device} {dtype}", step.samples_per_s, published)


def write_files(folder: Path) -> None:
    """Write the two networks, whose weights take no room, and the two devices."""
    for name, layers in (("nin", _NIN), ("alexnet", _ALEXNET)):
        onnx.save(_network(name, layers), folder / f"{name}.onnx")
    for name, text in _DEVICES.items():
        (folder / f"{name}.yaml").write_text(text)


def _estimate(model: Path, batch: int, device: str | Path, **options: Any) -> Training:
    record = profiler_cli.estimate(model, device=device, batch=batch, training=True, **options)
    assert record.results[0].training
    return record.results[0].training


def _row(case: str, ours: float, published: float) -> Row:
    ratio = ours / published
    figures = f"{ours:,.0f}", f"{published:,.0f}", f"{ratio:.2f}x"
    return Row(case, *figures, f"within {_MOST_RATIO}x", max(ratio, 1 / ratio) <= _MOST_RATIO)


def _network(name: str, layers: list[_Layer]) -> onnx.ModelProto:
    nodes, channels, last = [], 3, "images"
    for index, layer in enumerate(layers, 1):
        if isinstance(layer, str):
            window: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2]}
            attributes = window if layer == "MaxPool" else {}
            nodes.append(helper.make_node(layer, [last], [f"pool{index}"], **attributes))
        else:
            nodes += _convolution(index, last, channels, *layer)
            channels = layer[0]
        last = nodes[-1].output[0]
    nodes.append(helper.make_node("Softmax", [last], ["scores"], axis=1))
    images = helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    scores = helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, ["batch", 1000, 1, 1])
    graph = helper.make_graph(nodes, name, [images], [scores])
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def _convolution(
    index: int, source: str, depth: int, channels: int, side: int, stride: int, padding: int
) -> Iterator[onnx.NodeProto]:
    weights = {f"weight{index}": [channels, depth, side, side], f"bias{index}": [channels]}
    for weight, shape in weights.items():
        yield helper.make_node("Constant", [], [f"{weight}_shape"], value_ints=shape)
        yield helper.make_node("ConstantOfShape", [f"{weight}_shape"], [weight])
    geometry: dict[str, Any] = {"strides": [stride] * 2, "pads": [padding] * 4}
    yield helper.make_node("Conv", [source, *weights], [f"conv{index}"], **geometry)
    yield helper.make_node("Relu", [f"conv{index}"], [f"relu{index}"])


if __name__ == "__main__":
    write_files(Path())

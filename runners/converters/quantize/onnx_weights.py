"""Prepare an ONNX model's weights for int8: their scales, their layers' biases, and embeddings."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization.onnx_model import ONNXModel

from ..job import Array
from .bias import find_bias, mean_error
from .network import Op
from .onnx_network import OnnxNetwork
from .ranges import Range


class _Weights(NamedTuple):
    """A layer's stored weights."""

    op: Op
    name: str
    #: By output channel, place in the window, and input channel of the group.
    values: Array
    #: The stored axis of the output channels, if they may each have a scale.
    axis: int | None
    is_depthwise: bool

    @property
    def scales(self) -> Array:
        """For each channel, the scale at which no two neighbours add up to more than 128.

        Without VNNI, x86 multiplies bytes in pairs, and adds each pair in 16 bits, which saturate.
        Depthwise kernels do not.
        """
        rows = self.values.reshape(len(self.values), -1)
        peaks = np.abs(rows).max(1)
        if not self.is_depthwise:
            peaks = np.maximum(peaks, np.abs(rows[:, 1:] + rows[:, :-1]).max(1, initial=0))
        scales = np.where(peaks > 1e-30, peaks / 127, 1).astype(np.float32)
        return scales if self.axis is not None else np.full_like(scales, peaks.max() / 127 or 1)


def scales_without_overflow(network: OnnxNetwork, ops: Sequence[Op]) -> dict[str, object]:
    """Return the signed weights' scales, as onnxruntime's `TensorQuantOverrides`."""
    return {
        weights.name: [{"scale": weights.scales[0], "zero_point": 0}]
        if weights.axis is None
        else [{"axis": weights.axis, "scale": scale, "zero_point": 0} for scale in weights.scales]
        for weights in _weights_of(network, ops)
    }


def correct_biases(network: OnnxNetwork, ops: Sequence[Op], ranges: Mapping[str, Range]) -> None:
    """Take from each bias what rounding the weights adds to its channel on average."""
    for weights in _weights_of(network, ops):
        op, node = weights.op, network.nodes[weights.op]
        error = mean_error(weights.values, weights.scales, ranges.get(op.inputs[0]))
        # The means are by the input's channel, so each weight must always meet the same channel.
        if error is None or weights.axis is None or not is_plain_product(node):
            continue
        if op.kind != "matmul" and not any(node.input[2:]):
            node.input[2:] = [f"{op.name}/bias"]
            network.model.graph.initializer.append(numpy_helper.from_array(-error, node.input[2]))
        elif name := find_bias(network, op, len(error)):
            network.set_constant(name, network.constant(name) - error)


def is_plain_product(node: onnx.NodeProto) -> bool:
    """Return whether a layer neither scales its terms nor transposes its input, as Gemm can."""
    usual = {"alpha": 1, "beta": 1, "transA": 0}
    return all(
        helper.get_attribute_value(a) == usual[a.name] for a in node.attribute if a.name in usual
    )


def _weights_of(network: OnnxNetwork, ops: Sequence[Op]) -> Iterator[_Weights]:
    for op in (op for op in ops if op.kind in ("conv", "gemm", "matmul") and op.inputs):
        node = network.nodes[op]
        stored = network.constant(node.input[1])
        settings = {a.name: helper.get_attribute_value(a) for a in node.attribute}
        if stored is None or not stored.size:
            continue
        if op.kind == "conv":
            values = np.moveaxis(stored, 1, -1).reshape(len(stored), -1, stored.shape[1])
            is_depthwise = settings.get("group", 1) > 1 and stored.shape[1] == 1
            yield _Weights(op, node.input[1], values, 0, is_depthwise)
        elif stored.ndim == 2:
            axis = 0 if settings.get("transB") else 1
            yield _Weights(op, node.input[1], np.moveaxis(stored, axis, 0)[:, None], axis, False)
        else:  # the fused kernels take only one scale for a vector, or a stack of matrices
            values = np.moveaxis(stored, -1, 0) if stored.ndim > 2 else stored[None]
            yield _Weights(op, node.input[1], values.reshape(len(values), -1, 1), None, False)


def quantize_tables(network: OnnxNetwork, ops: Sequence[Op]) -> None:
    """Store each embedding in int8, with a scale for each column, and dequantize what is looked up.

    The tools give a table one scale, and in some schemes dequantize all of it at each inference.
    """
    stored: dict[str, onnx.TensorProto] = {}
    for op in (op for op in ops if op.table_rows):
        node = network.nodes[op]
        is_by_row = not any(a.name == "axis" and a.i for a in node.attribute)
        if is_by_row and (names := _store_in_int8(network, op.constants[0], -1, stored)):
            node.input[0], node.output[0] = names[0], f"{op.outputs[0]}/int8"
            _add_dequantize(network, [node.output[0], *names[1:]], op.outputs[0], -1)
    _tidy(network, stored)


def quantize_recurrent(network: OnnxNetwork, ops: Sequence[Op]) -> None:
    """Store recurrent layers' weights in int8. ONNX has no such layer that computes in integers."""
    stored: dict[str, onnx.TensorProto] = {}
    for node, position in product((network.nodes[op] for op in ops if op.is_recurrent), (1, 2)):
        if names := _store_in_int8(network, node.input[position], 1, stored):
            node.input[position] = f"{node.name}/weights_{position}"
            _add_dequantize(network, names, node.input[position], 1)
    _tidy(network, stored)


def _store_in_int8(
    network: OnnxNetwork, name: str, axis: int, stored: dict[str, onnx.TensorProto]
) -> list[str]:
    """Add a constant's integers, scales and zero points to `stored`, and return their names."""
    values = network.constant(name)
    if values is None or not np.isfinite(values).all():
        return []
    others = tuple(set(range(values.ndim)) - {axis % values.ndim})
    peaks = np.abs(values).max(others, keepdims=True)
    scales = np.where(peaks > 1e-30, peaks / 127, 1).astype(np.float32)
    parts: dict[str, Array] = {"int8": np.rint(values / scales).astype(np.int8)}
    parts |= {"scales": scales.ravel(), "zero_points": np.zeros(scales.size, np.int8)}
    names = [f"{name}/{part}" for part in parts]
    stored |= zip(names, map(numpy_helper.from_array, parts.values(), names), strict=True)
    return names


def _add_dequantize(network: OnnxNetwork, operands: list[str], output: str, axis: int) -> None:
    title = f"{output}/DequantizeLinear"
    node = helper.make_node("DequantizeLinear", operands, [output], title, axis=axis)
    network.model.graph.node.append(node)


def _tidy(network: OnnxNetwork, stored: Mapping[str, onnx.TensorProto]) -> None:
    """Add the new constants, drop the old ones, and put the nodes in order."""
    if stored:
        network.model.graph.initializer.extend(stored.values())
        model = ONNXModel(network.model)
        model.clean_initializers()
        model.topological_sort()

"""Quantize an ONNX model with onnxruntime's tools."""

import tempfile
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import QuantType
from onnxruntime.quantization.calibrate import CalibrationMethod, TensorsData

from ..job import Job, RejectedError, Reply
from .network import Op
from .onnx_network import OnnxNetwork, set_nodes
from .onnx_weights import (
    correct_biases,
    is_plain_product,
    quantize_recurrent,
    quantize_tables,
    scales_without_overflow,
)
from .plan import Plan, make_plan, scope
from .prepare_onnx import prepared
from .ranges import read_ranges

_TYPES = {"u8": QuantType.QUInt8, "s8": QuantType.QInt8}


def convert(job: Job) -> Reply:
    """Write a quantized copy of the job's source. With ranges, that has been prepared."""
    network = OnnxNetwork.read(job.source) if job.ranges else OnnxNetwork(prepared(job))
    plan = make_plan(network, job, read_ranges(job))
    write = {"fp16": _to_fp16, "int4": _to_int4, "dynamic": _to_dynamic}.get(job.quantize, _to_qdq)
    write(network, plan, job)
    tools = {"onnxruntime": onnxruntime.__version__}
    return Reply(tools, kept_float=plan.kept, scope=scope(network, job))


def _to_fp16(network: OnnxNetwork, plan: Plan, job: Job) -> None:
    from onnxruntime.transformers import float16, onnx_model

    try:
        model = float16.convert_float_to_float16(
            network.model, keep_io_types=True, node_block_list=list(job.keep_float)
        )
    except AssertionError as error:
        raise RejectedError(
            "onnxruntime's fp16 converter rejects a weight's name that two branches share, as "
            "in a merged decoder. Try --quantize dynamic or int4."
        ) from error
    onnx_model.OnnxModel(model).topological_sort()
    onnx.save(model, job.output)


def _to_dynamic(network: OnnxNetwork, plan: Plan, job: Job) -> None:
    """Signed weights are for the main graph's matrix products. ConvInteger is slow with them."""
    model, excluded = network.model, _left_out(network, plan)
    quantize_recurrent(network, [op for op in plan.quantized if op.kind != "lstm"])
    if job.scheme.endswith("s8"):
        network = OnnxNetwork(model)
        quantize_tables(network, _same(network, plan.quantized))
        _split_gemms(model.graph)
        network = OnnxNetwork(model)
        dense = [op for op in network.ops if op.kind == "matmul" and op.name not in excluded]
        if limits := scales_without_overflow(network, dense):
            options = {"TensorQuantOverrides": limits, "MatMulConstBOnly": True}
            names = [op.name for op in dense if op.constants and op.constants[0] in limits]
            model = _dynamic(model, QuantType.QInt8, options, nodes_to_quantize=names)
    others = (op for op in OnnxNetwork(model).ops if op.name not in excluded)
    if any(op.has_weights or op.kind in ("attention", "if", "loop", "scan") for op in others):
        model = _dynamic(
            model, QuantType.QUInt8, {"EnableSubgraph": True}, nodes_to_exclude=excluded
        )
    onnx.save(model, job.output)


def _dynamic(model: onnx.ModelProto, weights: Any, options: Any, **choice: Any) -> onnx.ModelProto:
    folder = Path(tempfile.mkdtemp())  # the tool writes beside a file
    onnx.save(model, folder / "in.onnx")
    quantization.quantize_dynamic(
        folder / "in.onnx",
        folder / "out.onnx",
        per_channel=True,
        weight_type=weights,
        extra_options=options,
        **choice,
    )
    return onnx.load(folder / "out.onnx")


def _same(network: OnnxNetwork, ops: Sequence[Op]) -> list[Op]:
    """Find some operators again in a model that has been edited and read anew."""
    names = {op.name for op in ops}
    return [op for op in network.ops if op.name in names]


def _left_out(network: OnnxNetwork, plan: Plan) -> list[str]:
    """Name the layers with weights that stay in float. The tools rename a Gemm that they split."""
    chosen = set(plan.quantized)
    names = [op.name for op in network.ops if op.has_weights and op not in chosen]
    return [*names, *(f"{name}_MatMul" for name in names)]


def _to_int4(network: OnnxNetwork, plan: Plan, job: Job) -> None:
    """Quantize matrix products as onnxruntime-genai's model builder does, and tables to 8 bits."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model, excluded = network.model, _left_out(network, plan)
    quantize_tables(network, plan.quantized)
    _split_gemms(model.graph)
    quantizer = MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, accuracy_level=4, nodes_to_exclude=excluded
    )
    quantizer.process()
    if b"MatMulNBits" not in (data := quantizer.model.model.SerializeToString()):
        raise RejectedError(
            "it has no matrix product with stored weights, which is all that int4 is for. Try "
            "--quantize int8."
        )
    Path(job.output).write_bytes(data)


def _to_qdq(network: OnnxNetwork, plan: Plan, job: Job) -> None:
    is_wide, is_weighted = job.quantize == "int16x8", scope(network, job) == "weighted"
    activations = QuantType.QUInt16 if is_wide else _TYPES[job.scheme[:2]]
    weights = QuantType.QInt8 if is_wide else _TYPES[job.scheme[2:]]
    options: dict[str, object] = {}
    if weights == QuantType.QInt8 and not is_wide:
        options["TensorQuantOverrides"] = scales_without_overflow(network, plan.quantized)
        correct_biases(network, plan.quantized, {} if job.is_random else read_ranges(job))
    if is_weighted:  # the fused kernels write floats
        options["OpTypesToExcludeOutputQuantization"] = ["MatMul", "Gemm"]
    ranges = {
        name: (np.array(min(low, 0), np.float32), np.array(max(high, 0), np.float32))
        for name, (low, high, *_) in read_ranges(job).items()
        if np.isfinite([low, high]).all() and network.constant(name) is None
    }
    known = {*quantization.registry.QLinearOpsRegistry, *quantization.registry.QDQRegistry}
    chosen = {op.name for op in plan.quantized if op.type in known and not op.table_rows}
    kept = [op.name for op in network.ops if op.has_weights and op.name not in chosen]
    quantize_tables(network, plan.quantized)
    again = OnnxNetwork(network.model)
    quantize_recurrent(again, _same(again, plan.quantized))
    quantizer = quantization.QDQQuantizer(
        network.model,
        per_channel=True,
        reduce_range=False,
        weight_qType=weights,
        activation_qType=activations,
        tensors_range=TensorsData(CalibrationMethod.MinMax, ranges),
        nodes_to_quantize=[],
        nodes_to_exclude={node.name for node in network.model.graph.node} - chosen,
        op_types_to_quantize=known,
        extra_options=options,
    )
    model = quantizer.quantize_model()
    quantizer.model.topological_sort()
    write_floats = {op.name for op in plan.quantized if is_weighted and op.is_product}
    _spare_float_readers(model.graph, chosen, chosen - write_floats, kept)
    onnx.save(model, job.output)


def _spare_float_readers(
    graph: onnx.GraphProto,
    quantized: Collection[str],
    write_integers: Collection[str],
    kept: Collection[str],
) -> None:
    """Undo the rounding that onnxruntime would add to the operators which stay in float.

    Its quantizer gives all of a tensor's readers the rounded values, a residual connection too.
    Its optimizer quantizes any float layer that lies between a DequantizeLinear and a
    QuantizeLinear, so a Sum of one term goes before such a layer.
    """
    writers, nodes = {name: node for node in graph.node for name in node.output}, []
    for node in graph.node:
        is_float = node.name not in quantized and not node.op_type.endswith("uantizeLinear")
        for position, name in enumerate(node.input if is_float else ()):
            if name not in writers or writers[name].op_type != "DequantizeLinear":
                continue
            rounder = writers.get(writers[name].input[0])
            source = rounder and writers.get(rounder.input[0])
            if not rounder or rounder.op_type != "QuantizeLinear":
                continue
            if not (source and source.name in write_integers):
                node.input[position] = rounder.input[0]
            elif node.name in kept:
                node.input[position] = f"{node.name}/float_input_{position}"
                title = node.input[position]
                nodes.append(helper.make_node("Sum", [name], [title], title))
        nodes.append(node)
    set_nodes(graph, nodes)


def _split_gemms(graph: onnx.GraphProto) -> None:
    """Write each plain Gemm on a weight as MatMul and Add, since the quantizer knows only those."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    readers = Counter(name for node in graph.node for name in node.input)
    nodes = []
    for node in graph.node:
        is_plain = node.op_type == "Gemm" and is_plain_product(node)
        if not (is_plain and node.input[1] in weights and readers[node.input[1]] == 1):
            nodes.append(node)
            continue
        weight, bias = weights[node.input[1]], [name for name in node.input[2:] if name]
        if any(attribute.name == "transB" and attribute.i for attribute in node.attribute):
            weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).T, weight.name))
        product = f"{node.output[0]}/product" if bias else node.output[0]
        nodes.append(helper.make_node("MatMul", node.input[:2], [product], node.name))
        if bias:
            nodes.append(helper.make_node("Add", [product, *bias], node.output, f"{product}/bias"))
    set_nodes(graph, nodes)
    del graph.value_info[:]

"""Bring a float TFLite model into the form that quantizes best."""

from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from ..job import Job, RejectedError
from .network import Op
from .tflite_network import TfliteNetwork, model_bytes, new_operator, new_tensor


def write_prepared(job: Job) -> None:
    """Write the prepared model for a calibration."""
    model = prepared(job)
    if len(model.signatureDefs or ()) > 1:
        raise RejectedError(
            f"it has several signatures, and {job.quantize} can calibrate only one. Use dynamic."
        )
    Path(job.output).write_bytes(model_bytes(model))


def prepared(job: Job) -> Any:
    """Return the source with each product by a stored matrix as a FULLY_CONNECTED.

    The runtimes' BATCH_MATMUL computes wrong values from a scale for each channel, and has no int4.
    """
    network = TfliteNetwork.read(job.source)
    graph, replaced, weights = network.model.subgraphs[0], dict[int, Any](), dict[object, int]()
    for op in (op for op in network.ops if op.kind == "batchmatmul" and op.has_weights):
        replaced |= _as_dense(network, op, weights)
    graph.operators = list(filter(None, (replaced.get(id(o), o) for o in graph.operators)))
    if replaced:
        _drop_unused_tensors(network.model)
    return network.model


def _as_dense(network: TfliteNetwork, op: Op, weights: dict[object, int]) -> dict[int, Any]:
    """Return what replaces the product, its bias and its ReLU, by the old operators' ids."""
    model, operator = network.model, network.operators[op]
    options = operator.builtinOptions or schema.BatchMatMulOptionsT()
    name, matrix = op.constants[0], network.constant(op.constants[0])
    is_right = operator.inputs[1] == network.indices[name] and not options.adjX
    if matrix is None or matrix.ndim != 2 or not is_right:
        return {}
    matrix = matrix if options.adjY else matrix.T
    if (name, options.adjY) not in weights:
        title = f"{name}/dense{len(weights)}".encode()
        weights[name, options.adjY] = new_tensor(model, title, matrix.shape, matrix)
    inputs = [operator.inputs[0], weights[name, options.adjY], -1]
    dense = new_operator(model, "FULLY_CONNECTED", inputs, operator.outputs)
    dense.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
    dense.builtinOptions = schema.FullyConnectedOptionsT(keepNumDims=True)
    replaced, last = {id(operator): dense}, op
    add = _only_reader(network, op)
    bias = network.constant(add.constants[0]) if add and add.constants else None
    if add and add.kind == "add" and bias is not None and bias.shape == matrix.shape[:1]:
        inputs[2] = new_tensor(model, f"{op.name}/bias".encode(), bias.shape, bias)
        fused = network.operators[add].builtinOptions or schema.AddOptionsT()
        dense.builtinOptions.fusedActivationFunction = fused.fusedActivationFunction
        replaced[id(network.operators[add])], last = None, add
    relu = _only_reader(network, last)
    if relu and relu.type in ("RELU", "RELU6") and not dense.builtinOptions.fusedActivationFunction:
        function = getattr(schema.ActivationFunctionType, relu.type)
        dense.builtinOptions.fusedActivationFunction = function
        replaced[id(network.operators[relu])], last = None, relu
    if last is not op:
        dense.outputs = network.operators[last].outputs
        network.tensor(last.name).name = f"{op.name} + {last.name}".encode()
    return replaced


def _only_reader(network: TfliteNetwork, op: Op) -> Op | None:
    """Return the operator that could be fused into another, unless either is an output."""
    readers = network.readers(op.name)
    is_inner = len(readers) == 1 and {op.name, readers[0].name}.isdisjoint(network.outputs)
    return readers[0] if is_inner else None


def _drop_unused_tensors(model: Any) -> None:
    """Drop the main graph's tensors that nothing refers to, and free their data."""
    graph = model.subgraphs[0]
    parts = graph, *graph.operators
    used = sorted({index for part in parts for index in (*part.inputs, *part.outputs)} - {-1})
    if any(o.intermediates is not None and len(o.intermediates) for o in graph.operators):
        return
    places = {-1: -1} | {old: new for new, old in enumerate(used)}
    for part in parts:
        part.inputs, part.outputs = ([places[i] for i in s] for s in (part.inputs, part.outputs))
    for signature in (s for s in model.signatureDefs or () if s.subgraphIndex == 0):
        for port in (*signature.inputs, *signature.outputs):
            port.tensorIndex = places[port.tensorIndex]
    buffers = {tensor.buffer for tensor in graph.tensors}
    graph.tensors = [graph.tensors[index] for index in used]
    for index in buffers - {tensor.buffer for each in model.subgraphs for tensor in each.tensors}:
        model.buffers[index] = schema.BufferT()
